package journal

import (
	"fmt"
	"iter"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
)

func TestAReplicaThatMissedAnErasureRefusesAnOldIDAsDeleted(t *testing.T) {
	url := natstest.Server(t)
	stale, other := newWriter(t, url), newWriter(t, url)
	stale.submit(send("m1", "hi"))
	for n := range snapshotEvery {
		stale.submit(resume(n))
	}
	stale.Wait() // The receipt is now in the index alone.

	other.submit(command(contracts.VerbStop, `{"id": "stop"}`))
	other.submit(command(contracts.VerbRemove, `{"id": "remove", "message": "m1"}`))
	require.NoError(t, other.submit(command(contracts.VerbDelete, `{"id": "delete"}`)).Receipt.Err())
	require.NoError(t, other.Erase(t.Context(), ref))

	require.Equal(t, contracts.CodeDeleted, stale.submit(send("m1", "hi")).Receipt.Code)
}

func TestAnErasureThatWasCutShortKeepsTheWholeSpend(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	const runs = 3
	for n := range runs {
		w.submit(send(fmt.Sprint("m", n), "hi"))
		w.submit(command(contracts.VerbStop, fmt.Sprintf(`{"id": "stop%d"}`, n)))
	}
	require.NoError(t, w.submit(command(contracts.VerbDelete, `{"id": "delete"}`)).Receipt.Err())
	found, err := w.survey(t.Context(), ref)
	require.NoError(t, err)
	require.NoError(t, w.storeRemains(t.Context(), found))
	for _, revision := range found.toShred[1:] {
		require.NoError(t, w.bus.ShredMsg(t.Context(), contracts.StreamEvents, revision))
	}

	require.NoError(t, w.Erase(t.Context(), ref))
	found, err = w.survey(t.Context(), ref)
	require.NoError(t, err)
	require.Empty(t, found.toShred)
	require.Len(t, found.stored, 1)
	require.Len(t, found.stored[0].Runs, runs)
}

// redaction has the state in which that of the events from first to last is pending.
func (w writer) redaction(first, last uint64) State {
	w.t.Helper()
	c := command(contracts.VerbRedact, fmt.Sprintf(`{"id": "redact%d", "events": [%[1]d]}`, first))
	c.Selection.Events, c.Selection.Through = []contracts.EventRange{{First: first, Last: last}}, w.load().Family.Seq
	result := w.submit(c)
	require.NoError(w.t, result.Receipt.Err())
	return result.State
}

func TestARedactionThatIsRepeatedLateBringsNothingBack(t *testing.T) {
	url := natstest.Server(t)
	w, stale := newWriter(t, url), newWriter(t, url)
	w.submit(send("m1", "secret")) // Its commit has the title as event 1, and the message as event 2.
	w.submit(command(contracts.VerbStop, `{"id": "stop"}`))
	require.Equal(t, "secret", stale.load().Family.View().Title)
	original, err := w.next(t.Context(), ref, 0)
	require.NoError(t, err)

	first := w.redaction(2, 2)
	require.NoError(t, w.Redact(t.Context(), first))
	w.submit(thread.Redacted{Redaction: "x1"})
	require.NoError(t, w.Redact(t.Context(), w.redaction(1, 1)))
	w.submit(thread.Redacted{Redaction: "x2"})
	require.NoError(t, w.replace(t.Context(), ref, original, *first.Family.Redacting))

	for _, w := range []writer{w, stale, newWriter(t, url)} {
		state, err := contracts.JSON.Marshal(w.load().Family)
		require.NoError(t, err)
		require.NotContains(t, string(state), "secret")
		require.EqualValues(t, 3, w.submit(send("m1", "secret")).Receipt.Seq, "the command keeps its receipt")
	}
	oldest, err := w.bus.Next(t.Context(), contracts.StreamRedacted, ">", 0)
	require.NoError(t, err)
	require.NotContains(t, string(oldest.Data), "secret")
}

func TestAServerThatStillHasAnOriginalBringsNothingBack(t *testing.T) {
	url := natstest.Server(t)
	w := newWriter(t, url)
	w.submit(send("m1", "secret"))
	w.submit(command(contracts.VerbStop, `{"id": "stop"}`))
	w.snapshotNow()
	w.redaction(1, 2)
	w.submit(thread.Redacted{Redaction: "x1"}) // Nothing was removed, which is what a lagging server shows.

	for _, w := range []writer{w, newWriter(t, url)} {
		state := w.load()
		read := []any{state.Family}
		for _, events := range []iter.Seq2[contracts.Event, error]{w.Events(t.Context(), state, 0), w.Scan(t.Context(), state, 0)} {
			for event, err := range events {
				require.NoError(t, err)
				read = append(read, event)
			}
		}
		require.EqualValues(t, 1+2*state.Family.Seq, len(read))
		text, err := contracts.JSON.Marshal(read)
		require.NoError(t, err)
		require.NotContains(t, string(text), "secret")
	}
}

func TestAReaderFollowsAJournalThatWasPurgedAndHasBegunAnew(t *testing.T) {
	url := natstest.Server(t)
	w, reader := newWriter(t, url), newWriter(t, url)
	w.submit(send("m1", "first"))
	require.Equal(t, "first", reader.load().Family.View().Title)
	require.NoError(t, w.bus.Purge(t.Context(), contracts.StreamEvents, contracts.EventsSubject(ref)))
	w.submit(send("m2", "second"))
	require.Equal(t, "second", reader.load().Family.View().Title)
}

func TestTheSnapshotsOfAnEarlierReleaseAreDropped(t *testing.T) {
	w := newWriter(t, natstest.Server(t))
	require.NoError(t, w.snapshots.Set(t.Context(), "p.deleted", 1, nil))
	w.submit(send("m1", "hi"))
	w.snapshotNow()
	left := func() int {
		require.NoError(t, w.DropUnsealed(t.Context()))
		all, err := w.snapshots.List(t.Context(), ">")
		require.NoError(t, err)
		return len(all)
	}
	require.Equal(t, 1, left())
	require.NoError(t, w.snapshots.Set(t.Context(), ref.String(), w.load().Revision, &snapshot{Version: sealedSince - 1}))
	require.Zero(t, left())
}

// BenchmarkErase erases commits that share a full block file with another thread's.
func BenchmarkErase(b *testing.B) {
	j := New(natstest.Bus(b, natstest.Server(b)), slog.New(slog.DiscardHandler))
	submit := func(ref contracts.Ref, c thread.Command) {
		_, err := j.Submit(b.Context(), ref, c, thread.World{})
		require.NoError(b, err)
	}
	submit(ref, send("m1", "hi"))
	for n := range b.N {
		submit(ref, resume(n))
	}
	submit(ref, command(contracts.VerbStop, `{"id": "stop"}`))
	for n := range 32 {
		submit(contracts.Ref{Project: "p", Thread: fmt.Sprint("other", n)}, send("m1", strings.Repeat("x", 240<<10)))
	}
	submit(ref, command(contracts.VerbDelete, `{"id": "delete"}`))
	j.Wait()
	b.ResetTimer()
	require.NoError(b, j.Erase(b.Context(), ref))
}
