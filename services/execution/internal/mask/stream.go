package mask

import "strings"

// A stream masks a text that comes in pieces.
//
// It keeps back the end of a piece only if that is at least four bytes of a needle,
// which ordinary text hardly ever is. Up to three bytes of a secret can therefore go
// out before it is recognised. It remembers those, so that the rest is still masked.
type stream struct {
	// sent is the end of what has gone out, as it was before the masking. Held follows it.
	sent, held string
	// masked is set if the last that went out was a marker.
	masked bool
}

// write returns what can go out, now that piece has come.
func (st *stream) write(s *Set, piece string) string {
	text, from := st.sent+st.held+piece, len(st.sent)
	until := max(from, s.undecided(text))
	var spans []span
	for _, found := range s.find(text) {
		if found.end <= from {
			continue
		}
		if found.start < from && st.masked {
			found.marker = "" // It goes on with the one that has gone out.
		}
		until = max(until, found.end)
		spans = append(spans, span{max(found.start-from, 0), found.end - from, found.marker})
	}
	if until > from {
		st.masked = len(spans) > 0 && spans[len(spans)-1].end == until-from
	}
	st.sent, st.held = strings.Clone(text[max(until-fragment, 0):until]), strings.Clone(text[until:])
	return replace(text[from:until], spans)
}

// flush gives up waiting for the rest of what may be a secret.
func (st *stream) flush() (held string) {
	if held, st.held = st.held, ""; held != "" {
		sent := st.sent + held
		st.sent, st.masked = sent[max(len(sent)-fragment, 0):], false
	}
	return held
}

// undecided returns where the end of text begins to look like a needle, or else its length.
func (s *Set) undecided(text string) int {
	for i := max(len(text)-fragment+1, 0); i+opening <= len(text); i++ {
		if word, bit := startOf(text[i:]); s.starts[word]&bit == 0 {
			continue
		}
		if next := s.from(text[i:]); len(next) > 0 && strings.HasPrefix(next[0].text, text[i:]) {
			return runeEdge(text, i, -1)
		}
	}
	return len(text)
}
