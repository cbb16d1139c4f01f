package upgrade

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/fixture"
)

// anyRoot stands for a test's own folder in a fixture. Journals have the length of each
// string, so every such folder has a path as long as this.
var anyRoot = "/" + strings.Repeat("r", 199)

func newRoot(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.Less(t, len(dir)+1, len(anyRoot), "TMPDIR is too long")
	root := dir + anyRoot[:len(anyRoot)-len(dir)]
	require.NoError(t, os.Mkdir(root, 0o700))
	return root
}

// relocate replaces pairs of paths in entries.
func relocate(entries []fixture.Entry, oldnew ...string) (moved []fixture.Entry) {
	paths := strings.NewReplacer(oldnew...)
	for _, e := range entries {
		moved = append(moved, fixture.Entry{Name: paths.Replace(e.Name), Bytes: paths.Replace(e.Bytes)})
	}
	return moved
}

// account is the address in a reflog, which has the host's name.
var account = regexp.MustCompile(`<[^<>]*>`)

// dumpDisk returns all that is under dir but git's sample hooks, as the disk of that name.
func dumpDisk(t *testing.T, disk, dir string) (entries []fixture.Entry) {
	t.Helper()
	tree := os.DirFS(dir)
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." || filepath.Ext(name) == ".sample" {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		var content []byte
		kind := "folder"
		if !entry.IsDir() {
			content, err = fs.ReadFile(tree, name)
			kind = "file"
			if strings.Contains(name, "/logs/") {
				content = account.ReplaceAll(content, []byte("<ann@example.com>"))
			}
			if info.Mode()&0o100 != 0 {
				kind = "program"
			}
		}
		entries = append(entries, fixture.Entry{Name: disk + " " + kind + " " + name, Bytes: string(content)})
		return err
	}))
	return entries
}

func restoreDisk(t *testing.T, disk, dir string, entries []fixture.Entry) {
	t.Helper()
	for _, e := range entries {
		rest, ok := strings.CutPrefix(e.Name, disk+" ")
		if !ok {
			continue
		}
		kind, name, _ := strings.Cut(rest, " ")
		if path := filepath.Join(dir, name); kind == "folder" {
			require.NoError(t, os.MkdirAll(path, 0o700))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(e.Bytes), map[string]fs.FileMode{"file": 0o600, "program": 0o700}[kind]))
		}
	}
}
