package gitdir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPinLinksEveryObjectOrSaysSo(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	linked := map[string]bool{
		"ab/" + strings.Repeat("c", 38): true, "ab/" + strings.Repeat("c", 62): true,
		"pack/pack-1.pack": true, "pack/pack-1.idx": true, "pack/pack-1.promisor": true,
		"pack/.tmp-1.pack": false, "ab/tmp_obj_1": false, "info/alternates": false,
	}
	for name := range linked {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(from, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(from, name), []byte("x"), 0o600))
	}
	require.NoError(t, Pin(t.Context(), from, to))
	require.NoError(t, Pin(t.Context(), from, to), "it may be repeated")
	for name, want := range linked {
		assert.Equal(t, want, ReadSmall(filepath.Join(to, name)) == "x", name)
	}

	blocked := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(blocked, "pack"), nil, 0o600))
	assert.Error(t, Pin(t.Context(), from, blocked))
}
