// Package residue searches folders for what should have been erased.
package residue

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Of lists the files under dirs that contain text. It passes over those that go meanwhile.
func Of(tb testing.TB, text string, dirs ...string) (paths []string) {
	tb.Helper()
	for _, dir := range dirs {
		require.DirExists(tb, dir)
		require.NoError(tb, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			var content []byte
			if err == nil && entry.Type().IsRegular() {
				content, err = os.ReadFile(path) //nolint:gosec // The folders are the test's own.
			}
			if bytes.Contains(content, []byte(text)) {
				paths = append(paths, path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return paths
}
