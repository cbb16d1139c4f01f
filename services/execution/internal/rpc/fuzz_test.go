package rpc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Short lines pass unchanged, and JSON stays JSON wherever its strings are cut.
func FuzzFrames(f *testing.F) {
	f.Add([]byte(`{"a":"x\"\\\u00e9€","b":["y"]}`), uint8(3))
	f.Add([]byte("a \"banner\n{}\n\n{"), uint8(0))
	f.Fuzz(func(t *testing.T, output []byte, room uint8) {
		r := bufio.NewReaderSize(bytes.NewReader(output), 16)
		for line := range bytes.Lines(output) {
			got, err := readFrame(r)
			require.NoError(t, err)
			require.Equal(t, frame{text: line}, got)
		}

		// Each string counts as so long already that it has little room left.
		var c cutter
		for _, b := range output {
			between := !c.inString
			if c.write([]byte{b}); between {
				c.length = MaxString - int(room)
			}
		}
		require.True(t, json.Valid(c.text) || !json.Valid(output), "%s", c.text)
		require.True(t, bytes.Equal(output, c.text) || c.cut && strings.Contains(string(c.text), CutMark))
	})
}
