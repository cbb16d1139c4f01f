package shim

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func (r *rig) shimOf(record string) identity {
	r.Helper()
	file, err := os.Open(record)
	require.NoError(r, err)
	defer file.Close()
	f, err := readFacts(file)
	require.NoError(r, err)
	require.Greater(r, f.Shim.PID, 1)
	return *f.Shim
}

func TestProveAfterTheNodeCrashed(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		node, record := r.startNode(stubborn)
		r.expect("ready")
		_, err := Prove(r.briefly(), record)
		require.ErrorIs(r, err, context.DeadlineExceeded)
		r.requireAlive()

		crash(node)
		isolation, err := Prove(r.ctx, record)
		require.NoError(r, err)
		require.Equal(r, r.isolation, isolation)
		r.requireDead()
	})
}

func TestProveAfterTheShimWasKilled(t *testing.T) {
	inEachIsolation(t, func(r *rig) {
		node, record := r.startNode(stubborn)
		r.expect("ready")
		require.NoError(r, node.Process.Signal(syscall.SIGSTOP))
		require.NoError(r, syscall.Kill(r.shimOf(record).PID, syscall.SIGKILL))

		isolation, err := Prove(r.ctx, record)
		require.Equal(r, r.isolation, isolation)
		if r.isolation == Namespace {
			require.NoError(r, err)
			r.requireDead()
		} else {
			require.ErrorIs(r, err, ErrUnproven)
			r.requireAlive()
		}
	})
}

func TestProveReadsARecord(t *testing.T) {
	boot, err := bootID()
	require.NoError(t, err)
	const (
		created = `{"isolation":"subreaper","boot":"BOOT"}`
		earlier = `{"isolation":"subreaper","boot":"earlier"}`
		started = `{"shim":{"pid":4242}}`
	)
	for name, c := range map[string]struct {
		record string
		want   error
	}{
		"empty":            {"", nil},
		"never started":    {created, nil},
		"started":          {created + started, ErrUnproven},
		"dead":             {created + started + `{"dead":true}`, nil},
		"torn proof":       {created + started + `{"dead":tr`, ErrUnproven},
		"rebooted":         {earlier + started, nil},
		"torn by a reboot": {earlier + "\x00\x00", nil},
		"not a record":     {"hello", ErrUnproven},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "record")
			require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(c.record, "BOOT", boot)), 0o600))
			_, err := Prove(t.Context(), path)
			require.ErrorIs(t, err, c.want)
		})
	}

	_, err = Prove(t.Context(), filepath.Join(t.TempDir(), "missing"))
	require.ErrorIs(t, err, fs.ErrNotExist)
}
