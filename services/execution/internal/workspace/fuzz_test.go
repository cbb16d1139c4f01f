package workspace

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// An agent can write the files that point to a repository. They lead to one, or to none.
func FuzzPointers(f *testing.F) {
	f.Add("gitdir: main/linked\r\n", "..\n")
	f.Add("gitdir: .git", "")
	f.Add("gitdir: main", "\x00")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, dotGit, commondir string) {
		write(t, dir, files{".git": dotGit, "main/HEAD": "x", "main/objects/x": "", "main/linked/HEAD": "x", "main/linked/commondir": commondir})
		if repo, ok := readRepository(filepath.Join(dir, ".git")); ok {
			require.FileExists(t, filepath.Join(repo.own, "HEAD"))
			require.DirExists(t, filepath.Join(repo.common, "objects"))
		}
	})
}
