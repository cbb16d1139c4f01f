package worktree

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"os"
	"reflect"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
)

// ProcessName is the worker's argv[0].
const ProcessName = "belay-git"

// Invoked reports whether this process was started as a worker. It must then call Main.
func Invoked() bool { return len(os.Args) == 1 && os.Args[0] == ProcessName }

// Main serves a Client until that closes, and returns the exit status.
func Main() int {
	server := rpc.NewServer()
	if err := server.Register(new(Worker)); err != nil {
		return 1
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	return 0
}

// Worker has the methods that a Client calls. It has no deadlines, as the node kills it.
type Worker struct {
	shadow *shadow
	// surveyed and outgoing are those of the last Save.
	surveyed *survey
	outgoing *os.File
	incoming *os.File
}

// Open serves [Client.Open].
func (w *Worker) Open(f Folder, _ *bool) (err error) {
	w.surveyed = nil
	if w.shadow != nil && reflect.DeepEqual(w.shadow.Folder, f) {
		return w.shadow.reopen()
	}
	w.shadow, err = openShadow(f)
	return err
}

// Begin serves [Client.Begin].
func (w *Worker) Begin(_ bool, b *Beginning) (err error) {
	ctx := context.Background()
	if w.shadow.Named {
		err = noteBaseline(ctx, w.shadow)
	} else {
		err = checkOut(ctx, w.shadow)
	}
	if err != nil {
		return err
	}
	s, err := takeSurvey(ctx, w.shadow, checkpoint.State{})
	if err != nil {
		return err
	}
	*b = Beginning{Top: w.shadow.Top, Began: w.shadow.Began}
	b.First, err = commitFirst(ctx, s)
	return err
}

// Save serves [Client.Save].
func (w *Worker) Save(r SaveRequest, saved *Saved) error {
	ctx := context.Background()
	_ = w.outgoing.Close() // There may be none.
	since, err := w.load(ctx, r.Since)
	if err != nil {
		return err
	}
	if w.surveyed, err = takeSurvey(ctx, w.shadow, since); err == nil {
		*saved, w.outgoing, err = save(ctx, w.surveyed, r)
	}
	if err != nil {
		w.shadow.mend()
	}
	return err
}

// Restore serves [Client.Restore].
func (w *Worker) Restore(r RestoreRequest, inexact *string) error {
	ctx := context.Background()
	target, err := w.load(ctx, r.Target)
	if err != nil {
		return err
	}
	do := func() (err error) {
		*inexact, err = restore(ctx, w.surveyed, target, r)
		return err
	}
	if r.Mode == Rewind {
		return w.surveyed.withLeftovers(ctx, do)
	}
	if w.surveyed, err = takeSurvey(ctx, w.shadow, target); err != nil {
		return err
	}
	return do()
}

func (w *Worker) load(ctx context.Context, c contracts.Checkpoint) (checkpoint.State, error) {
	if c.Commit == "" {
		return checkpoint.State{}, nil
	}
	state, err := checkpoint.Load(ctx, w.shadow.bare(), c)
	if _, failed := errors.AsType[*git.Error](err); failed || errors.Is(err, git.ErrNoObject) {
		w.shadow.mend()
		return state, ErrNotLoaded
	}
	return state, err
}

// Read serves [Client.Pack].
func (w *Worker) Read(_ bool, part *[]byte) (err error) {
	*part, err = io.ReadAll(io.LimitReader(w.outgoing, partSize))
	return err
}

// Load serves [Client.Load].
func (w *Worker) Load(part []byte, _ *bool) (err error) {
	if w.incoming == nil {
		if w.incoming, err = os.Create(w.shadow.temp("incoming")); err != nil {
			return err
		}
	}
	if len(part) > 0 {
		_, err = w.incoming.Write(part)
		return err
	}
	pack := w.incoming
	w.incoming = nil
	defer os.Remove(pack.Name())
	defer pack.Close()
	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return w.shadow.bare().Stream(context.Background(), io.Discard, pack, "index-pack", "--stdin")
}
