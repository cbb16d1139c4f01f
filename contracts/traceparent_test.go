package contracts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTraceparent(t *testing.T) {
	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	const rest = "-" + trace + "-" + parent + "-01"
	for _, valid := range []string{"00" + rest, " 00" + rest + "\t", "01" + rest, "01" + rest + "-more\r\n"} {
		assert.Equal(t, "00"+rest, Traceparent(valid), "%q", valid)
	}
	for _, invalid := range []string{
		"", "nonsense", "ff" + rest, "00" + rest + "-more", "00" + rest + "0", "00" + rest + "\r\nA: b", "00" + strings.ToUpper(rest),
		"00" + strings.Replace(rest, trace, strings.Repeat("0", 32), 1), "00" + strings.Replace(rest, parent, strings.Repeat("0", 16), 1),
	} {
		assert.Empty(t, Traceparent(invalid), "%q", invalid)
	}
}
