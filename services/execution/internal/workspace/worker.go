package workspace

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/belay-run/belay/services/execution/internal/worktree"
)

// Launcher starts this program as a worker of package worktree, where an agent's code
// may run, in the folder dir and with shadow in sight. Stop ends all its processes.
type Launcher func(ctx context.Context, dir, shadow string) (stdin io.WriteCloser, stdout io.Reader, stop func() error, err error)

// worker is one that is running.
type worker struct {
	*worktree.Client
	stop func() error
	// sees are the folder and the shadow that it was started with.
	sees []os.FileInfo
}

func startWorker(ctx context.Context, launch Launcher, dir, shadow string) (*worker, error) {
	sees := identify(dir, shadow)
	stdin, stdout, stop, err := launch(ctx, dir, shadow)
	if err != nil {
		return nil, fmt.Errorf("starting git: %w", err)
	}
	return &worker{worktree.Connect(stdin, stdout), stop, sees}, nil
}

func identify(paths ...string) (infos []os.FileInfo) {
	for _, path := range paths {
		info, _ := os.Stat(path) // Nothing is the same file as nil.
		infos = append(infos, info)
	}
	return infos
}

// stillSees is false if either has been made anew, as the worker's mounts then lead to the old one.
func (w *worker) stillSees(dir, shadow string) bool {
	return slices.EqualFunc(w.sees, identify(dir, shadow), os.SameFile)
}

// end may be called on nil.
func (w *worker) end() error {
	if w == nil {
		return nil
	}
	_ = w.Close() // It is killed all the same.
	return w.stop()
}
