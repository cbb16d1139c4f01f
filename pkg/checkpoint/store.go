// Package checkpoint writes and reads the saved states of a workspace's files.
//
// A checkpoint is a git commit whose parent is the checkpoint before, or the
// workspace's base, or none. It is stored as a git bundle that names the parent as
// its prerequisite, so a chain can be walked without git. The bundle's pack has both
// commits, both root trees, and both sides of every tree and file that differs.
// That is all that git reads to compare the ends of a span, so a reader needs
// neither the repository nor the checkpoints outside the span.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// Source opens the bundle of a checkpoint.
type Source func(ctx context.Context, commit string) (io.ReadCloser, error)

// Store keeps the checkpoints of one family of threads.
type Store interface {
	Open(ctx context.Context, commit string) (io.ReadCloser, error)
	Has(ctx context.Context, commit string) (bool, error)
	// Put stores all of the bundle, or nothing.
	Put(ctx context.Context, commit string, bundle io.Reader) error
}

// Copy gives to the whole chain that ends in c. It does not need the git program.
func Copy(ctx context.Context, from Source, to Store, c contracts.Checkpoint) error {
	var missing []string
	for commit := c.Commit; commit != "" && commit != c.Base; {
		if err := checkStep(commit, missing); err != nil {
			return err
		}
		has, err := to.Has(ctx, commit)
		if err != nil {
			return err
		}
		if has {
			break
		}
		missing = append(missing, commit)
		if commit, err = read(ctx, from, commit, func(io.Reader) error { return nil }); err != nil {
			return err
		}
	}
	// The oldest goes first, so that to never has a checkpoint without its parent.
	for _, commit := range slices.Backward(missing) {
		bundle, err := from(ctx, commit)
		if err == nil {
			err = errors.Join(to.Put(ctx, commit, bundle), bundle.Close())
		}
		if err != nil {
			return fmt.Errorf("copying checkpoint %s: %w", commit, err)
		}
	}
	return nil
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
func (f Folder) Put(_ context.Context, commit string, bundle io.Reader) error {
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
	_, err = io.Copy(file, bundle)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(string(f), commit))
}
