package dispatch

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/wire"
)

// Each letter gives an input for a well-named thread, or a reason that fits a header.
func FuzzLetter(f *testing.F) {
	f.Add(uint(0), "p.t.send", []byte(`{"text":"hi"}`))
	f.Add(uint(0), "p.t.x.send", []byte(`{"id":"1","\r\n":1}`))
	for i, e := range fixture.Read(f, "../../internal/wire/testdata/bodies.txt") {
		f.Add(uint(i), "p.t.n1", []byte(e.Bytes))
		f.Add(uint(1), "p.t.n1", []byte(e.Bytes))
	}
	f.Fuzz(func(t *testing.T, source uint, rest string, body []byte) {
		l := letter{subject: "belay." + string(wire.Sources[source%uint(len(wire.Sources))]) + "." + rest, body: body, id: "in1"}
		if tokens := strings.Split(rest, "."); len(tokens) >= 2 {
			l.ref = contracts.Ref{Project: tokens[0], Thread: tokens[1]}
		}
		in, no := l.decode()
		if in != nil {
			require.Regexp(t, `\A[\w-]+\.[\w-]+\.[^.]*\z`, rest)
		} else {
			require.NotNil(t, no)
		}
		if no != nil {
			require.False(t, strings.ContainsFunc(headerText(l.subject+no.Detail), unicode.IsControl))
		}
	})
}
