package shim

import (
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestChoose(t *testing.T) {
	best, err := Choose("auto")
	require.NoError(t, err)
	for _, isolation := range []Isolation{Namespace, Subreaper, ProcessGroup} {
		if _, err := Choose(string(isolation)); err == nil {
			require.Equal(t, isolation, best)
			break
		}
	}
	_, err = Choose("jail")
	require.EqualError(t, err, `unknown isolation "jail": use auto, namespace, subreaper or process_group`)
}

func TestProgramRunsToItsEnd(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`cat; echo oops >&2; exit 3`))
		require.Empty(r, tree.ExitReason())
		_, err := io.WriteString(tree.Stdin, "hello\n")
		require.NoError(r, err)
		require.NoError(r, tree.Stdin.Close())

		require.Equal(r, "exit status 3", r.exitReason(tree))
		require.Equal(r, "oops\n", tree.Stderr())
		r.kill(tree)
		require.Equal(r, "hello\n", r.rest())
	})
}

func TestEnvironmentIsExactlyTheSpecs(t *testing.T) {
	for want, env := range map[string][]string{"": nil, "A=\xff\n": {"A=\xff"}} {
		r := newRig(t, ProcessGroup)
		spec := r.spec("")
		spec.Path, spec.Args, spec.Env = "/usr/bin/env", []string{"env"}, env
		r.start(spec)
		require.Equal(t, want, r.rest())
	}
}

func TestShimKeepsNoCopyOfThePipes(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`exec <&- >&-; stay`))
		require.Empty(r, r.rest())
		_, err := io.WriteString(tree.Stdin, "anyone?")
		require.ErrorIs(r, err, syscall.EPIPE)
		r.requireAlive()
	})
}

func TestCloseUnblocksWrite(t *testing.T) {
	r := newRig(t, ProcessGroup)
	tree := r.start(r.spec(`read -r line; echo reading; stay`))
	written := make(chan error)
	go func() {
		_, err := io.WriteString(tree.Stdin, strings.Repeat("\n", 2*pipeLimit))
		written <- err
	}()
	r.expect("reading")
	require.NoError(t, tree.Stdin.Close())
	require.ErrorIs(t, <-written, os.ErrClosed)
}

func TestStderrKeepsTheEnd(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		tree := r.start(r.spec(`yes | head -c 3000000 >&2; echo end >&2`))
		require.Equal(r, "exit status 0", r.exitReason(tree))
		r.kill(tree)
		require.Equal(r, strings.Repeat("y\n", tailSize/2-2)+"end\n", tree.Stderr())
	})
}

func TestFailedStartLeavesNothing(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		for want, spoil := range map[string]func(*Spec){
			"/no/such/program: no such file": func(s *Spec) { s.Path = "/no/such/program" },
			"permission denied":              func(s *Spec) { s.Path = r.dir },
			"working directory /no/such/dir": func(s *Spec) { s.Dir = "/no/such/dir" },
			"invalid argument":               func(s *Spec) { s.Args = []string{"sh\x00"} },
			"unknown isolation":              func(s *Spec) { s.Isolation = "auto" },
			heartbeatStopped:                 func(s *Spec) { s.Until = time.Time{} },
		} {
			spec := r.spec("stay")
			spoil(&spec)
			_, err := Start(spec)
			require.ErrorContains(r, err, want)
			require.NoFileExists(r, spec.Record)
			_, err = syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
			require.ErrorIs(r, err, syscall.ECHILD, "a shim is left")
		}
	})
}

func TestMissingProgramKeepsItsErrno(t *testing.T) {
	spec := newRig(t, ProcessGroup).spec("")
	spec.Path = "/no/such/program"
	_, err := Start(spec)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestStartLeavesAnEarlierRecordAlone(t *testing.T) {
	spec := newRig(t, ProcessGroup).spec("stay")
	require.NoError(t, os.WriteFile(spec.Record, nil, 0o600))
	_, err := Start(spec)
	require.ErrorIs(t, err, fs.ErrExist)
	require.FileExists(t, spec.Record)
}
