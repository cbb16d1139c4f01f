package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSizesHaveUnits(t *testing.T) {
	load := func(typed string) (Config, error) {
		file := filepath.Join(t.TempDir(), "belay.yaml")
		require.NoError(t, os.WriteFile(file, []byte("nats: {max_store: "+typed+"}"), 0o600))
		return Load(file)
	}
	for typed, want := range map[string]Size{"0": 0, "1KiB": 1 << 10, "10GB": 10 << 30, "1.5 mib": 3 << 19, "2TB": 2 << 40} {
		cfg, err := load(typed)
		require.NoError(t, err)
		require.Equal(t, want, cfg.NATS.MaxStore)
	}
	for _, typed := range []string{"10", "-1GB", "GB", "1G", "99999999TB", "[1GB]"} {
		_, err := load(typed)
		require.ErrorContains(t, err, "a size with a unit", typed)
	}
}
