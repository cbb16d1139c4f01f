package puppet

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a wait lasts before it fails the test.
const Patience = 45 * time.Second

// Traits say what the agent claims and does in its handshake.
type Traits struct {
	// Resume offers session/resume. Load offers session/load, which replays [Replay].
	Resume, Load bool
	// Steering offers _session/steering.
	Steering bool
	// Images and EmbeddedContext are what a prompt may contain.
	Images, EmbeddedContext bool
	// Refuse answers each of these methods with an error.
	Refuse map[string]Error
}

// Replay is what the agent says again while it loads a session.
const Replay = "replayed from the old session"

// Puppet is an agent, and all the processes that Belay starts for it.
type Puppet struct {
	tb     testing.TB
	traits Traits
	dir    string

	// mu guards the processes and turns too.
	mu        sync.Mutex
	changed   chan struct{}
	processes []*Process
	turns     []*Turn
	taken     int
	lifelines []Lifeline
}

// New listens for the agent's processes until the test ends.
func New(tb testing.TB, traits Traits) *Puppet {
	tb.Helper()
	dir, err := os.MkdirTemp("", "puppet-") // The test's own folder is too long for a socket.
	require.NoError(tb, err)
	p := &Puppet{tb: tb, traits: traits, dir: dir, changed: make(chan struct{})}
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "unix", p.Socket())
	require.NoError(tb, err)
	tb.Cleanup(func() {
		_ = listener.Close()
		for _, process := range p.Processes() {
			_ = process.body.Close()
		}
		_ = os.RemoveAll(dir)
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.animate(conn)
		}
	}()
	return p
}

// Socket is the one argument of the program in cmd/puppet.
func (p *Puppet) Socket() string { return filepath.Join(p.dir, "socket") }

// Turn waits for the next prompt, to whichever process it goes.
func (p *Puppet) Turn() (turn *Turn) {
	p.tb.Helper()
	p.await("a prompt", func() bool {
		if p.taken < len(p.turns) {
			turn = p.turns[p.taken]
			p.taken++
		}
		return turn != nil
	})
	return turn
}

// Prompts returns the text of every prompt so far.
func (p *Puppet) Prompts() (texts []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, turn := range p.turns {
		texts = append(texts, turn.Text())
	}
	return texts
}

// Processes returns all that were started so far.
func (p *Puppet) Processes() []*Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.processes)
}

// Dump writes what each process has received.
func (p *Puppet) Dump(w io.Writer) {
	for _, process := range p.Processes() {
		fmt.Fprintf(w, "--- puppet %d received\n", process.number)
		for _, m := range process.Received() {
			fmt.Fprintf(w, "%s %s %.300s%.300s\n", m.ID, m.Method, m.Params, m.Result)
		}
	}
}

func (p *Puppet) newLifeline() Lifeline {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := Lifeline{filepath.Join(p.dir, fmt.Sprint("lifeline-", len(p.lifelines)))}
	p.lifelines = append(p.lifelines, l)
	return l
}

func (p *Puppet) anyAlive() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.lifelines, Lifeline.Alive)
}

// change calls do with the lock held, and wakes those who wait.
func (p *Puppet) change(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
	close(p.changed)
	p.changed = make(chan struct{})
}

// await calls happened, with the lock held, after each change.
func (p *Puppet) await(what string, happened func() bool) {
	p.tb.Helper()
	timeout := time.After(Patience)
	for {
		p.mu.Lock()
		done, changed := happened(), p.changed
		p.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			p.tb.Fatalf("the puppet waited in vain for %s", what)
		}
	}
}
