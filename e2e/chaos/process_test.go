//go:build linux

package chaos

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// process is a server or a service. It keeps its folder and its log from one start
// to the next, and signals only what it started. Faults overlap, so each method
// takes the process in any state.
type process struct {
	t         *testing.T
	name, dir string
	args, env []string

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
}

func (p *process) logFile() string { return filepath.Join(p.dir, p.name+".log") }

func (p *process) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life != nil {
		return
	}
	log, err := os.OpenFile(p.logFile(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if !assert.NoError(p.t, err) {
		return
	}
	defer log.Close()
	info, _ := log.Stat() // It has just been opened.
	ctx, kill := context.WithCancel(context.Background())
	l := &life{cmd: exec.CommandContext(ctx, p.args[0], p.args[1:]...), logFrom: info.Size(), kill: kill, exited: make(chan struct{})}
	l.cmd.Dir, l.cmd.Env, l.cmd.Stdout, l.cmd.Stderr = p.dir, p.env, log, log
	l.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if !assert.NoError(p.t, l.cmd.Start()) {
		return
	}
	p.life = l
	go func() {
		defer close(l.exited)
		if err := l.cmd.Wait(); ctx.Err() == nil {
			p.t.Errorf("%s ended by itself (%v): see %s", p.name, err, p.logFile())
		}
	}()
}

func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life != nil {
		p.life.kill()
		<-p.life.exited
		p.life = nil
	}
}

func (p *process) freeze() { p.signal(syscall.SIGSTOP) }
func (p *process) thaw()   { p.signal(syscall.SIGCONT) }

func (p *process) signal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life != nil {
		_ = p.life.cmd.Process.Signal(signal) // If it has ended, start has said so.
	}
}

// said returns the pattern's group from the log of the living process, or "".
func (p *process) said(pattern *regexp.Regexp) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life == nil {
		return ""
	}
	select {
	case <-p.life.exited:
		return ""
	default:
	}
	log, err := os.Open(p.logFile())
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
