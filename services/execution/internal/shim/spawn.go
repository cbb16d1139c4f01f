package shim

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/belay-run/belay/internal/awake"
)

const (
	readyTimeout  = 30 * time.Second
	nudgeInterval = 100 * time.Millisecond
)

// shimEnv is the shim's whole environment. GORACE spares a build with the race
// detector its second of sleep at exit, for which every Kill would wait.
var shimEnv = []string{"GOMAXPROCS=1", "GOGC=25", "GORACE=atexit_sleep_ms=0"}

// inherited holds the files that a shim is started with.
type inherited struct{ record, stdin, stdout, stderr *os.File }

// A child is a shim as the node sees it.
type child struct {
	cmd              *exec.Cmd
	control, reports *os.File
	encoder          *gob.Encoder
	decoder          *gob.Decoder
}

// spawn returns a shim that has set up its isolation and waits for a program.
func spawn(isolation Isolation, files inherited) (*child, error) {
	if err := isolation.validate(); err != nil {
		return nil, err
	}
	if Invoked() {
		// Each copy would otherwise start another, without end.
		return nil, errors.New("this process was started as a shim: call shim.Main first thing in main")
	}
	self, err := Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program's own binary: %w", err)
	}
	control, err := newPipe()
	if err != nil {
		return nil, err
	}
	reports, err := newPipe()
	if err != nil {
		closeAll(control.r, control.w)
		return nil, err
	}
	c := &child{
		cmd: &exec.Cmd{
			Path:        self,
			Args:        []string{processName, string(isolation)},
			Env:         shimEnv,
			Stderr:      files.stderr,
			ExtraFiles:  []*os.File{control.r, reports.w, files.record, files.stdin, files.stdout},
			SysProcAttr: shimAttr(isolation),
		},
		control: control.w, encoder: gob.NewEncoder(control.w),
		reports: reports.r, decoder: gob.NewDecoder(reports.r),
	}
	err = c.cmd.Start()
	closeAll(control.r, reports.w)
	if err != nil {
		closeAll(control.w, reports.r)
		return nil, isolation.unavailable(err)
	}
	if err := c.ready(); err != nil {
		c.discard()
		return nil, isolation.unavailable(err)
	}
	return c, nil
}

func (c *child) ready() error {
	defer awake.AfterFunc(readyTimeout, func() { _ = c.reports.Close() })()
	r, err := c.next()
	if err != nil {
		return fmt.Errorf("the shim did not answer: %w", err)
	}
	if r.Failure != nil {
		return r.Failure
	}
	return nil
}

func (c *child) next() (report, error) {
	var r report
	err := c.decoder.Decode(&r)
	return r, err
}

// nudgeUntil waits for done, and keeps the shim going meanwhile: SIGSTOP cannot
// be caught, and outside a namespace the tree is able to send it.
func (c *child) nudgeUntil(done <-chan struct{}) {
	tick := time.NewTicker(nudgeInterval)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return
		case <-tick.C:
			_ = c.cmd.Process.Signal(syscall.SIGCONT)
		}
	}
}

// discard ends a shim that has not been given a program.
func (c *child) discard() {
	_ = c.cmd.Process.Kill()
	c.wait()
}

// wait reaps the shim. It returns nil only if something else already has.
func (c *child) wait() *os.ProcessState {
	_ = c.cmd.Wait()
	closeAll(c.control, c.reports)
	return c.cmd.ProcessState
}

type pipe struct{ r, w *os.File }

func newPipe() (pipe, error) {
	r, w, err := os.Pipe()
	return pipe{r, w}, err
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
