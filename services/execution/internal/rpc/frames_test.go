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

func TestAnInputOfTinyValuesIsCutIntoValidJSON(t *testing.T) {
	for _, unit := range []string{`0`, `{}`, `"],"`, `{"a":[1,{"b":"\""}]}`} {
		input := `{"first":1,"rows":[[` + strings.Repeat(unit+",", 2*MaxValues) + `0],[]],"last":{"a":"}"}}`
		line := `{"params":{"toolCall":{"rawInput":` + input + `,"locations":[1,2]},"options":[{"a":1,"b":2}]},"id":7}` + "\n"
		f, err := readFrame(bufio.NewReader(strings.NewReader(line)))
		require.NoError(t, err)
		require.True(t, f.cut)
		require.True(t, json.Valid(f.text), unit)
		require.LessOrEqual(t, len(f.text), 5*MaxValues+200, unit)
		require.True(t, strings.HasPrefix(string(f.text), `{"params":{"toolCall":{"rawInput":{"first":1,"rows":[[`+unit))
		require.True(t, strings.HasSuffix(string(f.text), `]]},"locations":[1,2]},"options":[{"a":1,"b":2}]},"id":7}`+"\n"), unit)
	}
}

func TestAFrameThatCuttingCannotSaveIsDroppedAlone(t *testing.T) {
	crowded, long := "["+strings.Repeat("1,", MaxFrameValues)+"1]\n", strings.Repeat("1", MaxFrame)+"\n"
	r := bufio.NewReader(strings.NewReader(crowded + long + `a "banner` + "\n" + `{"last":true}`))

	for range 2 {
		f, err := readFrame(r)
		require.NoError(t, err)
		require.Equal(t, frame{dropped: true}, f)
	}

	_, err := readFrame(r)
	require.NoError(t, err)
	f, err := readFrame(r)
	require.NoError(t, err)
	require.JSONEq(t, `{"last":true}`, string(f.text))

	_, err = readFrame(r)
	require.ErrorIs(t, err, io.EOF)
}
