package agents

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// writeFile puts a file in the node's folder, and returns its absolute path. It
// renames, because an agent that is starting meanwhile would take a half-written
// file for the whole.
func (d *draft) writeFile(name, content string) (string, error) {
	dir, err := filepath.Abs(d.dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	f, err := os.CreateTemp(dir, "."+name+"-*")
	if err != nil {
		return "", err
	}
	defer os.Remove(f.Name())
	// The agent may be another user. The folder says who can come this far.
	_, err = f.WriteString(content)
	if err := errors.Join(err, f.Chmod(0o644), f.Close()); err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, os.Rename(f.Name(), path)
}

// nameByContent names a file that differs between launches, so that none replaces another's.
func nameByContent(stem, extension, content string) string {
	return fmt.Sprintf("%s-%.6x%s", stem, sha256.Sum256([]byte(content)), extension)
}
