package service

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestOnlyRunAsOpensTheWayToTheDataFolder(t *testing.T) {
	private := filepath.Join(t.TempDir(), "private")
	require.NoError(t, os.Mkdir(private, 0o700))
	data, cfg := filepath.Join(private, "a", "b", "data"), config.Default()
	require.NoError(t, MakeWay(data, cfg))
	require.NoDirExists(t, filepath.Join(private, "a"))

	cfg.Execution.RunAs = "1001"
	require.NoError(t, MakeWay(data+"/", cfg))
	require.NoDirExists(t, data)
	for dir, mode := range map[string]fs.FileMode{".": 0o700, "a": 0o711, "a/b": 0o711} {
		info, err := os.Stat(filepath.Join(private, dir))
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode().Perm(), dir)
	}
}
