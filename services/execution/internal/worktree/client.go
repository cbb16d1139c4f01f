package worktree

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
)

// Folder tells the worker what it works on.
type Folder struct {
	// Path is the workspace. Top is where its paths are counted from: Path, or the work
	// tree that a named folder is a part of.
	Path, Top string
	// Shadow is a folder for the worker alone.
	Shadow string
	// Named is set for a folder that a person owns. Only its files are saved or restored.
	Named bool
	// Began is the commit of a checkout, or of a named folder's first state. Branch is
	// the origin's branch that a checkout is of, if that is known.
	Began, Branch string
	// Hidden are absolute paths in the workspace that are never read or written.
	Hidden []string
	// Limit is how many bytes of new files one checkpoint may have, and of new commits.
	Limit int64
}

// Beginning is a folder before anyone has worked in it.
type Beginning struct {
	// Top and Began are for every later Folder.
	Top, Began string
	// First is the commit of its state. Only the shadow has that.
	First string
}

// SaveRequest asks for a checkpoint.
type SaveRequest struct {
	// Since is the state to compare with. Without a Commit, it is an empty one.
	Since contracts.Checkpoint
	// Header is that of the new checkpoint, but for its Commit.
	Header checkpoint.Header
	// Always makes a checkpoint even if nothing has changed.
	Always bool
}

// Saved answers a SaveRequest. Its Commit is empty if nothing has changed.
type Saved struct {
	Header                checkpoint.Header
	Base                  string
	Files, Added, Removed int
	// Omitted names what git would keep, and could not be saved.
	Omitted string
}

// RestoreRequest gives a folder the content of a checkpoint.
type RestoreRequest struct {
	Target contracts.Checkpoint
	Mode   RestoreMode
	// Began is set for a rewind that can be undone only to how the folder was then. It
	// spares what has changed since, as while the node was down after a first attempt.
	Began time.Time
}

// RestoreMode says what a restore may replace.
type RestoreMode int

const (
	// Rewind replaces only what the last Save has saved, and has not changed since.
	Rewind RestoreMode = iota
	// Fresh is for a new folder, in which nothing is worth keeping.
	Fresh
	// BeforeSetup is Fresh for the files outside nested repositories, and leaves git as
	// it is. A setup command can then read them, and still finds the commit that it expects.
	BeforeSetup
)

// ErrNotLoaded says that the shadow lacks a checkpoint. [Client.Load] mends that.
var ErrNotLoaded = errors.New("the node does not have the checkpoint")

// Client is the node's end of one worker. Its methods must not be called concurrently.
type Client struct{ rpc *rpc.Client }

// Connect talks to a worker over its stdin and stdout.
func Connect(stdin io.WriteCloser, stdout io.Reader) *Client {
	return &Client{rpc.NewClient(pipes{stdout, stdin})}
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// Close asks the worker to exit.
func (c *Client) Close() error { return c.rpc.Close() }

func call[Reply any](ctx context.Context, c *Client, method string, request any) (Reply, error) {
	var reply, none Reply
	done := make(chan error, 1)
	go func() { done <- c.rpc.Call("Worker."+method, request, &reply) }()
	select {
	case err := <-done:
		if err != nil && err.Error() == ErrNotLoaded.Error() {
			return none, ErrNotLoaded
		}
		return reply, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Open begins each task. A worker that has had the same Folder before is quicker.
func (c *Client) Open(ctx context.Context, f Folder) error {
	_, err := call[bool](ctx, c, "Open", f)
	return err
}

// Begin writes the files of a new clone, or notes what a named folder has.
func (c *Client) Begin(ctx context.Context) (Beginning, error) {
	return call[Beginning](ctx, c, "Begin", true)
}

// Save makes a checkpoint, whose pack [Client.Pack] then reads.
func (c *Client) Save(ctx context.Context, r SaveRequest) (Saved, error) {
	return call[Saved](ctx, c, "Save", r)
}

// Restore returns the names of what it could not make as the checkpoint has it.
func (c *Client) Restore(ctx context.Context, r RestoreRequest) (inexact string, err error) {
	return call[string](ctx, c, "Restore", r)
}

// partSize is how much of a pack one call carries.
const partSize = 1 << 20

// Pack reads the pack of the last Save.
func (c *Client) Pack(ctx context.Context) io.Reader { return &packReader{ctx: ctx, client: c} }

type packReader struct {
	ctx    context.Context
	client *Client
	part   []byte
}

func (r *packReader) Read(into []byte) (n int, err error) {
	if len(r.part) == 0 {
		r.part, err = call[[]byte](r.ctx, r.client, "Read", true)
	}
	if len(r.part) == 0 && err == nil {
		return 0, io.EOF
	}
	n = copy(into, r.part)
	r.part = r.part[n:]
	return n, err
}

// Load gives the shadow the objects of a pack.
func (c *Client) Load(ctx context.Context, pack io.Reader) error {
	for {
		part, err := io.ReadAll(io.LimitReader(pack, partSize))
		if err != nil {
			return err
		}
		// An empty part ends the pack.
		if _, err := call[bool](ctx, c, "Load", part); err != nil || len(part) == 0 {
			return err
		}
	}
}
