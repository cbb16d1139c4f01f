package scenarios

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// doors are the second tokens of the subjects that take commands.
var doors = []string{"cmd", "api"}

// post sends a command once, and returns where its receipt will come.
func post(t *testing.T, d *harness.Deployment, door string, thread *harness.Thread, verb contracts.Verb, body string) *nats.Subscription {
	t.Helper()
	receipts, err := d.Conn.SubscribeSync(d.Conn.NewInbox())
	require.NoError(t, err)
	subject := fmt.Sprintf("belay.%s.%s.%s", door, thread.Ref, verb)
	require.NoError(t, d.Conn.PublishMsg(addressed(subject, receipts.Subject, []byte(body))))
	return receipts
}

func nextReceipt(t *testing.T, receipts *nats.Subscription) (receipt contracts.Receipt) {
	t.Helper()
	reply, err := receipts.NextMsg(harness.Patience)
	require.NoError(t, err, "no receipt came")
	require.NoError(t, contracts.Unmarshal(reply.Data, &receipt))
	return receipt
}

// requireServed has a thread take a send, a query and a Stop at each door. Each is sent only once.
func requireServed(t *testing.T, d *harness.Deployment, thread *harness.Thread) {
	t.Helper()
	for _, door := range doors {
		sent := nextReceipt(t, post(t, d, door, thread, contracts.VerbSend, `{"agent": "puppet", "text": "next door"}`))
		require.NoError(t, sent.Err())
		turn := d.Puppet.Turn()
		require.Contains(t, turn.Text(), "next door")
		turn.Say("at work")
		thread.Await("agent.text", harness.InRun(sent.Run))
		require.Equal(t, contracts.StatusRunning, thread.Get().Status)

		stop := nextReceipt(t, post(t, d, door, thread, contracts.VerbStop, `{}`))
		require.NoError(t, stop.Err())
		requireStopped(t, thread, stop)
		require.False(t, turn.Alive())
	}
}

func TestAForkWhoseSourceCannotBeReadHoldsUpNoNeighbour(t *testing.T) {
	t.Parallel()
	for _, door := range doors {
		t.Run(door, func(t *testing.T) {
			d, fork := start(t, harness.Options{})
			source := d.Thread("source", "puppet")
			edit(t, d, source, "first", "echo mine >notes")
			gate := d.Link(d.Dispatch).Withhold(contracts.EventsSubject(source.Ref))
			forked := post(t, d, door, fork, contracts.VerbFork, `{"from": "source"}`)
			gate.AwaitArrival()

			requireServed(t, d, neighbour(t, d))
			require.Empty(t, fork.Events())

			gate.Open()
			require.NoError(t, nextReceipt(t, forked).Err())
			require.Equal(t, map[string]string{"notes": "mine\n"}, harness.Files(t, converse(t, d, fork, "r1", "go on").Dir))
		})
	}
}

func TestARewindWhoseNodeDoesNotAnswerHoldsUpNoNeighbour(t *testing.T) {
	d, thread := startInFolder(t)
	edit(t, d, thread, "one", "echo one >notes")
	edit(t, d, thread, "two", "echo two >notes")
	gate := d.Link(d.Dispatch).Withhold(wire.PartSubject(thread.Get().Node))
	// Dispatch gives each up in the end. Together they outlast any wait of this test.
	for range 2 * harness.Patience / times.Exchange {
		post(t, d, "cmd", thread, contracts.VerbRewind, `{"run": "r1"}`)
	}
	last := post(t, d, "cmd", thread, contracts.VerbRewind, `{"run": "r1"}`)
	gate.AwaitArrival()

	requireServed(t, d, neighbour(t, d))
	require.Empty(t, received(t, last))

	gate.Open()
	nextReceipt(t, last)
	thread.Await("thread.rewound")
	d.Until("no rewind is under way", func() bool {
		return len(harness.All[*contracts.ThreadRewound](thread)) == len(harness.All[*contracts.RewindRequested](thread))
	})
	require.Equal(t, "one", harness.Sh(t, thread.Setup.Workspace.Dir, "cat notes"))
}

func TestAWriteThatIsNotAnsweredHoldsUpNoNeighbour(t *testing.T) {
	t.Parallel()
	for name, subject := range map[string]string{"commit": "belay.events.default.main", "marker": "$KV.belay_stops.default.main"} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: patient})
			link := d.Link(d.Dispatch)
			begin(d, thread, "work")
			gate := link.Withhold("PUB " + subject)
			stop := post(t, d, "api", thread, contracts.VerbStop, `{}`)
			gate.AwaitArrival()

			requireServed(t, d, neighbour(t, d))
			require.Empty(t, received(t, stop))

			gate.Open()
			requireStopped(t, thread, nextReceipt(t, stop))
		})
	}
}

