package harness

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Events returns all of the thread's events so far. It reads the stream, so it
// works while the services are down.
func (t *Thread) Events() []contracts.Event {
	t.d.tb.Helper()
	ctx, stream := context.Background(), t.d.stream(contracts.StreamEvents)
	reader, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: contracts.EventsSubject(t.Ref), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: t.read + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: Patience,
	})
	require.NoError(t.d.tb, err)
	t.readPending(reader)
	require.NoError(t.d.tb, stream.DeleteConsumer(ctx, reader.CachedInfo().Name))
	return t.events
}

// readPending reads the commits that there were when reader was made.
func (t *Thread) readPending(reader jetstream.Consumer) {
	// Small batches, so that the server never takes the test for a slow consumer.
	const most = 32
	for left := reader.CachedInfo().NumPending; left > 0; left -= min(left, most) {
		batch, err := reader.Fetch(int(min(left, most))) //nolint:gosec // The min makes it fit.
		require.NoError(t.d.tb, err)
		for msg := range batch.Messages() {
			// Nothing follows a tombstone. Commits that were counted may have been erased since.
			if t.add(msg); t.endsInTombstone() {
				return
			}
		}
		require.NoError(t.d.tb, batch.Error())
	}
}

func (t *Thread) endsInTombstone() bool {
	return len(t.events) > 0 && t.events[len(t.events)-1].Type == contracts.TypeOf(new(contracts.ThreadDeleted))
}

func (t *Thread) add(msg jetstream.Msg) {
	meta, err := msg.Metadata()
	require.NoError(t.d.tb, err)
	var commit contracts.Commit
	require.NoError(t.d.tb, contracts.Unmarshal(msg.Data(), &commit))
	t.events, t.read = append(t.events, commit.Events...), meta.Sequence.Stream
}

// journals returns a handle on each thread that exists, in any project.
func (d *Deployment) journals() (threads []*Thread) {
	const prefix = "belay.events."
	info, err := d.stream(contracts.StreamEvents).Info(context.Background(), jetstream.WithSubjectFilter(prefix+">"))
	require.NoError(d.tb, err)
	for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
		project, thread, _ := strings.Cut(strings.TrimPrefix(subject, prefix), ".")
		threads = append(threads, &Thread{Ref: contracts.Ref{Project: project, Thread: thread}, d: d})
	}
	return threads
}

// Match is a condition on an event.
type Match func(contracts.Event) bool

// InRun matches the events of a run.
func InRun(run string) Match { return func(e contracts.Event) bool { return e.Run == run } }

// OfChild matches the events of a child, or of the root if child is empty.
func OfChild(child string) Match { return func(e contracts.Event) bool { return e.Child == child } }

// Where matches the events whose data is a P that meets a condition.
func Where[P contracts.Payload](meets func(P) bool) Match {
	return func(e contracts.Event) bool {
		data, ok := e.Data.(P)
		return ok && meets(data)
	}
}

func all(matches []Match, e contracts.Event) bool {
	return !slices.ContainsFunc(matches, func(match Match) bool { return !match(e) })
}

// Await returns the first event, past or to come, of a type and with all matches.
func (t *Thread) Await(kind contracts.EventType, matches ...Match) contracts.Event {
	t.d.tb.Helper()
	return t.await(string(kind), func(e contracts.Event) bool { return e.Type == kind && all(matches, e) })
}

func (t *Thread) await(what string, matches Match) contracts.Event {
	t.d.tb.Helper()
	live := make(chan *nats.Msg, 1)
	sub, err := t.d.Conn.ChanSubscribe(contracts.LiveSubject(t.Ref), live)
	require.NoError(t.d.tb, err)
	defer func() { _ = sub.Unsubscribe() }()

	timeout := time.After(Patience)
	for seen := 0; ; {
		for _, e := range t.Events()[seen:] {
			if seen++; matches(e) {
				return e
			}
		}
		select {
		case <-live:
		case <-time.After(time.Second): // A commit during a reconnection is not announced.
		case <-timeout:
			t.d.tb.Fatalf("thread %s waited in vain for %s", t.Thread, what)
		}
	}
}

// Await is [Thread.Await] for the data of the event.
func Await[P contracts.Payload](t *Thread, matches ...Match) P {
	t.d.tb.Helper()
	var none P
	return t.Await(contracts.TypeOf(none), matches...).Data.(P)
}

// All returns the data of the events so far that carry a P, and have all matches.
func All[P contracts.Payload](t *Thread, matches ...Match) (found []P) {
	t.d.tb.Helper()
	for _, e := range t.Events() {
		if data, ok := e.Data.(P); ok && all(matches, e) {
			found = append(found, data)
		}
	}
	return found
}

// RequireEnd waits for a run to end, which it must do with the outcome.
func (t *Thread) RequireEnd(run string, outcome contracts.RunOutcome) *contracts.RunEnded {
	t.d.tb.Helper()
	ended := Await[*contracts.RunEnded](t, InRun(run))
	require.Equal(t.d.tb, outcome, ended.Outcome, "the outcome of %s; its error is %q", run, ended.Error)
	return ended
}

// RequireChildEnd waits for a child's first end, which must have the outcome.
func (t *Thread) RequireChildEnd(child string, outcome contracts.ChildOutcome) *contracts.ChildEnded {
	t.d.tb.Helper()
	ended := Await[*contracts.ChildEnded](t, OfChild(child))
	require.Equal(t.d.tb, outcome, ended.Outcome, "the outcome of %s; its error is %q", child, ended.Error)
	return ended
}

// AwaitStop waits for the outcome of the Stop that got the receipt.
func (t *Thread) AwaitStop(stop contracts.Receipt) *contracts.StopSettled {
	t.d.tb.Helper()
	return Await[*contracts.StopSettled](t, Where(func(s *contracts.StopSettled) bool { return s.Stop == stop.ID }))
}

// AwaitPending waits until a request is for people to answer.
func (t *Thread) AwaitPending(request string) *contracts.RequestPending {
	t.d.tb.Helper()
	return Await[*contracts.RequestPending](t, Where(func(r *contracts.RequestPending) bool { return r.ID == request }))
}

// AwaitVerdict waits until a request is screened, and returns "pending" or else its outcome.
func (t *Thread) AwaitVerdict(request string) string {
	t.d.tb.Helper()
	pending := Where(func(r *contracts.RequestPending) bool { return r.ID == request })
	settled := Where(func(s *contracts.RequestSettled) bool { return s.Request == request })
	e := t.await("a verdict on "+request, func(e contracts.Event) bool { return pending(e) || settled(e) })
	if pending(e) {
		return string(contracts.StatePending)
	}
	return string(e.Data.(*contracts.RequestSettled).Outcome)
}

// AwaitSettled waits for the outcome of a request.
func (t *Thread) AwaitSettled(request string) *contracts.RequestSettled {
	t.d.tb.Helper()
	return Await[*contracts.RequestSettled](t, Where(func(s *contracts.RequestSettled) bool { return s.Request == request }))
}

// AwaitResult waits for the result of a call.
func (t *Thread) AwaitResult(call string) *contracts.ToolEnded {
	t.d.tb.Helper()
	return Await[*contracts.ToolEnded](t, Where(func(e *contracts.ToolEnded) bool { return e.Call == call }))
}

// Reply returns what the agent has said in a run so far.
func (t *Thread) Reply(run string) string {
	t.d.tb.Helper()
	var reply strings.Builder
	for _, piece := range All[*contracts.AgentText](t, InRun(run)) {
		reply.WriteString(piece.Text)
	}
	return reply.String()
}
