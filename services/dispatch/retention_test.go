package dispatch

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/thread"
)

func TestACommitThatIsNoUseKeepsTheFamilysAgeAndItsArchive(t *testing.T) {
	b, ref := natstest.Bus(t, natstest.Server(t)), contracts.Ref{Project: "p", Thread: "t"}
	j := journal.New(b, slog.New(slog.DiscardHandler))
	commit := func(c contracts.Command) []byte {
		result, err := j.Submit(t.Context(), ref, thread.Command{ID: string(c.Verb()), Verb: c.Verb(), Body: c})
		require.NoError(t, err)
		require.NoError(t, result.Receipt.Err())
		last, err := b.Last(t.Context(), contracts.StreamEvents, contracts.EventsSubject(ref))
		require.NoError(t, err)
		return last.Data
	}
	archives := &dispatcher{retention: thread.Retention{ArchiveAfter: time.Nanosecond}}
	deletes := &dispatcher{retention: thread.Retention{DeleteAfter: time.Nanosecond}}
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
