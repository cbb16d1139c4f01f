package simulation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution"
)

// machine is the computer under one life of a node. It keeps the shim's promises,
// as late as the shim may.
type machine struct {
	*process
	self     *incarnation
	backends map[string]execution.ToolBackend
	// shadows has the notes of each checkpoint that git has here, by its folder and commit.
	shadows map[string]string
}

func newMachine(p *process, self *incarnation) *machine {
	return &machine{process: p, self: self, backends: map[string]execution.ToolBackend{}, shadows: map[string]string{}}
}

// choose puts every environment on the machine itself.
func (m *machine) choose(wire.Seat, *wire.Launch) execution.Host { return newEnclosure(m) }

func (*machine) Explain(string) contracts.SandboxBlocked { return contracts.SandboxBlocked{} }
func (*machine) Denied() []string                        { return nil }

func (*machine) RefreshGit(context.Context) error { return nil }

func (*machine) Dial(context.Context, int) (net.Conn, error) { return nil, errors.ErrUnsupported }

func (m *machine) Open(_ context.Context, _ []contracts.Tool, backend execution.ToolBackend) (execution.Options, error) {
	secret := m.unique("secret")
	m.backends[secret] = backend
	return execution.Options{ToolServer: &execution.ToolServer{Name: "belay", Secret: secret}}, nil
}

func (e *enclosure) Start(ctx context.Context, spec execution.Spec) (execution.Tree, error) {
	m := e.machine
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if m.self.dead || m.storm.Err() == nil && m.chance(0.01) {
		return nil, fs.ErrPermission
	}
	if filepath.Ext(spec.Record) == ".git" {
		return m.startGit(spec)
	}
	t := &tree{
		machine: m, owner: m.self, gate: e.gate, dir: spec.Dir, model: "usual", record: filepath.Base(spec.Record), grace: spec.KillGrace,
		stdin: newPipe(), stdout: newPipe(), exited: make(chan struct{}),
	}
	seat, epoch, _ := strings.Cut(t.record, ".")
	t.seat, t.thread = seat, strings.Split(seat, "-")[0]
	t.epoch, _ = strconv.ParseUint(epoch, 10, 64)
	t.alive, t.die = context.WithCancel(m.life)
	t.deadline = time.AfterFunc(time.Until(spec.Until), func() { t.signal(0) })
	m.started(t)
	m.running.Go(newAgent(t).listen)
	return t, nil
}

func (m *machine) Prove(ctx context.Context, record string) error {
	if filepath.Ext(record) == ".git" {
		return nil
	}
	i := slices.IndexFunc(m.trees, func(t *tree) bool { return t.process == m.process && t.record == filepath.Base(record) })
	if i < 0 {
		return fs.ErrNotExist
	}
	return m.trees[i].await(ctx)
}

// tree is an agent and what it has started.
type tree struct {
	*machine
	owner                *incarnation
	record, seat, thread string
	epoch                uint64
	// dir is its workspace.
	dir  string
	gate execution.Gate
	// asking counts the agent's requests that have no answer yet, and connecting its connections.
	asking, connecting int
	// model is the one in use, and said are the words of the turns that the agent began by itself.
	model string
	said  []string

	stdin, stdout *pipe
	grace         time.Duration
	deadline      *time.Timer
	// exited is closed when the agent has gone, and alive ends when all its processes have.
	exited chan struct{}
	alive  context.Context
	die    context.CancelFunc
}

func (t *tree) Pipes() (io.WriteCloser, io.ReadCloser) { return t.stdin, t.stdout }
func (t *tree) Exited() <-chan struct{}                { return t.exited }
func (*tree) ExitReason() string                       { return "exit status 1" }
func (*tree) Ended() []string                          { return nil }
func (*tree) Stderr() string                           { return "" }

func (t *tree) Extend(until time.Time) {
	if !t.owner.dead {
		t.deadline.Reset(time.Until(until))
	}
}

func (t *tree) Kill(ctx context.Context) error {
	t.signal(pick(t.world, 0, t.upTo(t.grace), t.grace))
	return t.await(ctx)
}

// signal ends the tree after a grace. Now and then, a process is stuck in the kernel.
func (t *tree) signal(grace time.Duration) {
	if grace += t.upTo(20 * time.Millisecond); t.storm.Err() == nil && t.chance(0.03) {
		grace += t.upTo(8 * time.Second)
	}
	time.AfterFunc(grace, func() {
		if t.alive.Err() == nil {
			t.note("tree %s is dead", t.record)
		}
		t.exit()
		t.die()
		t.deadline.Stop()
	})
}

func (t *tree) await(ctx context.Context) error {
	select {
	case <-t.alive.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *tree) exit() {
	if !t.stdout.closed {
		close(t.exited)
	}
	_, _ = t.stdin.Close(), t.stdout.Close()
}

// pipe never makes its writer wait, and can be read to its end once closed.
type pipe struct {
	data     bytes.Buffer
	readable chan struct{}
	closed   bool
}

func newPipe() *pipe { return &pipe{readable: make(chan struct{}, 1)} }

func (p *pipe) Read(into []byte) (int, error) {
	for p.data.Len() == 0 && !p.closed {
		<-p.readable
	}
	return p.data.Read(into)
}

func (p *pipe) Write(data []byte) (int, error) {
	if p.closed {
		return 0, io.ErrClosedPipe
	}
	select {
	case p.readable <- struct{}{}:
	default:
	}
	return p.data.Write(data)
}

func (p *pipe) Close() error {
	if !p.closed {
		p.closed = true
		close(p.readable)
	}
	return nil
}
