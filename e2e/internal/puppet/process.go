package puppet

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/rpc"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/puppet/body"
)

// Process is one start of the agent.
type Process struct {
	Lifeline
	body.Surroundings
	// Alone is set if no earlier process or shell of the puppet lived when this one started.
	Alone bool

	puppet *Puppet
	number int
	body   *rpc.Client
	deaf   atomic.Bool
	lastID atomic.Int64

	// These are guarded by puppet.mu.
	received []Message
	turn     *Turn
}

// animate speaks for a process until its stdin ends.
func (p *Puppet) animate(conn net.Conn) {
	process := &Process{puppet: p, body: rpc.NewClient(conn), Alone: !p.anyAlive()}
	process.Lifeline = p.newLifeline()
	if process.body.Call("Body.Hello", process.path, &process.Surroundings) != nil {
		_ = conn.Close()
		return
	}
	p.change(func() {
		p.processes = append(p.processes, process)
		process.number = len(p.processes)
	})
	lines := bufio.NewReaderSize(stdin{process}, 32<<10)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var m Message
		if err := json.Unmarshal(line, &m); err != nil {
			m.Method = "not JSON: " + string(line)
		}
		p.change(func() { process.received = append(process.received, m) })
		process.react(m)
	}
}

type stdin struct{ process *Process }

func (s stdin) Read(buffer []byte) (int, error) {
	var data []byte
	err := s.process.body.Call("Body.Read", len(buffer), &data)
	if s.process.deaf.Load() {
		return 0, io.EOF
	}
	return copy(buffer, data), err
}

// Received returns the messages that the process has read, in order.
func (p *Process) Received() []Message {
	p.puppet.mu.Lock()
	defer p.puppet.mu.Unlock()
	return slices.Clone(p.received)
}

// Methods returns the methods of those messages, with "" for a response.
func (p *Process) Methods() (methods []string) {
	for _, m := range p.Received() {
		methods = append(methods, m.Method)
	}
	return methods
}

// Await waits for the first message with a method.
func (p *Process) Await(method string) Message {
	p.puppet.tb.Helper()
	return p.awaitMessage(method, 0, func(m Message) bool { return m.Method == method })
}

func (p *Process) awaitMessage(what string, skip int, matches func(Message) bool) (found Message) {
	p.puppet.tb.Helper()
	p.puppet.await(what, func() bool {
		left := skip
		for _, found = range p.received {
			if matches(found) {
				if left--; left < 0 {
					return true
				}
			}
		}
		return false
	})
	return found
}

// Write puts raw bytes on stdout, and returns once the pipe has taken them all. It
// fails if the process dies first. Any goroutine may call it.
func (p *Process) Write(data []byte) error {
	return p.body.Call("Body.Write", data, new(body.None))
}

// Shell starts a script as a child of the agent, in its folder. The lifeline
// covers the shell and everything that it starts.
func (p *Process) Shell(script string) Lifeline {
	p.puppet.tb.Helper()
	l := p.puppet.newLifeline()
	p.do("Shell", body.Command{Script: script, Lifeline: l.path})
	return l
}

// Crash writes to stderr and exits with status 3.
func (p *Process) Crash(stderr string) {
	_ = p.body.Call("Body.Crash", stderr, new(body.None)) // The dead do not answer.
}

// IgnoreTerm makes the process survive SIGTERM.
func (p *Process) IgnoreTerm() {
	p.puppet.tb.Helper()
	p.do("CatchTerm", body.None{})
}

// AwaitTerm waits until the process has ignored a SIGTERM.
func (p *Process) AwaitTerm() {
	p.puppet.tb.Helper()
	p.do("AwaitTerm", body.None{})
}

// CloseStdin makes writes to the agent fail.
func (p *Process) CloseStdin() {
	p.puppet.tb.Helper()
	p.do("CloseStdin", body.None{})
}

// StopReading lets the pipe to the agent fill up. The read that is under way
// still takes up to 32 KiB, which are thrown away.
func (p *Process) StopReading() { p.deaf.Store(true) }

func (p *Process) do(method string, argument any) {
	p.puppet.tb.Helper()
	select {
	case call := <-p.body.Go("Body."+method, argument, new(body.None), nil).Done:
		// What it writes can get it killed before it has said that it wrote.
		if method == "Write" && call.Error != nil && !errors.Is(call.Error, rpc.ErrShutdown) {
			return
		}
		require.NoError(p.puppet.tb, call.Error, "puppet %d: %s", p.number, method)
	case <-time.After(Patience):
		p.puppet.tb.Fatalf("puppet %d never finished %s", p.number, method)
	}
}
