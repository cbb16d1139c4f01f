package work

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMachineZone(t *testing.T) {
	etc := t.TempDir()
	for tz, want := range map[string]string{
		"Europe/Paris": "Europe/Paris", ":/usr/share/zoneinfo/posix/Asia/Tokyo": "Asia/Tokyo", "Local": "", "CET-1CEST,M3.5.0,M10.5.0/3": "",
	} {
		t.Setenv("TZ", tz)
		assert.Equal(t, want, machineZone(etc), tz)
	}
	require.NoError(t, os.Unsetenv("TZ"))
	assert.Empty(t, machineZone(etc))
	require.NoError(t, os.WriteFile(filepath.Join(etc, "timezone"), []byte("America/Lima\n"), 0o600))
	assert.Equal(t, "America/Lima", machineZone(etc))
	require.NoError(t, os.Symlink("../usr/share/zoneinfo/Africa/Cairo", filepath.Join(etc, "localtime")))
	assert.Equal(t, "Africa/Cairo", machineZone(etc))
}
