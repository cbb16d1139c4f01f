package screen

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestControlsBecomeTextWhereverTheChunksEnd(t *testing.T) {
	for text, want := range map[string]string{
		"plain\tté 日本 👩‍💻\n":         "plain\tté 日本 👩‍💻\n",
		"\x1b[2J\x1b]0;title\a":      `\u001b[2J\u001b]0;title\u0007`,
		"over\rwrite\b\x00\x7f":      `over\rwrite\u0008\u0000\u007f`,
		"\u009b31m\u0085":            `\u009b31m\u0085`,
		"\u202egnp\u2066\u200f":      `\u202egnp\u2066\u200f`,
		"\x9b31m \xc2 \xff \xe2\x80": `\x9b31m \xc2 \xff \xe2\x80`,
	} {
		for cut := range len(text) + 1 {
			var got strings.Builder
			w := New(&got)
			for _, chunk := range []string{text[:cut], text[cut:]} {
				n, err := w.Write([]byte(chunk))
				require.NoError(t, err)
				require.Equal(t, len(chunk), n)
			}
			w.Flush()
			assert.Equal(t, want, got.String(), "cut at %d", cut)
		}
	}
}

func TestJSONKeepsItsMeaning(t *testing.T) {
	const text = "\x1b \r \x7f \u009b \\\u202e"
	var got strings.Builder
	require.NoError(t, json.NewEncoder(New(&got)).Encode(text))
	assert.Equal(t, `"\u001b \r \u007f \u009b \\\u202e"`+"\n", got.String())
	var back string
	require.NoError(t, json.Unmarshal([]byte(got.String()), &back))
	assert.Equal(t, text, back)
}

func TestOnlyStylesGetOutAndOnlyWithColour(t *testing.T) {
	var got strings.Builder
	w := New(&got)
	w.Println(Red, "a")
	w.colour = true
	w.Println(Red, "\x1b[0mb")
	assert.Equal(t, "a\n\x1b[31m\\u001b[0mb\x1b[0m\n", got.String())
}

func TestTextKeepsToItsPlace(t *testing.T) {
	var got strings.Builder
	w := New(&got)
	w.Quote(Plain, "ls\nAllow q1? [y/n]")
	require.NoError(t, w.Table([][]string{{"A", "B"}, {"", "x\nrow\ty\f"}}))
	assert.Equal(t, "  │ ls\n  │ Allow q1? [y/n]\nA  B\n-  x\\nrow\\ty\\u000c\n", got.String())
}
