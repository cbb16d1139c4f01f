package harness

import (
	"bytes"
	"context"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Service is one replica of a service. It keeps its data folder and its log from
// one process to the next, and only ever signals the process that it started.
type Service struct {
	// Name is dispatch, execution, approval or projection.
	Name string
	// Data is the folder given as --data.
	Data string

	tb      testing.TB
	config  string
	listen  string
	monitor string
	release string
	env     []string
	log     serviceLog
	// unprivileged is set if root is to start it as another user.
	unprivileged bool

	// cmd is nil while the service is down.
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a service that is down, and waits until it is ready.
func (s *Service) Start() {
	s.tb.Helper()
	s.awaitReady(s.launch())
}

func (s *Service) launch() (ready <-chan struct{}) {
	s.tb.Helper()
	require.Nil(s.tb, s.cmd, "%s is already running", s.Name)
	// The test's context ends before its clean-up, which shuts the service down in order.
	cmd := exec.CommandContext(context.Background(), programOf(s.tb, s.release, "belay-"+s.Name), "--config", s.config, "--data", s.Data)
	if s.monitor != "" {
		cmd.Args = append(cmd.Args, "--monitor", s.monitor)
	}
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = s.env, s.Data, &s.log, &s.log
	cmd.SysProcAttr = diesWithTest()
	if s.unprivileged {
		const id = 54321
		// A file with a second name belongs to a toolchain of the machine's.
		const script = `find "$2" \( -type d -o -links 1 \) -exec chown -h "$1:$1" {} +; chmod o+x "$3"`
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: id, Gid: id}
		Sh(s.tb, "/", script, strconv.Itoa(id), filepath.Dir(filepath.Dir(s.Data)), built)
	}
	cmd.WaitDelay = time.Second // A shim may outlive its node by a moment, and share its stderr.
	ready = s.log.expectReady()
	require.NoError(s.tb, cmd.Start())
	exited := make(chan struct{})
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		close(exited)
	}()
	return ready
}

func (s *Service) awaitReady(ready <-chan struct{}) {
	s.tb.Helper()
	select {
	case <-ready:
	case <-s.exited:
		s.tb.Fatalf("%s ended before it was ready: %s", s.Name, s.cmd.ProcessState)
	case <-time.After(Patience):
		s.tb.Fatalf("%s did not get ready", s.Name)
	}
}

// Stop sends SIGTERM, and expects the service to exit with status 0.
func (s *Service) Stop() {
	s.tb.Helper()
	s.Terminate()
	s.AwaitEnd()
}

// Terminate sends SIGTERM, and returns at once.
func (s *Service) Terminate() {
	s.signal(syscall.SIGTERM)
	s.signal(syscall.SIGCONT)
}

// AwaitEnd expects the service to exit with status 0.
func (s *Service) AwaitEnd() {
	s.tb.Helper()
	select {
	case <-s.exited:
		assert.True(s.tb, s.cmd.ProcessState.Success(), "%s ended with %s", s.Name, s.cmd.ProcessState)
		s.cmd = nil
	case <-time.After(Patience):
		s.tb.Errorf("%s did not end after SIGTERM", s.Name)
		s.signal(syscall.SIGQUIT) // Go logs its goroutines, and exits.
		<-s.exited
		s.cmd = nil
	}
}

// Kill sends SIGKILL, and waits until the process is gone.
func (s *Service) Kill() {
	s.signal(syscall.SIGKILL)
	<-s.exited
	s.cmd = nil
}

// Restart is Stop and then Start.
func (s *Service) Restart() {
	s.tb.Helper()
	s.Stop()
	s.Start()
}

// Upgrade starts a service that is down with this release's program, in place of that of [Options.Release].
func (s *Service) Upgrade() {
	s.tb.Helper()
	s.release = ""
	s.Start()
}

// Freeze sends SIGSTOP, and waits until that has taken effect.
func (s *Service) Freeze() {
	s.tb.Helper()
	s.signal(syscall.SIGSTOP)
	require.NoError(s.tb, awaitStopped(s.PID()))
}

// Thaw sends SIGCONT.
func (s *Service) Thaw() { s.signal(syscall.SIGCONT) }

// MonitorURL is where the service serves health and metrics, with Options.Monitor.
func (s *Service) MonitorURL() string { return "http://" + s.monitor }

// Running is true from a start until the test has seen the process end.
func (s *Service) Running() bool { return s.cmd != nil }

// PID is that of the running process.
func (s *Service) PID() int { return s.cmd.Process.Pid }

// Log returns all that the service's processes have printed.
func (s *Service) Log() string {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return s.log.text.String()
}

// signal fails only if the process has ended, which Stop reports.
func (s *Service) signal(signal syscall.Signal) { _ = s.cmd.Process.Signal(signal) }

type serviceLog struct {
	mu   sync.Mutex
	text bytes.Buffer
	// ready is closed when the text after from says so.
	ready chan struct{}
	from  int
}

func (l *serviceLog) expectReady() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ready, l.from = make(chan struct{}), l.text.Len()
	return l.ready
}

func (l *serviceLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.Write(p)
	if l.ready != nil && bytes.Contains(l.text.Bytes()[l.from:], []byte(`"msg":"ready"`)) {
		close(l.ready)
		l.ready = nil
	}
	return len(p), nil
}
