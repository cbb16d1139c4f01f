//go:build linux

// Package daemon runs the servers and services of a real cluster as processes.
package daemon

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Process is a server or a service. It keeps its folder and its log from one start
// to the next, and signals only what it started. Faults overlap, so each method
// takes the process in any state.
type Process struct {
	T         *testing.T
	Name, Dir string
	Args, Env []string
	// Script is set for one with children. They freeze with it, and die with it, as
	// they have a PID namespace. That takes root.
	Script bool
	// MayEnd, if set, says whether the process has a reason to end by itself now.
	MayEnd func() bool

	mu sync.Mutex
	// life is nil while the process is down.
	life *life
}

type life struct {
	cmd *exec.Cmd
	// logFrom is where its part of the log begins.
	logFrom int64
	kill    context.CancelFunc
	exited  chan struct{}
	// dismissed is set once it has been asked to end.
	dismissed atomic.Bool
}

// LogFile has what the process printed, in all its lives.
func (p *Process) LogFile() string { return filepath.Join(p.Dir, p.Name+".log") }

// Start fails the test if the process later ends unasked.
func (p *Process) Start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.start()
}

func (p *Process) start() {
	if p.life != nil {
		return
	}
	log, err := os.OpenFile(p.LogFile(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if !assert.NoError(p.T, err) {
		return
	}
	defer log.Close()
	info, _ := log.Stat() // It has just been opened.
	ctx, kill := context.WithCancel(context.Background())
	l := &life{cmd: exec.CommandContext(ctx, p.Args[0], p.Args[1:]...), logFrom: info.Size(), kill: kill, exited: make(chan struct{})}
	l.cmd.Dir, l.cmd.Env, l.cmd.Stdout, l.cmd.Stderr = p.Dir, p.Env, log, log
	l.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if p.Script {
		l.cmd.SysProcAttr.Cloneflags, l.cmd.SysProcAttr.Setpgid = syscall.CLONE_NEWPID, true
	}
	if !assert.NoError(p.T, l.cmd.Start()) {
		return
	}
	p.life = l
	go func() {
		defer close(l.exited)
		if err := l.cmd.Wait(); ctx.Err() == nil && !l.dismissed.Load() && (p.MayEnd == nil || !p.MayEnd()) {
			p.T.Errorf("%s ended by itself (%v): see %s", p.Name, err, p.LogFile())
		}
	}()
}

// Kill returns once the process is gone.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kill()
}

func (p *Process) kill() {
	if p.life != nil {
		p.life.kill()
		<-p.life.exited
		p.life = nil
	}
}

// Revive starts a process again that has ended by itself, and reports whether it did.
func (p *Process) Revive() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life == nil || !p.life.over() {
		return false
	}
	p.kill()
	p.start()
	return true
}

func (l *life) over() bool {
	select {
	case <-l.exited:
		return true
	default:
		return false
	}
}

// Restart kills and starts a process, unless it is down.
func (p *Process) Restart() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life != nil {
		p.kill()
		p.start()
	}
}

// Terminate sends SIGTERM, and SIGKILL after the grace, as a supervisor does. It
// reports whether the process ended well.
func (p *Process) Terminate(grace time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.life
	if l == nil {
		return false
	}
	l.dismissed.Store(true)
	_ = l.cmd.Process.Signal(syscall.SIGTERM) // If it has ended, Start has said so.
	defer time.AfterFunc(grace, l.kill).Stop()
	<-l.exited
	p.life = nil
	return l.cmd.ProcessState.Success()
}

// Freeze suspends the process.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw lets it go on.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.life == nil || p.life.over():
	case p.Script:
		_ = syscall.Kill(-p.life.cmd.Process.Pid, signal) // If it has ended, Start has said so.
	default:
		_ = p.life.cmd.Process.Signal(signal) // The same.
	}
}

// Said returns the pattern's group from the log of the living process, or "".
func (p *Process) Said(pattern *regexp.Regexp) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life == nil || p.life.over() {
		return ""
	}
	log, err := os.Open(p.LogFile())
	if err != nil {
		return ""
	}
	defer log.Close()
	opening := make([]byte, 256<<10)
	n, _ := log.ReadAt(opening, p.life.logFrom) // Most logs end sooner.
	if match := pattern.FindSubmatch(opening[:n]); match != nil {
		return string(match[1])
	}
	return ""
}

// Scratch is a folder in memory if there is room, and otherwise the usual one. No
// test loses the page cache, and each sync on a disk that others are writing
// to can take seconds.
func Scratch() string {
	const memory, needed = "/dev/shm", 2 << 30
	var fs syscall.Statfs_t
	if syscall.Statfs(memory, &fs) == nil && float64(fs.Bavail)*float64(fs.Bsize) > needed {
		return memory
	}
	return ""
}
