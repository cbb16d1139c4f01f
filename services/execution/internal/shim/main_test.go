package shim

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// patience bounds a wait that only a bug can exhaust.
	patience = 30 * time.Second
	// never is a grace or a deadline that no test outlasts.
	never = time.Hour

	nodeName = "shim-test-node"
)

func TestMain(m *testing.M) {
	switch {
	case Invoked():
		os.Exit(Main())
	case os.Args[0] == nodeName:
		fmt.Fprintln(os.Stderr, runNode(Isolation(os.Args[1]), os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// runNode is a node for tests to kill. Like one under nohup, it ignores signals.
func runNode(isolation Isolation, dir, script string) error {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTSTP)
	tree, err := Start(shell(isolation, dir, script))
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(os.Stdout, tree.Stdout) }()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// shell describes a script whose processes all inherit the lifeline in dir.
// They wait by calling stay, which ends with the test, whatever the shim does.
func shell(isolation Isolation, dir, script string) Spec {
	return Spec{
		Isolation: isolation,
		Path:      "/bin/sh",
		Args:      []string{"sh", "-c", "exec 9<lifeline; stay() { cat <&9 >/dev/null; }\n" + script},
		Env:       []string{"PATH=" + os.Getenv("PATH")},
		Dir:       dir,
		KillGrace: never,
		Record:    filepath.Join(dir, "record"),
		Until:     time.Now().Add(never),
	}
}

// A rig runs one tree, and knows from a FIFO whether any of it is alive: a
// write fails with EPIPE exactly when no process has the other end.
type rig struct {
	*testing.T
	ctx       context.Context
	isolation Isolation
	dir       string
	lifeline  *os.File
	output    *bufio.Reader
}

func newRig(t *testing.T, isolation Isolation) *rig {
	t.Helper()
	if _, err := Choose(string(isolation)); err != nil {
		lacking(t, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, isolation: isolation, dir: t.TempDir()}

	path := filepath.Join(r.dir, "lifeline")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	reader, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	defer reader.Close()
	r.lifeline, err = os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { closeAll(r.lifeline) })
	return r
}

func lacking(t *testing.T, reason error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func inEachIsolation(t *testing.T, test func(*rig)) {
	t.Helper()
	isolations := []Isolation{ProcessGroup}
	if runtime.GOOS == "linux" {
		isolations = append(isolations, Subreaper, Namespace)
	}
	in(t, isolations, test)
}

func in(t *testing.T, isolations []Isolation, test func(*rig)) {
	t.Helper()
	for _, isolation := range isolations {
		t.Run(string(isolation), func(t *testing.T) { test(newRig(t, isolation)) })
	}
}

func (r *rig) spec(script string) Spec { return shell(r.isolation, r.dir, script) }

func (r *rig) start(spec Spec) *Tree {
	r.Helper()
	tree, err := Start(spec)
	require.NoError(r, err)
	r.Cleanup(func() {
		tree.Extend(time.Now())
		_ = tree.Kill(r.ctx)
		_, _ = tree.Stdin.Close(), tree.Stdout.Close()
	})
	r.listen(tree.Stdout)
	return tree
}

// startNode runs the script under another process, and returns its record.
func (r *rig) startNode(script string) (node *exec.Cmd, record string) {
	r.Helper()
	self, err := Executable()
	require.NoError(r, err)
	node = &exec.Cmd{Path: self, Args: []string{nodeName, string(r.isolation), r.dir, script}, Stderr: os.Stderr}
	_, err = node.StdinPipe()
	require.NoError(r, err)
	stdout, err := node.StdoutPipe()
	require.NoError(r, err)
	require.NoError(r, node.Start())
	r.Cleanup(func() { crash(node) })
	r.listen(stdout)
	return node, r.spec(script).Record
}

func crash(node *exec.Cmd) {
	_ = node.Process.Kill()
	_ = node.Wait()
}

func (r *rig) listen(stdout io.ReadCloser) {
	r.output = bufio.NewReader(stdout)
	context.AfterFunc(r.ctx, func() { _ = stdout.Close() })
}

func (r *rig) expect(line string) {
	r.Helper()
	got, err := r.output.ReadString('\n')
	require.NoError(r, err)
	require.Equal(r, line+"\n", got)
}

func (r *rig) rest() string {
	r.Helper()
	rest, err := io.ReadAll(r.output)
	require.NoError(r, err)
	return string(rest)
}

func (r *rig) exitReason(tree *Tree) string {
	r.Helper()
	select {
	case <-tree.Exited():
	case <-r.ctx.Done():
		r.Fatal("the program did not exit")
	}
	return tree.ExitReason()
}

func (r *rig) requireAlive() {
	r.Helper()
	_, err := r.lifeline.WriteString(".")
	require.NoError(r, err, "the tree is dead")
}

func (r *rig) requireDead() {
	r.Helper()
	_, err := r.lifeline.WriteString(".")
	require.ErrorIs(r, err, syscall.EPIPE, "a process of the tree is alive")
}

func (r *rig) kill(tree *Tree) {
	r.Helper()
	require.NoError(r, tree.Kill(r.ctx))
	r.requireDead()
}

// briefly is for a call that must not finish.
func (r *rig) briefly() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	r.Cleanup(cancel)
	return ctx
}