func TestARequestThatWaitsKeepsItsPlaceAmongTheStoredCommands(t *testing.T) {
	d, thread := start(t, harness.Options{Config: patient})
	link := d.Link(d.Dispatch)
	begin(d, thread, "work")
	// The server tells of each read that finds nothing.
	reads, err := d.Conn.SubscribeSync("$JS.EVENT.ADVISORY.API")
	require.NoError(t, err)
	require.NoError(t, d.Conn.Flush())
	awaitLook := func() {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		for found := false; !found; {
			read, err := reads.NextMsgWithContext(ctx)
			require.NoError(t, err, "dispatch did not look at the inbox when the request came")
			found = bytes.Contains(read.Data, []byte(bus.FamilyInbox(thread.Ref, "*")))
		}
	}
	gate := link.Withhold("PUB " + contracts.EventsSubject(thread.Ref))
	post(t, d, "api", thread, contracts.VerbResume, `{}`)
	awaitLook()
	gate.AwaitArrival()

	stop := post(t, d, "api", thread, contracts.VerbStop, `{}`)
	awaitLook()
	_, err = d.JS.Publish(t.Context(), contracts.CommandSubject(thread.Ref, contracts.VerbSend), []byte(`{"text": "later"}`))
	require.NoError(t, err)
	gate.Open()

	requireStopped(t, thread, nextReceipt(t, stop))
	complete(t, d, thread, "r2", "later")
}

func TestAnErasureThatIsStuckHoldsUpNoNeighboursErasure(t *testing.T) {
	d, thread := start(t, harness.Options{})
	link, other := d.Link(d.Dispatch), neighbour(t, d)
	for _, thread := range []*harness.Thread{thread, other} {
		begin(d, thread, "secret")
		thread.AwaitStop(thread.Stop())
	}
	gate := link.Withhold("PUB belay.redacted." + thread.Ref.String())
	thread.Do(&contracts.Redact{Events: []uint64{2}})
	gate.AwaitArrival()

	other.Do(&contracts.Redact{Events: []uint64{2}})
	other.Await("thread.redacted")
	require.NotContains(t, d.Dispatch.Log(), "carry out", "the first had to fail before the second began")

	gate.Open()
	thread.Await("thread.redacted")
}

func TestAFloodOnAThreadThatIsStuckHoldsUpNoNeighbour(t *testing.T) {
	d, thread := start(t, harness.Options{})
	link := d.Link(d.Dispatch)
	begin(d, thread, "work")
	gate := link.Withhold("PUB " + contracts.EventsSubject(thread.Ref))
	first := post(t, d, "cmd", thread, contracts.VerbSend, `{"text": "first"}`)
	gate.AwaitArrival()
	// That is more than dispatch keeps for a thread. A repeat is decided without a commit.
	for range bus.Backlog + 100 {
		for _, subject := range []string{"belay.cmd.default.main.send", "belay.api.default.main.send", "belay.api.default.main.get"} {
			require.NoError(t, d.Conn.PublishMsg(addressed(subject, "_INBOX.unread", []byte(`{"id": "m2", "text": "more"}`))))
		}
	}

	requireServed(t, d, neighbour(t, d))
	require.Empty(t, received(t, first))

	gate.Open()
	require.NoError(t, nextReceipt(t, first).Err())
	requireStopped(t, thread, thread.Stop())
	require.Equal(t, []string{"first", "more"}, thread.Queue())
}

func TestAThreadWhoseJournalIsPurgedStartsAnewAndNoOtherNotices(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*harness.Deployment, *harness.Thread){
		"warm agent": func(*harness.Deployment, *harness.Thread) {},
		"no agent":   func(_ *harness.Deployment, thread *harness.Thread) { thread.AwaitStop(thread.Stop()) },
		"a snapshot": func(d *harness.Deployment, thread *harness.Thread) {
			d.Until("there is a snapshot", func() bool {
				for range 64 {
					thread.Do(new(contracts.Resume))
				}
				stored, err := bus.Over(d.JS).Last(context.Background(), "KV_"+bus.BucketSnapshots, "$KV."+bus.BucketSnapshots+".default.main")
				return err == nil && stored != nil
			})
		},
		"new dispatch": func(d *harness.Deployment, thread *harness.Thread) {
			thread.AwaitStop(thread.Stop())
			d.Dispatch.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{})
			bystander := d.Thread("bystander", "puppet")
			working := begin(d, bystander, "work")
			earlier := converse(t, d, thread, "r1", "first")
			leave(d, thread)
			thread.PurgeJournal()

			sent := post(t, d, "cmd", thread, contracts.VerbSend, `{"agent": "puppet", "text": "second"}`)
			require.NoError(t, nextReceipt(t, sent).Err())
			complete(t, d, thread, "r1", "second")
			require.Regexp(t, `the store has lost commits.*"thread":.*main`, d.Dispatch.Log())
			require.False(t, earlier.Alive(), "the thread has two agents")
			listed, err := d.Client.Threads(t.Context(), contracts.ThreadsQuery{})
			require.NoError(t, err)
			require.Len(t, listed.Threads, 2)
			require.Equal(t, "second", listed.Threads[0].Title)

			requireServed(t, d, neighbour(t, d))
			working.End()
			bystander.RequireEnd("r1", contracts.RunCompleted)
			require.Empty(t, harness.All[*contracts.AgentNotice](bystander))
		})
	}
}
