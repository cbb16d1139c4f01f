package git

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// EmptyTree is the id of the tree without files, which every repository knows.
const EmptyTree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

var idForm = regexp.MustCompile(`^[0-9a-f]{40}$`)

// IsID reports whether s is the whole id of an object, and so is safe as an
// argument and as a file's name.
func IsID(s string) bool { return idForm.MatchString(s) }

const bareConfig = `[core]
	repositoryformatversion = 0
	bare = true
	safecrlf = false
	quotepath = false
`

// Bare returns a Runner for the bare repository at the absolute path dir, which it
// makes if need be. It undoes any settings that were made there. It starts no process.
func Bare(dir string) (Runner, error) {
	for _, sub := range []string{"objects/info", "objects/pack", "refs", "info"} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return Runner{}, err
		}
	}
	// A commondir would have git read the settings of another folder.
	for _, name := range []string{"commondir", "info/attributes", "info/grafts"} {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return Runner{}, err
		}
	}
	head := filepath.Join(dir, "HEAD")
	if info, err := os.Stat(head); err != nil || info.Size() == 0 {
		if err := Rewrite(head, "ref: refs/heads/main\n"); err != nil {
			return Runner{}, err
		}
	}
	return Runner{Dir: dir, Env: []string{"GIT_DIR=" + dir}}, Rewrite(filepath.Join(dir, "config"), bareConfig)
}

// Rewrite replaces one of a repository's small files, and follows no link that
// was put in its place.
func Rewrite(path, content string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}
