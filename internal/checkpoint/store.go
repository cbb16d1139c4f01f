package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Source opens a stored checkpoint.
type Source func(ctx context.Context, commit string) (io.ReadCloser, error)

// Store keeps the checkpoints of one family of threads.
type Store interface {
	Open(ctx context.Context, commit string) (io.ReadCloser, error)
	Has(ctx context.Context, commit string) (bool, error)
	// Put stores all of it, or nothing.
	Put(ctx context.Context, commit string, content io.Reader) error
}

// Folder is a Store in a local folder, which the first Put makes.
type Folder string

// Open implements Store.
func (f Folder) Open(_ context.Context, commit string) (io.ReadCloser, error) {
	if err := checkID(commit); err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(string(f), commit))
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Has implements Store.
func (f Folder) Has(_ context.Context, commit string) (bool, error) {
	if err := checkID(commit); err != nil {
		return false, err
	}
	_, err := os.Stat(filepath.Join(string(f), commit))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Put implements Store.
func (f Folder) Put(_ context.Context, commit string, content io.Reader) error {
	if err := checkID(commit); err != nil {
		return err
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(f), "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(string(f), commit))
}
