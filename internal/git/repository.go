package git

import (
	"crypto/sha1" //nolint:gosec // It is git's choice.
	"crypto/sha256"
	"errors"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var idForm = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// IsID reports whether s is the whole id of an object, and so is safe as an
// argument and as a file's name.
func IsID(s string) bool { return idForm.MatchString(s) }

// The ways in which a repository can name its objects.
const (
	SHA1   = "sha1"
	SHA256 = "sha256"
)

// FormatOf returns the format of the repository that an id is from.
func FormatOf(id string) string {
	if len(id) == 2*sha256.Size {
		return SHA256
	}
	return SHA1
}

// NewHash returns the hash function of a format.
func NewHash(format string) hash.Hash {
	if format == SHA256 {
		return sha256.New()
	}
	return sha1.New() //nolint:gosec // It is git's choice.
}

const (
	bareConfig   = "[core]\n\tbare = true\n\tsafecrlf = false\n\tquotepath = false\n"
	sha256Config = "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
)

// Bare is [BareAs] in the format that the repository has, or else in SHA1.
func Bare(dir string) (Runner, error) {
	config, _ := os.ReadFile(filepath.Join(dir, "config")) // A new one has none.
	if strings.Contains(string(config), "objectformat = sha256") {
		return BareAs(dir, SHA256)
	}
	return BareAs(dir, SHA1)
}

// BareAs returns a Runner for the bare repository at the absolute path dir, which it
// makes if need be. It undoes any settings that were made there. It starts no process.
func BareAs(dir, format string) (Runner, error) {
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
	config := bareConfig + "\trepositoryformatversion = 0\n"
	if format == SHA256 {
		config = bareConfig + sha256Config
	}
	return Runner{Dir: dir, Env: []string{"GIT_DIR=" + dir}}, Rewrite(filepath.Join(dir, "config"), config)
}

// Rewrite replaces one of a repository's small files, and follows no link that
// was put in its place.
func Rewrite(path, content string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(path, []byte(content), 0o600)
}
