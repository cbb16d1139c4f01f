package dispatch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// absence returns the node or pool that a rewind or a run of the thread, or a run of one
// under it, waits for in vain. It is no part of the journal: it ends when a node joins.
func (d *dispatcher) absence(ctx context.Context, f *thread.Family, child string) (*contracts.Absence, error) {
	t, node := f.Unclaimed(child)
	rewind := t == nil
	if rewind {
		t, node = f.AwaitsRewind(child)
	}
	switch {
	case t == nil:
		return nil, nil
	case node == "":
		return d.emptyPool(ctx, t.Setup.Pool)
	}
	if incarnation, err := d.incarnation(ctx, node); incarnation != "" || err != nil {
		return nil, err
	}
	absence := &contracts.Absence{Node: node, Movable: t.Setup.Workspace.Dir == ""}
	state, ways := "is gone", []string{"start it again with its data folder"}
	if absence.Movable {
		ways = append(ways, "recover the thread to go on from its last checkpoint on another node")
	}
	if why := f.Stranded(t.Child); why != "" && slices.Contains(d.fleet.drained().Nodes, node) {
		state = fmt.Sprintf("is gone with work that may be unsaved (%s)", contracts.Abridge(why, contracts.MaxReason))
		ways = append(ways, "save it with discard to give that work up")
	}
	if !rewind { // A Stop does not end one.
		ways = append(ways, "stop the thread")
	}
	if last := len(ways) - 1; last > 0 {
		ways[last] = "or " + ways[last]
	}
	absence.Detail = fmt.Sprintf("node %s has the workspace, and %s: %s", node, state, strings.Join(ways, ", "))
	return absence, nil
}

// liftsWithin returns how long a thread's quarantine may take to lift by itself, or zero if
// it has none, or only a person can lift it. The proof is in the node's data folder.
func (d *dispatcher) liftsWithin(ctx context.Context, f *thread.Family, child string) (time.Duration, error) {
	i := slices.IndexFunc(f.Threads, func(t *thread.Thread) bool { return t.Child == child })
	if i < 0 || f.Threads[i].Env == nil || f.Threads[i].Env.Lost == "" {
		return 0, nil
	}
	env := f.Threads[i].Env
	incarnation, err := d.incarnation(ctx, env.Node)
	if back := incarnation != "" && wire.SameFolder(incarnation, env.Incarnation); err != nil || !back && !d.mayReturn(incarnation) {
		return 0, err
	}
	// The item that asks for the proof may have gone to the node's earlier process.
	return times.WorkAckWait + env.StopTimeout, nil
}

// markAway marks the folders that wait for a node in vain. With leaving, all of them wait
// to be given up.
func (d *dispatcher) markAway(ctx context.Context, folders []contracts.Folder, leaving bool) error {
	for i, f := range folders {
		if !f.Saving && !leaving {
			continue
		}
		incarnation, err := d.incarnation(ctx, f.Node)
		if err != nil {
			return err
		}
		folders[i].Away = incarnation == ""
	}
	return nil
}

func (d *dispatcher) emptyPool(ctx context.Context, pool string) (*contracts.Absence, error) {
	nodes, err := d.nodes.List(ctx, "*")
	nodes = slices.DeleteFunc(nodes, func(n contracts.Node) bool { return n.Pool != pool })
	if err != nil || slices.ContainsFunc(nodes, func(n contracts.Node) bool { return !n.Draining }) {
		return nil, err
	}
	if len(nodes) > 0 {
		return &contracts.Absence{Pool: pool, Detail: fmt.Sprintf("every live node of pool %s is drained: add one, end a drain, or stop the thread", pool)}, nil
	}
	return &contracts.Absence{
		Pool: pool, Detail: fmt.Sprintf("pool %s has no live node: start one with execution.pool set to that, or stop the thread", pool),
	}, nil
}
