package projection

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// A cursor finds its place again in its own list, and in no other.
func FuzzCursor(f *testing.F) {
	f.Add("", int64(-1), "fix-42", 7)
	f.Add((&cursor{1, "t", 2}).format(contracts.VerbThreads), int64(0), "-", -1)
	f.Fuzz(func(t *testing.T, text string, rank int64, thread string, number int) {
		at := cursor{rank, thread, number}
		if contracts.CheckName("thread", thread) == nil {
			var read cursor
			require.NoError(t, read.parse(contracts.VerbThreads, at.format(contracts.VerbThreads)))
			require.Equal(t, at, read)
			require.Error(t, read.parse(contracts.VerbAudit, at.format(contracts.VerbThreads)))
		}
		if err := at.parse(contracts.VerbThreads, text); err != nil {
			var no *contracts.Refusal
			require.ErrorAs(t, err, &no)
			require.Equal(t, contracts.CodeInvalid, no.Code)
		}
	})
}
