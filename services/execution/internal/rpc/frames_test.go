package rpc

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALongStringIsCutIntoValidJSON(t *testing.T) {
	// The cut must not land inside an escape or a character, wherever they fall.
	for _, unit := range []string{`\"`, `\\`, `\u00e9`, "€"} {
		for shift := range len(unit) {
			long := strings.Repeat("x", MaxString-12+shift) + strings.Repeat(unit, 100)
			f, err := readFrame(bufio.NewReader(strings.NewReader(`{"output":"` + long + `","status":"completed"}` + "\n")))
			require.NoError(t, err)
			require.True(t, f.cut)

			var got struct{ Output, Status string }
			require.NoError(t, json.Unmarshal(f.text, &got), "%s shifted by %d", unit, shift)
			require.Equal(t, "completed", got.Status)
			require.True(t, strings.HasSuffix(got.Output, CutMark))
			require.NotContains(t, got.Output[MaxString-20:], "\uFFFD")
		}
	}
}

func TestAFrameThatCuttingCannotSaveIsDroppedAlone(t *testing.T) {
	r := bufio.NewReader(strings.NewReader("[" + strings.Repeat("1,", MaxFrame/2) + "1]\n" + `a "banner` + "\n" + `{"last":true}`))

	f, err := readFrame(r)
	require.NoError(t, err)
	require.Equal(t, frame{dropped: true}, f)

	_, err = readFrame(r)
	require.NoError(t, err)
	f, err = readFrame(r)
	require.NoError(t, err)
	require.JSONEq(t, `{"last":true}`, string(f.text))

	_, err = readFrame(r)
	require.ErrorIs(t, err, io.EOF)
}
