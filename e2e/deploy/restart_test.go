//go:build linux

package deploy

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
)

var (
	servers   = []string{"nats-1", "nats-2", "nats-3"}
	stateless = []string{"dispatch-1", "dispatch-2", "approval-1", "approval-2", "projection-1", "projection-2"}
	nodes     = []string{"execution-1", "execution-2"}
)

func TestEverythingIsRestartedInTurnUnderLoad(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.up(servers...)
	require.Contains(t, c.admin(), "BELAY_EVENTS: created, replicas 3")
	c.up(slices.Concat(stateless, nodes)...)
	m := &team{sender: c.connect(contracts.RoleSender), approver: c.connect(contracts.RoleApprover)}

	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	load, loaded := errgroup.WithContext(ctx)
	defer func() { cancel(); _ = load.Wait() }() // A test that gets to its end has checked it.
	await := func(fact string, holds func() bool) {
		t.Helper()
		require.Eventually(t, func() bool { return holds() || loaded.Err() != nil }, patience, pollEvery, fact)
		require.NoError(t, context.Cause(loaded))
	}

	// One run lasts through the restarts, until its own node has begun to drain.
	var begun, enough atomic.Bool
	release := filepath.Join(c.dir, "release")
	load.Go(func() error {
		return m.shell(loaded, "long", fmt.Sprintf("echo begun; until [ -e %q ]; do sleep 0.2; done", release), func() { begun.Store(true) })
	})
	// The others follow each other, and each adds its number to a file.
	var runs [4]atomic.Int64
	for i := range runs {
		load.Go(func() error {
			for ; !enough.Load(); runs[i].Add(1) {
				if err := m.shell(loaded, fmt.Sprint("t", i), fmt.Sprintf("sleep 0.3; echo %d >>numbers", runs[i].Load()), func() {}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	restart := func(names ...string) {
		for _, name := range names {
			began := time.Now()
			c.restart(name)
			back := time.Since(began)
			for i, before := range counts(runs[:]) {
				await(fmt.Sprintf("t%d goes on after the restart of %s", i, name), func() bool { return runs[i].Load() > before })
			}
			t.Logf("%s was back after %.1fs, and every thread had ended a run after %.1fs", name, back.Seconds(), time.Since(began).Seconds())
		}
	}
	await("the load has begun", func() bool { return begun.Load() && slices.Min(counts(runs[:])) > 0 })
	long, err := m.sender.Get(ctx, "long")
	require.NoError(t, err)
	load.Go(func() error {
		draining := func() bool {
			log, _ := os.ReadFile(c.containers[long.Node].LogFile()) // It is there since the start.
			return bytes.Contains(log, []byte(`"msg":"draining"`)) || loaded.Err() != nil
		}
		assert.Eventually(t, draining, 3*patience, pollEvery)
		return os.WriteFile(release, nil, 0o600)
	})
	restart(slices.Concat(servers, stateless, nodes)...)
	enough.Store(true)
	require.NoError(t, load.Wait())

	for i, count := range counts(runs[:]) {
		var want []string
		for n := range int(count) {
			want = append(want, strconv.Itoa(n))
		}
		added, err := m.added(ctx, fmt.Sprint("t", i))
		require.NoError(t, err)
		assert.Equal(t, want, added, "each command of t%d ran once, and in order", i)
	}
	report := c.admin("verify")
	assert.Contains(t, report, "threads 5,")
	assert.Contains(t, report, "running 0, stopping 0, overdue 0, violations 0")
	t.Logf("runs %d, repeated calls %d, %s", counts(runs[:]), m.repeats.Load(), report)
	for name, container := range c.containers {
		if name != "admin" {
			assert.NotRegexp(t, `(?i)permissions violation`, read(t, container.LogFile()), name)
		}
	}
}

func counts(runs []atomic.Int64) (now []int64) {
	for i := range runs {
		now = append(now, runs[i].Load())
	}
	return now
}
