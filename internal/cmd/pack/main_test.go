package main

import (
	"archive/zip"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// packed returns the path of an archive of one program, made at a time and with a mode.
func packed(t *testing.T, format string, made time.Time, mode fs.FileMode) string {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "release")
	program := filepath.Join(folder, "bin", "belay")
	require.NoError(t, os.MkdirAll(filepath.Dir(program), 0o700))
	require.NoError(t, os.WriteFile(program, []byte("program"), mode))
	require.NoError(t, os.Chtimes(program, made, made))
	require.NoError(t, pack(folder, folder+format))
	return folder + format
}

func TestTheSameFilesGiveTheSameArchive(t *testing.T) {
	for _, format := range []string{".tar.gz", ".zip"} {
		first, err := os.ReadFile(packed(t, format, time.Now(), 0o700))
		require.NoError(t, err)
		second, err := os.ReadFile(packed(t, format, time.Now().Add(-time.Hour), 0o750))
		require.NoError(t, err)
		require.Equal(t, first, second, format)
	}
}

func TestAZipUnpacksIntoOneFolder(t *testing.T) {
	archive, err := zip.OpenReader(packed(t, ".zip", time.Now(), 0o700))
	require.NoError(t, err)
	defer archive.Close()
	content, err := fs.ReadFile(archive, "release/bin/belay")
	require.NoError(t, err)
	require.Equal(t, "program", string(content))
}
