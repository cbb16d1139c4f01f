package shim

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// A process chooses its own name, and cannot hide its parent or its start with it.
func FuzzStat(f *testing.F) {
	for _, name := range []string{"sh", "a) Z 1 (b", "\n", ""} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		st, err := parseStat(fmt.Appendf(nil, "7 (%s) S 5 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 99 0 0\n", name))
		require.NoError(t, err)
		require.Equal(t, stat{name: strconv.Quote(name), state: "S", parent: 5, group: 7, threads: 3, start: 99}, st)
	})
}

// A program reaches the shim byte for byte, or not at all if the node died meanwhile.
func FuzzProtocol(f *testing.F) {
	f.Add("/bin/sh", "\xff\x00", uint(40))
	f.Fuzz(func(t *testing.T, path, arg string, cut uint) {
		sent := program{Spec: Spec{Path: path, Args: []string{path, arg}, Env: []string{arg}, Dir: arg}}
		var pipe bytes.Buffer
		require.NoError(t, gob.NewEncoder(&pipe).Encode(sent))
		var got program
		require.Error(t, gob.NewDecoder(bytes.NewReader(pipe.Bytes()[:cut%uint(pipe.Len())])).Decode(&got))
		require.NoError(t, gob.NewDecoder(&pipe).Decode(&got))
		require.Equal(t, sent, got)
	})
}
