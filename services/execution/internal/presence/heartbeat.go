// Package presence is how the rest of Belay knows of a node: its name, its heartbeat, and
// whether it is drained.
package presence

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/internal/times"
)

// ErrLapsed says that dispatch may have given up on the node.
var ErrLapsed = errors.New("the node's heartbeat has lapsed")

var errReplaced = errors.New("another process has joined under this node's name")

// Heartbeat renews the node's key, and passes each renewal to the fence.
type Heartbeat struct {
	Identity
	Bus   *bus.Bus
	Log   *slog.Logger
	TTL   time.Duration
	Fence *Fence
	Drain *Drain
	// Resident is nil in a fleet.
	Resident *service.Resident
	// Describe returns the key's value.
	Describe func() *contracts.Node
}

func (h Heartbeat) nodes() bus.Bucket[contracts.Node] {
	return bus.NewBucket[contracts.Node](h.Bus, contracts.BucketNodes)
}

// Join takes the node's name, from an earlier incarnation if need be.
func (h Heartbeat) Join(ctx context.Context) error {
	h.Resident.Set(h.Describe())
	roster := bus.NewBucket[contracts.Node](h.Bus, contracts.BucketRoster)
	return retry.Do(ctx, h.Log, "join", func() error {
		if err := h.Drain.setNote(ctx, nil); err != nil {
			return err
		}
		if err := roster.Set(ctx, h.Name, 0, h.Describe()); err != nil {
			return err
		}
		return h.renew(ctx, true)
	})
}

// Run renews the key until ctx ends, and then removes it.
func (h Heartbeat) Run(ctx context.Context) error {
	defer h.Resident.Set(nil)
	// An outage of half the time to live that begins just before a renewal leaves
	// over a fifth of it to reconnect and renew in, before the shims act.
	interval := times.Renewal(h.TTL)
	// There is no backing off, which would use up that fifth.
	const again = 50 * time.Millisecond
	for pause := interval; retry.Pause(ctx, pause) == nil; {
		if h.Resident != nil {
			h.Fence.extend(time.Now())
		}
		try, cancel := context.WithTimeout(ctx, max(interval, 500*time.Millisecond))
		err := h.renew(try, false)
		cancel()
		switch {
		case err == nil:
			pause = interval
		case errors.Is(err, errReplaced):
			return fmt.Errorf("%w, %s: give each node its own execution.node", err, h.Name)
		case pause != again && ctx.Err() == nil:
			h.Log.Warn("retrying", "what", "renew the heartbeat", "error", err)
			pause = again
		}
	}
	h.remove(context.WithoutCancel(ctx))
	return nil
}

func (h Heartbeat) renew(ctx context.Context, joining bool) error {
	// The time counts from before the write, so that a slow reply cannot keep an
	// agent alive after the key has expired.
	sent := time.Now()
	// The server counts whole seconds, and would round down.
	ttl := (h.TTL + time.Second - 1).Truncate(time.Second)
	err := h.nodes().Update(ctx, h.Name, 0, ttl, func(old *contracts.Node) (*contracts.Node, error) {
		// A stale read can still show the incarnation that this one replaced.
		if !joining && old != nil && old.Incarnation != h.Incarnation && !old.StartedAt.Before(h.StartedAt) {
			return nil, errReplaced
		}
		return h.Describe(), nil
	})
	if err == nil {
		h.Fence.extend(sent)
	}
	return err
}

// remove spares dispatch the wait for the key to expire. The note that follows lets the node's
// threads go on elsewhere, unless it is back within its time to live. A restart thus costs
// them neither their folders nor their sessions.
func (h Heartbeat) remove(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := h.nodes().Update(ctx, h.Name, 0, 0, func(old *contracts.Node) (*contracts.Node, error) {
		if old != nil && old.Incarnation != h.Incarnation {
			return nil, errReplaced
		}
		return nil, nil
	})
	if err == nil {
		note := &contracts.Drain{Node: h.Name, Pool: h.Describe().Pool, From: time.Now().UTC().Add(h.TTL), Shutdown: true}
		_ = h.Drain.setNote(ctx, note) // Without it, the threads wait for the node or for a recover.
	}
}

