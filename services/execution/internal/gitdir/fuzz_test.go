package gitdir

import (
	"os"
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
		for name, text := range map[string]string{".git": dotGit, "main/HEAD": "x", "main/objects/x": "", "main/linked/HEAD": "x", "main/linked/commondir": commondir} {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		if repo, ok := Read(filepath.Join(dir, ".git")); ok {
			require.FileExists(t, filepath.Join(repo.Own, "HEAD"))
			require.DirExists(t, filepath.Join(repo.Common, "objects"))
		}
	})
}
