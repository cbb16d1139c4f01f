package chunks_test

import (
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/chunks"
)

func TestChunksAreJoinedAndTheEndIsAskedForOnce(t *testing.T) {
	left, ends := []string{"ab", "", "cdefg"}, 0
	r := chunks.Reader(func() ([]byte, error) {
		if len(left) == 0 {
			ends++
			return nil, io.EOF
		}
		chunk := left[0]
		left = left[1:]
		return []byte(chunk), nil
	})
	require.NoError(t, iotest.TestReader(r, []byte("abcdefg")))
	require.Equal(t, 1, ends)
}
