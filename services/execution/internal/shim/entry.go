package shim

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
)

// Invoked reports whether this process is a shim. A program that calls [Start]
// or [Choose] must begin its main, or TestMain, with:
//
//	if shim.Invoked() {
//		os.Exit(shim.Main())
//	}
func Invoked() bool { return len(os.Args) == 2 && os.Args[0] == processName }

// Main is the whole life of a shim. It returns the exit status.
func Main() int {
	// Capabilities and the signal mask belong to a thread, and the program gets
	// those of the thread that starts it.
	runtime.LockOSThread()
	// Signals are caught and dropped. Ignored ones would stay ignored in the
	// program, whereas exec resets caught ones to their defaults.
	signal.Notify(make(chan os.Signal, 1))
	// A blocking read would hold the only processor until the runtime noticed.
	_ = syscall.SetNonblock(controlFD, true)

	var (
		isolation = Isolation(os.Args[1])
		control   = gob.NewDecoder(inherit(controlFD))
		reports   = gob.NewEncoder(inherit(reportsFD))
		record    = inherit(recordFD)
		stdin     = inherit(stdinFD)
		stdout    = inherit(stdoutFD)
	)
	// With the node dead nobody reads the reports, and the work is the same.
	tell := func(r report) { _ = reports.Encode(r) }
	// A proof that cannot be written leaves the record unproven, which is safe.
	noteDead := func() { _ = note(record, facts{Dead: true}) }

	if err := cmp.Or(sealDescriptors(), isolate(isolation)); err != nil {
		tell(failed(err))
		return 1
	}
	tell(report{Ready: true})

	var p program
	if err := control.Decode(&p); err != nil {
		noteDead()
		return 1
	}
	pid, err := p.start(isolation, stdin, stdout)
	closeAll(stdin, stdout)
	if err != nil {
		noteDead()
		tell(failed(err))
		return 1
	}
	tell(report{Started: true})

	s := supervisor{isolation: isolation, pid: pid, grace: p.KillGrace, until: p.Until, tell: tell}
	if p.SuspendAfter > 0 {
		s.leash = newLeash(p.SuspendAfter)
		s.until = now() + instant(forever)
	}
	if !s.run(readOrders(control)) {
		return 1
	}
	noteDead()
	tell(report{Dead: true})
	return 0
}

func inherit(fd uintptr) *os.File { return os.NewFile(fd, processName) }

// sealDescriptors keeps the shim's descriptors from the program, and with them
// any that the node's own parent left open.
func sealDescriptors() error {
	open, err := os.ReadDir(descriptorDir)
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

// start runs the program in a process group of its own, so that not even
// "kill -KILL 0" in the tree reaches the shim.
func (p program) start(isolation Isolation, stdin, stdout *os.File) (pid int, err error) {
	if p.SuspendAfter == 0 && p.Until.left() <= 0 {
		return 0, errors.New("the program was not started: " + heartbeatStopped)
	}
	if isolation == Namespace {
		if err := p.View.apply(); err != nil {
			return 0, err
		}
	}
	if p.Dir != "" {
		// A failed chdir would be reported as if the program were missing.
		if _, err := os.Stat(p.Dir + "/."); err != nil {
			return 0, fmt.Errorf("enter the working directory %s: %w", p.Dir, errors.Unwrap(err))
		}
	}
	cmd := &exec.Cmd{
		Path:        p.Path,
		Args:        p.Args,
		Env:         append([]string{}, p.Env...), // nil would mean the shim's own
		Dir:         p.Dir,
		Stdin:       stdin,
		Stdout:      stdout,
		Stderr:      os.Stderr,
		SysProcAttr: programAttr(),
	}
	if cmd.SysProcAttr.Credential = p.User; p.User != nil {
		// Only a pipe's owner can open it again, as /dev/stdout.
		for _, pipe := range []*os.File{stdin, stdout, os.Stderr} {
			if err := pipe.Chown(int(p.User.Uid), int(p.User.Gid)); err != nil {
				return 0, err
			}
		}
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// readOrders closes its channel when the node is gone, however that came about.
func readOrders(control *gob.Decoder) <-chan order {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var o order
			if control.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	return orders
}
