package journal

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

var ref = contracts.Ref{Project: "p", Thread: "t"}

// writer is one replica of dispatch, with a connection and a cache of its own.
type writer struct {
	*Journal
	t *testing.T
}

func newWriter(t *testing.T, url string) writer {
	t.Helper()
	j := New(natstest.Bus(t, url), slog.New(slog.DiscardHandler))
	t.Cleanup(j.Wait)
	return writer{j, t}
}

func (w writer) submit(in thread.Input) Result {
	w.t.Helper()
	result, err := w.Submit(w.t.Context(), ref, in, thread.World{})
	require.NoError(w.t, err)
	return result
}

func (w writer) load() State {
	w.t.Helper()
	state, err := w.Load(w.t.Context(), ref)
	require.NoError(w.t, err)
	return state
}

func (w writer) snapshotNow() {
	e := w.lock(ref)
	e.sinceSnapshot = snapshotEvery
	w.snapshotIfDue(w.t.Context(), e)
	e.Unlock()
	w.Wait()
}

func command(verb contracts.Verb, body string) thread.Command {
	cmd, no := contracts.ParseCommand(verb, []byte(body))
	return thread.Command{ID: contracts.PeekID([]byte(body)), Verb: verb, Body: cmd, Objection: no}
}

func send(id, text string) thread.Command {
	return command(contracts.VerbSend, fmt.Sprintf(`{"id": %q, "text": %q, "agent": "shell"}`, id, text))
}

// resume commits a receipt and no event, on a queue that is not held.
func resume(n int) thread.Command {
	return command(contracts.VerbResume, fmt.Sprintf(`{"id": "resume%d"}`, n))
}

var claim = thread.Report{Node: "n1", Report: wire.Report{Claim: &wire.Claim{Run: "r1", Isolation: contracts.ProofNamespace}}}

func TestRacingWritersDecideEachCommandOnce(t *testing.T) {
	const each = 40
	url := natstest.Server(t)
	var receipts [2][]contracts.Receipt
	var racers errgroup.Group
	for i := range receipts {
		w := newWriter(t, url)
		racers.Go(func() error {
			for n := range each {
				if _, err := w.Submit(t.Context(), ref, send(fmt.Sprint("own", i, "-", n), "hi"), thread.World{}); err != nil {
					return err
				}
				result, err := w.Submit(t.Context(), ref, send(fmt.Sprint("shared", n), "hi"), thread.World{})
				if err != nil {
					return err
				}
				receipts[i] = append(receipts[i], *result.Receipt)
			}
			return nil
		})
	}
	require.NoError(t, racers.Wait())
	require.Equal(t, receipts[0], receipts[1])
	view := newWriter(t, url).load().Family.View()
	require.Len(t, view.Queue, 3*each)
	require.EqualValues(t, 3*each+2, view.Seq, "the messages, thread.created and run.dispatched")
}

func TestAnIDAlwaysGetsItsFirstReceipt(t *testing.T) {
	url := natstest.Server(t)
	w, stale := newWriter(t, url), newWriter(t, url)
	stale.load()
	commands := []thread.Command{
		send("m1", "hi"),
		command(contracts.VerbRemove, `{"id": "early", "message": "m2"}`),
		command(contracts.VerbSend, `{"id": "unreadable", "txt": "hi"}`),
		send("m2", "hi"),
	}
	var first []*contracts.Receipt
	for _, c := range commands {
		first = append(first, w.submit(c).Receipt)
	}
	require.Equal(t, &contracts.Receipt{ID: "m1", Status: contracts.Accepted, Seq: 3, Message: "m1", Run: "r1"}, first[0])
	require.Equal(t, contracts.CodeNotFound, first[1].Code)
	require.Equal(t, contracts.CodeInvalid, first[2].Code)

	packed, err := contracts.MessagePack.Marshal(map[string]string{"agent": "shell", "mode": "AUTO", "text": "hi", "id": "m1"})
	require.NoError(t, err)
	retry := func(when string, w writer) {
		before := newWriter(t, url).load()
		for i, c := range commands {
			require.Equal(t, first[i], w.submit(c).Receipt, when)
		}
		require.Equal(t, first[0], w.submit(command(contracts.VerbSend, string(packed))).Receipt, when)
		require.Equal(t, contracts.CodeIDConflict, w.submit(send("m1", "other")).Receipt.Code, when)
		require.Equal(t, contracts.CodeIDConflict, w.submit(command(contracts.VerbStop, `{"id": "m1"}`)).Receipt.Code, when)
		require.Equal(t, before.Revision, w.load().Revision, when)
		require.Equal(t, before.Family.View(), w.load().Family.View(), when)
	}
	retry("at once", w)
	retry("after a cold load", newWriter(t, url))

	for n := range snapshotEvery {
		w.submit(resume(n))
	}
	w.Wait()
	retry("after a snapshot", w)
	retry("with a stale cache", stale)
	cold := newWriter(t, url)
	retry("from the snapshot", cold)
	e := cold.cache.get(ref)
	require.Equal(t, len(commands), e.sinceSnapshot, "only the commits after the snapshot are read")

	for n := range freshIDs + snapshotEvery {
		w.submit(resume(snapshotEvery + n))
		w.Wait()
	}
	retry("when its id is no longer fresh", newWriter(t, url))

	e = w.cache.get(ref)
	require.NoError(t, w.snapshots.Set(t.Context(), ref.String(), e.Revision, &snapshot{Version: thread.StateVersion + 1, Revision: e.Revision, Family: []byte{0x80}}))
	retry("with a snapshot of another version", newWriter(t, url))
}

