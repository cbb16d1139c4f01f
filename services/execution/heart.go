package execution

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/times"
)

// heart renews the node's key, and passes each renewal on to the shims. When the
// renewals stop, for whatever reason, the shims kill their trees before the key
// expires.
//
// A resident node needs no such fence, as dispatch never gives up on it while it runs.
// Its shims hear of each beat, whatever becomes of the key.
type heart struct {
	node *node
	// resident is nil in a fleet.
	resident  *service.Resident
	nodes     bus.Bucket[contracts.Node]
	startedAt time.Time

	mu    sync.Mutex
	until time.Time
	// term counts the unbroken series of renewals. Between two of them, dispatch
	// may have given up on the node.
	term uint64
	// renewed is closed, and replaced, at each renewal.
	renewed chan struct{}
	trees   map[Tree]bool
}

var (
	errReplaced = errors.New("another process has joined under this node's name")
	errLapsed   = errors.New("the node's heartbeat has lapsed")
)

func newHeart(n *node, resident *service.Resident) *heart {
	return &heart{
		node: n, resident: resident, nodes: bus.NewBucket[contracts.Node](n.bus, contracts.BucketNodes),
		startedAt: time.Now().UTC(), renewed: make(chan struct{}), trees: map[Tree]bool{},
	}
}

func (h *heart) describe() *contracts.Node {
	n := h.node
	described := &contracts.Node{
		Name: n.name, Incarnation: n.incarnation, Pool: n.config.Pool, Isolation: n.machine.Isolation(),
		Environments: n.slots.inUse(), MaxEnvironments: n.config.MaxEnvironments, StartedAt: h.startedAt, Draining: n.draining(),
	}
	for _, agent := range n.catalog.List() {
		described.Agents = append(described.Agents, contracts.AgentInfo(agent))
	}
	return described
}

// join takes the node's name, from an earlier incarnation if need be.
func (h *heart) join(ctx context.Context) error {
	h.resident.Set(h.describe())
	roster := bus.NewBucket[contracts.Node](h.node.bus, contracts.BucketRoster)
	return retry.Do(ctx, h.node.log, "join", func() error {
		if err := h.node.replaceDrain(ctx, nil); err != nil {
			return err
		}
		if err := roster.Set(ctx, h.node.name, 0, h.describe()); err != nil {
			return err
		}
		return h.renew(ctx, true)
	})
}

// beat renews the key until ctx ends, and then removes it.
func (h *heart) beat(ctx context.Context) error {
	defer h.resident.Set(nil)
	// An outage of half the time to live that begins just before a renewal leaves
	// over a fifth of it to reconnect and renew in, before the shims act.
	interval := times.Renewal(h.node.config.NodeTTL)
	// There is no backing off, which would use up that fifth.
	const again = 50 * time.Millisecond
	for pause := interval; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			h.leave(context.WithoutCancel(ctx))
			return nil
		}
		if h.resident != nil {
			h.extend(time.Now().Add(h.patience()))
		}
		try, cancel := context.WithTimeout(ctx, max(interval, 500*time.Millisecond))
		err := h.renew(try, false)
		cancel()
		switch {
		case err == nil:
			pause = interval
		case errors.Is(err, errReplaced):
			return fmt.Errorf("%w, %s: give each node its own execution.node", err, h.node.name)
		case pause != again && ctx.Err() == nil:
			h.node.log.Warn("retrying", "what", "renew the heartbeat", "error", err)
			pause = again
		}
	}
}

// patience is how long a shim waits for a beat. The rest of the key's life is for the killing.
func (h *heart) patience() time.Duration { return times.ShimPatience(h.node.config.NodeTTL) }

func (h *heart) renew(ctx context.Context, joining bool) error {
	ttl := h.node.config.NodeTTL
	// The time counts from before the write, so that a slow reply cannot keep an
	// agent alive after the key has expired.
	until := time.Now().Add(h.patience())
	// The server counts whole seconds, and would round down.
	stored := (ttl + time.Second - 1).Truncate(time.Second)
	err := h.nodes.Update(ctx, h.node.name, 0, stored, func(old *contracts.Node) (*contracts.Node, error) {
		// A stale read can still show the incarnation that this one replaced.
		if !joining && old != nil && old.Incarnation != h.node.incarnation && !old.StartedAt.Before(h.startedAt) {
			return nil, errReplaced
		}
		return h.describe(), nil
	})
	if err == nil {
		h.extend(until)
	}
	return err
}

// alive reports whether dispatch cannot have given up on the node. The caller holds mu.
func (h *heart) alive() bool { return h.resident != nil || awake.Between(h.until, time.Now()) < 0 }

func (h *heart) extend(until time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.alive() {
		h.term++
	}
	h.until = until
	for tree := range h.trees {
		tree.Extend(until)
	}
	close(h.renewed)
	h.renewed = make(chan struct{})
}

// await returns the term, once the node is known to be alive.
func (h *heart) await(ctx context.Context) (uint64, error) {
	for {
		h.mu.Lock()
		term, alive, renewed := h.term, h.alive(), h.renewed
		h.mu.Unlock()
		if alive {
			return term, nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
			return 0, errors.Join(errLapsed, context.Cause(ctx))
		}
	}
}

// lasts reports whether no renewal has come too late since term began.
func (h *heart) lasts(term uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.term == term && h.alive()
}

// leave spares dispatch the wait for the key to expire.
func (h *heart) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := h.nodes.Update(ctx, h.node.name, 0, 0, func(old *contracts.Node) (*contracts.Node, error) {
		if old != nil && old.Incarnation != h.node.incarnation {
			return nil, errReplaced
		}
		return nil, nil
	})
	if err == nil {
		_ = h.node.drainUnlessBack(ctx) // Without it, the threads wait for the node or for a recover.
	}
}

// start starts a tree that lives only while the node is known to.
func (h *heart) start(spec Spec) (Tree, error) {
	h.mu.Lock()
	spec.Until = h.until
	h.mu.Unlock()
	if h.resident != nil {
		spec.SuspendAfter = h.patience()
	}
	tree, err := h.node.machine.Start(spec)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.trees[tree] = true
	tree.Extend(h.until)
	return tree, nil
}

func (h *heart) forget(tree Tree) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.trees, tree)
}
