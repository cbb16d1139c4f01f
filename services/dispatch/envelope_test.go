package dispatch

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/wire"
)

// Each stored message gives an input for a well-named thread, or a reason that fits a header.
func FuzzEnvelope(f *testing.F) {
	f.Add(uint(0), "p.t.send", []byte(`{"text":"hi"}`))
	f.Add(uint(0), "p.t.x.send", []byte(`{"id":"1","\r\n":1}`))
	for i, e := range fixture.Read(f, "../../internal/wire/testdata/bodies.txt") {
		f.Add(uint(i), "p.t.n1", []byte(e.Bytes))
		f.Add(uint(1), "p.t.n1", []byte(e.Bytes))
	}
	f.Fuzz(func(t *testing.T, source uint, rest string, body []byte) {
		sender := wire.Sources[source%uint(len(wire.Sources))]
		e := storedEnvelope(&bus.Stored{Subject: "belay.inbox.7." + string(sender) + "." + rest, Data: body})
		in, no := e.decode()
		if in != nil {
			require.Regexp(t, `\A[\w-]+\.[\w-]+\.[^.]*\z`, rest)
			require.Equal(t, rest, e.ref.String()+"."+e.last)
			require.Equal(t, sender, e.source)
		} else {
			require.NotNil(t, no)
		}
		if no != nil {
			require.False(t, strings.ContainsFunc(headerText(e.subject+no.Detail), unicode.IsControl))
		}
	})
}
