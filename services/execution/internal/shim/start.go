package shim

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// Spec describes a program, and the terms on which its tree may live.
type Spec struct {
	Isolation Isolation
	Path      string        // not looked up in PATH
	Args      []string      // with argv[0]
	Env       []string      // the whole environment; nil is an empty one
	Dir       string        // empty for the node's own
	KillGrace time.Duration // between SIGTERM and SIGKILL
	Record    string        // a new file on a local disk: see [Prove]
	Until     time.Time     // the first deadline: see [Tree.Extend]
	// SuspendAfter, if set, takes the place of the deadlines. When Extend has not been
	// called for that long, not counting a sleep, the tree is stopped until it is.
	SuspendAfter time.Duration

	User *syscall.Credential // nil for the node's own
	View View                // only [Namespace] has one
}

// A View is what a tree sees of the machine's files. Its paths are absolute, and
// need not exist.
type View struct {
	// Hide are files and folders that appear empty, and that no write reaches.
	Hide []string
	// Keep and Show stay in sight though a folder above them is hidden. Those in
	// Show are then read-only.
	Keep, Show []string
}

// Start runs a program under a new shim, and returns once it was executed.
// After an error nothing is running and no record is left. Otherwise the caller
// must call [Tree.Kill], close Stdin and Stdout, and remove the record.
func Start(spec Spec) (*Tree, error) {
	record, err := createRecord(spec.Record, spec.Isolation)
	if err != nil {
		return nil, fmt.Errorf("create the shim's record: %w", err)
	}
	tree, err := start(spec, record)
	// From here on the shim alone holds the record's lock.
	closeAll(record)
	if err != nil {
		return nil, errors.Join(err, os.Remove(spec.Record))
	}
	return tree, nil
}

func start(spec Spec, record *os.File) (_ *Tree, err error) {
	var stdin, stdout, stderr pipe
	defer func() {
		closeAll(stdin.r, stdout.w, stderr.w)
		if err != nil {
			closeAll(stdin.w, stdout.r, stderr.r)
		}
	}()
	for _, p := range []*pipe{&stdin, &stdout, &stderr} {
		if *p, err = newPipe(); err != nil {
			return nil, err
		}
	}
	tail, err := newTail(stderr.r)
	if err != nil {
		return nil, err
	}
	shim, err := spawn(spec.Isolation, inherited{record: record, stdin: stdin.r, stdout: stdout.w, stderr: stderr.w})
	if err != nil {
		return nil, err
	}
	if err := handOver(spec, shim, record); err != nil {
		shim.discard()
		return nil, err
	}

	t := &Tree{
		Stdin:     stdin.w,
		Stdout:    stdout.r,
		isolation: spec.Isolation,
		shim:      shim,
		stderr:    tail,
		deadlines: make(chan instant, 1),
		kill:      make(chan struct{}, 1),
		started:   make(chan struct{}),
		exited:    make(chan struct{}),
		done:      make(chan struct{}),
	}
	go t.watch()
	shim.nudgeUntil(t.started)
	if t.startErr != nil {
		return nil, t.startErr
	}
	go t.sendOrders()
	return t, nil
}

// handOver gives the shim its program. The record says so first: one that does
// not is taken as proof that nothing ever ran.
func handOver(spec Spec, shim *child, record *os.File) error {
	id, err := identify(shim.cmd.Process.Pid, spec.Isolation)
	if err != nil {
		return fmt.Errorf("identify the shim: %w", err)
	}
	if err := note(record, facts{Shim: &id}); err != nil {
		return fmt.Errorf("write the shim's record: %w", err)
	}
	err = shim.encoder.Encode(program{
		Path:         spec.Path,
		Args:         spec.Args,
		Env:          spec.Env,
		Dir:          spec.Dir,
		KillGrace:    spec.KillGrace,
		Until:        instantOf(spec.Until),
		SuspendAfter: spec.SuspendAfter,
		User:         spec.User,
		View:         spec.View,
	})
	if err != nil {
		return fmt.Errorf("send the program to the shim: %w", err)
	}
	return nil
}