// Fence passes each heartbeat on to the shims. When the heartbeats stop, for whatever reason,
// the shims kill their trees before the node's key expires.
//
// A resident node needs no such fence, as dispatch never gives up on it while it runs.
// Its shims hear of each beat, whatever becomes of the key.
type Fence struct {
	resident bool
	// patience is how long a shim waits for a beat.
	patience time.Duration

	mu    sync.Mutex
	until time.Time
	// term counts the unbroken series of renewals. Between two of them, dispatch
	// may have given up on the node.
	term uint64
	// renewed is closed, and replaced, at each renewal.
	renewed chan struct{}
	trees   map[Tree]bool
}

// Tree is a process tree with a deadline.
type Tree interface{ Extend(until time.Time) }

// NewFence returns that of a node which has yet to join.
func NewFence(ttl time.Duration, resident bool) *Fence {
	return &Fence{
		resident: resident, patience: times.ShimPatience(ttl), renewed: make(chan struct{}), trees: map[Tree]bool{},
	}
}

// alive reports whether dispatch cannot have given up on the node. The caller holds mu.
func (f *Fence) alive() bool { return f.resident || awake.Between(f.until, time.Now()) < 0 }

func (f *Fence) extend(beat time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.alive() {
		f.term++
	}
	f.until = beat.Add(f.patience)
	for tree := range f.trees {
		tree.Extend(f.until)
	}
	close(f.renewed)
	f.renewed = make(chan struct{})
}

// Await returns the term, once the node is known to be alive.
func (f *Fence) Await(ctx context.Context) (uint64, error) {
	for {
		f.mu.Lock()
		term, alive, renewed := f.term, f.alive(), f.renewed
		f.mu.Unlock()
		if alive {
			return term, nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
			return 0, errors.Join(ErrLapsed, context.Cause(ctx))
		}
	}
}

// Lasts reports whether no renewal has come too late since term began.
func (f *Fence) Lasts(term uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.term == term && f.alive()
}

// Limits returns the first deadline of a new tree, and for a resident node the time without
// a beat after which the tree is suspended instead.
func (f *Fence) Limits() (until time.Time, suspendAfter time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.resident {
		return f.until, f.patience
	}
	return f.until, 0
}

// Add keeps a tree alive for as long as the node is known to be.
func (f *Fence) Add(tree Tree) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.trees[tree] = true
	tree.Extend(f.until)
}

// Remove follows the killing of a tree.
func (f *Fence) Remove(tree Tree) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.trees, tree)
}

// Drain knows whether an operator has drained the node. That only keeps it from taking the
// pool's work: dispatch moves the threads that it has.
type Drain struct {
	node    string
	drains  bus.Bucket[contracts.Drain]
	drained atomic.Bool
	// read is signalled after each read of the key.
	read chan struct{}
}

// NewDrain returns that of a node.
func NewDrain(b *bus.Bus, node string) *Drain {
	drains := bus.NewBucket[contracts.Drain](b, contracts.BucketDrains)
	return &Drain{node: node, drains: drains, read: make(chan struct{}, 1)}
}

// Drained is as of the last read.
func (d *Drain) Drained() bool { return d.drained.Load() }

// AwaitLifted returns when the node is not drained, or ctx has ended. It has one caller at a time.
func (d *Drain) AwaitLifted(ctx context.Context) {
	for d.Drained() && ctx.Err() == nil {
		select {
		case <-d.read:
		case <-ctx.Done():
		}
	}
}

// Watch reads the node's key until ctx ends.
func (d *Drain) Watch(ctx context.Context) {
	for retry.Pause(ctx, time.Second) == nil {
		switch drain, err := d.drains.Get(ctx, d.node); {
		case err != nil:
		// The last shutdown's note was stored late, or a stale read hid it when the node joined.
		case drain != nil && drain.Shutdown:
			_ = d.setNote(ctx, nil) // The next look makes up for a failure.
		default:
			d.see(drain)
		}
	}
}

// setNote stores or removes the note of a shutdown. It leaves an operator's drain in place.
func (d *Drain) setNote(ctx context.Context, note *contracts.Drain) error {
	return d.drains.Update(ctx, d.node, 0, 0, func(old *contracts.Drain) (*contracts.Drain, error) {
		if d.see(old) {
			return old, nil
		}
		return note, nil
	})
}

// see takes in the key's value, and reports whether that is an operator's drain.
func (d *Drain) see(drain *contracts.Drain) bool {
	drained := drain != nil && !drain.Shutdown
	d.drained.Store(drained)
	select {
	case d.read <- struct{}{}:
	default:
	}
	return drained
}
