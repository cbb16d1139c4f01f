package dispatch

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
)

func TestACommitThatIsNoUseKeepsTheFamilysAgeAndItsArchive(t *testing.T) {
	b, ref := natstest.Bus(t, natstest.Server(t)), contracts.Ref{Project: "p", Thread: "t"}
	j := journal.New(b, slog.New(slog.DiscardHandler))
	commit := func(c contracts.Command) []byte {
		result, err := j.Submit(t.Context(), ref, thread.Command{ID: string(c.Verb()), Verb: c.Verb(), Body: c}, thread.World{})
		require.NoError(t, err)
		require.NoError(t, result.Receipt.Err())
		last, err := b.Last(t.Context(), contracts.StreamEvents, contracts.EventsSubject(ref))
		require.NoError(t, err)
		return last.Data
	}
	archives := retainer{retention: thread.Retention{ArchiveAfter: time.Nanosecond}}
	deletes := retainer{retention: thread.Retention{DeleteAfter: time.Nanosecond}}
	// By its own time, no commit is old enough.
	storedAt := time.Now().Add(time.Hour)

	commit(&contracts.Send{Text: "hi", Setup: contracts.Setup{Agent: "shell"}})
	require.False(t, archives.overdue(commit(new(contracts.Stop)), storedAt))
	require.True(t, archives.overdue(commit(new(contracts.Unarchive)), storedAt))
	commit(new(contracts.Archive))
	saved := commit(new(contracts.Save))
	require.False(t, archives.overdue(saved, storedAt))
	require.True(t, deletes.overdue(saved, storedAt))
}

func TestARefusalInFormat1DoesNotMakeAFamilyYoung(t *testing.T) {
	b, ref := natstest.Bus(t, natstest.Server(t)), contracts.Ref{Project: "p", Thread: "t"}
	send := thread.Command{ID: "new", Verb: contracts.VerbSend, Body: &contracts.Send{Text: "hi", Setup: contracts.Setup{Agent: "shell"}}}
	f := thread.New(ref)
	for i, c := range []contracts.Command{send.Body, new(contracts.Stop), &contracts.Remove{Message: "0"}, new(contracts.Archive), send.Body} {
		at := time.Now().Add(-2 * time.Hour)
		if f.Archived {
			at = time.Now()
		}
		decision := f.Decide(thread.Command{ID: fmt.Sprint(i), Verb: c.Verb(), Body: c}, thread.World{Now: at})
		f = decision.Next
		old := contracts.Commit{Version: 1, ID: fmt.Sprint(i), Receipt: decision.Receipt, Seq: f.Seq, Events: decision.Events}
		require.NoError(t, b.Store(t.Context(), contracts.EventsSubject(ref), journal.Record{Commit: old, Mark: decision.Mark}))
	}
	d, j := retainer{retention: thread.Retention{DeleteAfter: time.Hour}}, journal.New(b, slog.New(slog.DiscardHandler))
	defer j.Wait()
	for _, format := range []int{1, contracts.FormatVersion} {
		last, err := b.Last(t.Context(), contracts.StreamEvents, contracts.EventsSubject(ref))
		require.NoError(t, err)
		require.EqualValues(t, format, contracts.FormatOf(last.Data))
		require.True(t, d.overdue(last.Data, last.Time), "format %d", format)
		refused, err := j.Submit(t.Context(), ref, send, thread.World{})
		require.NoError(t, err)
		require.Equal(t, contracts.CodeArchived, refused.Receipt.Code)
	}
	ticked, err := j.Submit(t.Context(), ref, thread.Tick{}, thread.World{Retention: d.retention})
	require.NoError(t, err)
	require.True(t, ticked.Family.Deleted)
}
