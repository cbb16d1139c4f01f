package screen

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// Nothing that a terminal obeys gets out, wherever a write ends, and no text leaves
// its row or its quotation.
func FuzzEscaping(f *testing.F) {
	for _, text := range []string{"é€", "\x1b[2J\r", "\xc2\x9b\u202e", "a\tb\n\v\f\xff", "\xe2\x82"} {
		f.Add(text, uint(1))
	}
	f.Fuzz(func(t *testing.T, text string, cut uint) {
		show := func(write func(*Writer)) string {
			var out strings.Builder
			w := New(&out)
			write(w)
			w.Flush()
			require.True(t, utf8.ValidString(out.String()))
			require.False(t, strings.ContainsFunc(out.String(), func(r rune) bool {
				return r != '\n' && r != '\t' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
			}), "%q", out.String())
			return out.String()
		}
		inTwo := func(at uint) string {
			return show(func(w *Writer) {
				_, _ = w.Write([]byte(text[:at]))
				_, _ = w.Write([]byte(text[at:]))
			})
		}
		require.Equal(t, inTwo(0), inTwo(cut%uint(len(text)+1)))
		for line := range strings.Lines(show(func(w *Writer) { w.Quote(Plain, text) })) {
			require.True(t, strings.HasPrefix(line, Gutter), line)
		}
		table := show(func(w *Writer) { require.NoError(t, w.Table([][]string{{text, "a"}, {"b", text}})) })
		require.Equal(t, 2, strings.Count(table, "\n"))
	})
}
