package realagents

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// The test binary runs three times: outside, where it waits; in the new
// namespace, where it has the right to bring up loopback; and again without
// that right, where it runs the tests. stageVariable tells them apart.
const (
	stageVariable = "REALAGENTS_STAGE"
	stageEntering = "entering"
	stageInside   = "inside"

	// reportFD carries the reason if the entering stage fails.
	reportFD = 3
)

var keptVariables = []string{"PATH", "TMPDIR", "CI", "GOCOVERDIR", "GORACE", "GOTRACEBACK"}

// errNotIsolated is nil once the tests run in the namespace.
var errNotIsolated = errors.New("TestMain does not call realagents.Isolate")

// Isolate starts the test binary again in a network namespace that has only
// loopback, calls run there, and returns its exit code. It must come first in
// TestMain, since what precedes it is repeated: put any set-up inside run.
//
// Inside, the environment holds PATH, TMPDIR, CI, the variables named in keep,
// an empty temporary HOME, and what `go build` needs to work from its caches.
//
// If the machine allows no namespace, run is called where it is, and [Setup]
// skips the tests that need an agent.
func Isolate(run func() int, keep ...string) int {
	switch os.Getenv(stageVariable) {
	case stageInside:
		errNotIsolated = nil
		return run()
	case stageEntering:
		fmt.Fprint(os.NewFile(reportFD, "report"), enter())
		return 1
	}
	code, err := runInside(keep)
	if err != nil {
		errNotIsolated = fmt.Errorf("this machine gives none, as that takes root or unprivileged user namespaces: %w", err)
		return run()
	}
	return code
}

// runInside returns an error only if no test has run.
func runInside(keep []string) (int, error) {
	home, err := os.MkdirTemp("", "realagents-home-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(home)
	env := append(goEnvironment(), "HOME="+home, stageVariable+"="+stageEntering)
	for _, name := range slices.Concat(keptVariables, keep) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}

	code, err := runIn(&syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}, env)
	if err == nil {
		return code, nil
	}
	uid, gid := os.Getuid(), os.Getgid()
	return runIn(&syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWNET | unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
	}, env)
}

func runIn(namespace *syscall.SysProcAttr, env []string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	report, reporter, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer report.Close()

	// The signal is sent when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	namespace.Pdeathsig = syscall.SIGKILL

	cmd := exec.CommandContext(context.Background(), self, os.Args[1:]...)
	cmd.Env, cmd.SysProcAttr = env, namespace
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{reporter}
	err = cmd.Start()
	_ = reporter.Close()
	if err != nil {
		return 0, err
	}
	reason, _ := io.ReadAll(report)
	if cmd.Wait() == nil {
		return 0, nil
	}
	if len(reason) > 0 {
		return 0, errors.New(string(reason))
	}
	return max(cmd.ProcessState.ExitCode(), 1), nil
}

// enter brings up loopback and becomes the last stage. It returns only on failure.
func enter() error {
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	// Capabilities belong to a thread, and the one that calls exec hands on its own.
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return fmt.Errorf("give up capabilities: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return fmt.Errorf("ask to end with the parent: %w", err)
	}
	if err := os.Setenv(stageVariable, stageInside); err != nil {
		return err
	}
	unix.CloseOnExec(reportFD)
	return syscall.Exec(os.Args[0], os.Args, os.Environ())
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// goEnvironment names Go's caches, which it would otherwise look for in HOME.
// It is empty on a machine that has the test binary but no Go.
func goEnvironment() []string {
	out, err := exec.CommandContext(context.Background(), "go", "env", "-json", "GOCACHE", "GOMODCACHE", "GOFLAGS").Output()
	var values map[string]string
	if err != nil || json.Unmarshal(out, &values) != nil {
		return nil
	}
	env := []string{"GOPROXY=off"}
	for name, value := range values {
		env = append(env, name+"="+value)
	}
	return env
}
