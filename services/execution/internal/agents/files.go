package agents

import (
	"errors"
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
	_, err = f.WriteString(content)
	if err := errors.Join(err, f.Close()); err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, os.Rename(f.Name(), path)
}