func TestAStaleCacheNeverAnswers(t *testing.T) {
	url := natstest.Server(t)
	w, stale := newWriter(t, url), newWriter(t, url)
	stale.load()

	w.submit(send("m1", "hi"))
	require.NoError(t, stale.submit(resume(1)).Receipt.Err(), "the thread exists")
	w.submit(send("m2", "hi"))
	require.NoError(t, stale.submit(command(contracts.VerbRemove, `{"id": "x", "message": "m2"}`)).Receipt.Err())
	w.submit(command(contracts.VerbStop, `{"id": "s1"}`))
	require.Zero(t, stale.submit(claim).Family.Orders("").Epoch, "the run was stopped")
	last := w.submit(send("m3", "hi"))
	require.Equal(t, last.Revision, stale.submit(thread.Tick{}).Revision)
	last = w.submit(send("m4", "hi"))
	require.Equal(t, last.Revision, stale.load().Revision)
}

func TestAJournalThatHasLostItsTailGoesOnFromWhatIsLeft(t *testing.T) {
	url := natstest.Server(t)
	w := newWriter(t, url)
	kept := w.submit(send("m1", "hi")).Revision
	w.submit(send("lost", "hi"))
	for n := range snapshotEvery {
		w.submit(resume(n))
	}
	w.Wait()
	journals, err := w.bus.JS.Stream(t.Context(), contracts.StreamEvents)
	require.NoError(t, err)
	for revision := w.load().Revision; revision > kept; revision-- {
		require.NoError(t, journals.DeleteMsg(t.Context(), revision))
	}

	require.Equal(t, kept, newWriter(t, url).load().Revision, "a snapshot of what is lost is not used")
	var queue []string
	for _, q := range w.submit(send("m2", "hi")).Family.Threads[0].Queue {
		queue = append(queue, q.ID)
	}
	require.Equal(t, []string{"m1", "m2"}, queue)
}

func TestARefusalCreatesNoJournal(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	require.Equal(t, contracts.CodeNotFound, w.submit(resume(1)).Receipt.Code)
	require.Zero(t, w.load().Revision)
}

func TestEventsStartAfterAnySeq(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	for n := range 12 {
		for i := range n % 4 {
			_, err := w.Submit(t.Context(), contracts.Ref{Project: "p", Thread: "other"}, send(fmt.Sprint(n, "-", i), "hi"), thread.World{})
			require.NoError(t, err)
		}
		w.submit(send(fmt.Sprint("m", n), "hi"))
		for i := range n % 3 {
			w.submit(resume(10*n + i))
		}
		if n%5 == 2 {
			w.submit(command(contracts.VerbStop, fmt.Sprintf(`{"id": "s%d"}`, n)))
		}
	}
	at := w.load()
	w.submit(send("later", "hi"))

	for after := range at.Family.Seq + 2 {
		var want, got []uint64
		for seq := after + 1; seq <= at.Family.Seq; seq++ {
			want = append(want, seq)
		}
		for e, err := range w.Events(t.Context(), at, after) {
			require.NoError(t, err)
			got = append(got, e.Seq)
		}
		require.Equal(t, want, got, "after %d", after)
	}
}

func TestCommitsNameTheirEventsInAHeader(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	live, err := w.bus.Conn.SubscribeSync(contracts.LiveSubject(ref))
	require.NoError(t, err)
	w.submit(send("m1", "hi"))
	msg, err := live.NextMsg(times.Exchange)
	require.NoError(t, err)
	require.Equal(t, "thread.created message.queued run.dispatched", msg.Header.Get(contracts.HeaderEvents))
}

func TestAJournalThatCannotBeReadIsLeftAlone(t *testing.T) {
	type m = map[string]any
	for name, c := range map[string]struct {
		commit m
		want   error
	}{
		"newer format":     {m{"v": contracts.FormatVersion + 1}, ErrNewerFormat},
		"no commit":        {m{"hello": 1}, ErrBroken},
		"a gap":            {m{"v": 1, "seq": 9}, ErrBroken},
		"broken invariant": {m{"v": 1, "seq": 4, "events": []m{{"seq": 4, "type": "environment.ready"}}}, ErrBroken},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWriter(t, natstest.Server(t))
			w.submit(send("m1", "hi"))
			require.NoError(t, w.bus.Store(t.Context(), contracts.EventsSubject(ref), c.commit))

			_, err := w.Submit(t.Context(), ref, send("m2", "hi"), thread.World{})
			require.ErrorIs(t, err, c.want)
			_, err = w.Submit(t.Context(), contracts.Ref{Project: "p", Thread: "other"}, send("m1", "hi"), thread.World{})
			require.NoError(t, err)
		})
	}
}

func TestANewerFormatIsKnownWhateverItsShape(t *testing.T) {
	for _, body := range []string{"\x82\xa1v\x7f\xa6events\xa1x", "\x82\xa6events\xa1x\xa1v\x7f"} {
		_, err := Decode([]byte(body))
		require.ErrorIs(t, err, ErrNewerFormat, "%q", body)
	}
}
