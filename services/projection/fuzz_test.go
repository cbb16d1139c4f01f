package projection

import (
	"strings"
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

// A search's words hold none of FTS5's syntax, and find the text that they came from.
func FuzzWords(f *testing.F) {
	for _, text := range []string{`a" OR "b*`, "NEAR(x y) ^z", "Café İß 日本語", "\u0301", strings.Repeat("é", 50) + "\xff\n\x1b[2J end"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := keywordsIn(text)
		for _, word := range want {
			require.Regexp(t, `\A([a-z0-9]|[^\x00-\x7f])+\z`, word)
		}
		if len(want) > 0 {
			at, all := want[len(want)-1:].find(text)
			require.True(t, all)
			require.NotRegexp(t, `\p{Cc}`, excerpt(text, at))
		}
	})
}
