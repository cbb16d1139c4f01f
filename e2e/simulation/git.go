package simulation

import (
	"context"
	"crypto/sha1" //nolint:gosec // It is git's.
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/rpc"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/services/execution"
)

// notes is the one file that a simulated agent writes. It has a line for each prompt.
const notes = "notes"

func notesIn(dir string) string {
	text, _ := os.ReadFile(filepath.Join(dir, notes)) // A folder begins without it.
	return string(text)
}

// gitWorker stands for the process that runs git in a folder. Its checkpoints have the real
// header and checksum, so the node and dispatch store, chain, copy and read them back as ever.
// In place of git's objects, they have the notes.
type gitWorker struct {
	machine       *machine
	stdin, stdout *pipe

	folder             Folder
	outgoing, incoming []byte
}

// These have the fields of package worktree's that matter here. Package rpc needs them exported.
type (
	// Folder is what the worker works on.
	Folder struct{ Path, Shadow string }
	// SaveRequest asks for a checkpoint.
	SaveRequest struct {
		Since  contracts.Checkpoint
		Header checkpoint.Header
		Always bool
	}
	// Saved has no commit if nothing has changed.
	Saved struct{ Header checkpoint.Header }
	// RestoreRequest gives the folder the content of a checkpoint.
	RestoreRequest struct{ Target contracts.Checkpoint }
)

var (
	errNotLoaded = errors.New("the node does not have the checkpoint")
	packed       = regexp.MustCompile(`<([0-9a-f]{40})\n([^>]*)>`)
)

func (m *machine) startGit(spec execution.Spec) (execution.Tree, error) {
	g, server := &gitWorker{machine: m, stdin: newPipe(), stdout: newPipe()}, rpc.NewServer()
	if err := errors.Join(server.RegisterName("Worker", g), os.WriteFile(spec.Record, nil, 0o600)); err != nil {
		return nil, err
	}
	m.running.Go(func() {
		server.ServeConn(struct {
			io.Reader
			io.WriteCloser
		}{g.stdin, g.stdout})
	})
	return g, nil
}

func (g *gitWorker) Pipes() (io.WriteCloser, io.ReadCloser) { return g.stdin, g.stdout }
func (*gitWorker) Extend(time.Time)                         {}
func (*gitWorker) Exited() <-chan struct{}                  { return nil }
func (*gitWorker) Ended() []string                          { return nil }
func (*gitWorker) ExitReason() string                       { return "" }
func (*gitWorker) Stderr() string                           { return "" }
func (*gitWorker) Kill(context.Context) error               { return nil }

func (g *gitWorker) Open(f Folder, _ *bool) error {
	g.folder = f
	return nil
}

// content returns the notes of a checkpoint that the folder's shadow has.
func (g *gitWorker) content(c contracts.Checkpoint) (string, error) {
	text, loaded := g.machine.shadows[g.folder.Shadow+c.Commit]
	if !loaded && c.Commit != "" {
		return "", errNotLoaded
	}
	return text, nil
}

func (g *gitWorker) Save(r SaveRequest, saved *Saved) error {
	m := g.machine
	rest(m.life, m.upTo(100*time.Millisecond))
	before, err := g.content(r.Since)
	text := notesIn(g.folder.Path)
	if err != nil || text == before && !r.Always {
		return err
	}
	saved.Header = r.Header
	saved.Header.Commit = fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, r.Header, text))) //nolint:gosec // It is git's.
	m.shadows[g.folder.Shadow+saved.Header.Commit], m.saves[saved.Header.Commit] = text, save{saved.Header, text}

	g.outgoing = fmt.Appendf(nil, "PACK\x00\x00\x00\x02\x00\x00\x00\x01<%s\n%s>", saved.Header.Commit, text)
	sum := sha1.Sum(g.outgoing) //nolint:gosec // It is git's.
	g.outgoing = append(g.outgoing, sum[:]...)
	return nil
}

func (g *gitWorker) Read(_ bool, part *[]byte) error {
	*part, g.outgoing = g.outgoing, nil
	return nil
}

func (g *gitWorker) Load(part []byte, _ *bool) error {
	g.incoming = append(g.incoming, part...)
	for _, found := range packed.FindAllStringSubmatch(string(g.incoming), -1) {
		g.machine.shadows[g.folder.Shadow+found[1]] = found[2]
	}
	return nil
}

func (g *gitWorker) Restore(r RestoreRequest, _ *string) error {
	text, err := g.content(r.Target)
	file := filepath.Join(g.folder.Path, notes)
	switch {
	case err != nil:
		return err
	case text != "":
		return os.WriteFile(file, []byte(text), 0o600)
	}
	if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
