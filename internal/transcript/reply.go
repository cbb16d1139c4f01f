package transcript

import (
	"strings"

	"github.com/belay-run/belay/contracts"
)

// Reply gathers contracts.Words in linear time and bounded memory.
type Reply struct {
	// Most is how many bytes it keeps, from the end.
	Most  int
	words contracts.Words
	// pending has the pieces that only go on with words.
	pending strings.Builder
}

// Add takes the next piece.
func (r *Reply) Add(piece *contracts.AgentText) {
	if piece.Begins || piece.Replaces {
		r.settle()
		r.words = r.words.With(piece)
		return
	}
	if r.pending.WriteString(piece.Text); r.pending.Len() > r.Most {
		r.settle()
	}
}

// Take returns what has been said, and starts afresh.
func (r *Reply) Take() string {
	r.settle()
	said := r.last(r.words.String())
	r.words = contracts.Words{}
	return said
}

func (r *Reply) settle() {
	words := r.words.With(&contracts.AgentText{Text: r.pending.String()})
	r.words = contracts.Words{Earlier: r.last(words.Earlier), Current: r.last(words.Current)}
	r.pending.Reset()
}

func (r *Reply) last(text string) string {
	if len(text) <= r.Most {
		return text
	}
	return "…" + strings.ToValidUTF8(text[len(text)-r.Most+len("…"):], "")
}
