package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/thread"
)

// fleet follows the drains and the live nodes, so that no input has to wait for a read
// of them. A view that lags costs a run on a drained node, or a move that was not needed.
type fleet struct {
	mu     sync.Mutex
	drains map[string]contracts.Drain
	// pools has the pool of each live node.
	pools map[string]string
	// inForce is replaced, never changed.
	inForce thread.Drained
}

func newFleet() *fleet {
	return &fleet{drains: map[string]contracts.Drain{}, pools: map[string]string{}}
}

// follow also opens the nodes' queues, since it is what sees a node join.
func (f *fleet) follow(ctx context.Context, b *bus.Bus, nodeTTL time.Duration) error {
	const reread = 15 * time.Second
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return bus.NewBucket[contracts.Drain](b, contracts.BucketDrains).WatchAndReread(ctx, ">", reread, func(name string, drain *contracts.Drain) {
			f.mu.Lock()
			defer f.mu.Unlock()
			if delete(f.drains, name); drain != nil {
				f.drains[name] = *drain
			}
		})
	})
	g.Go(func() error {
		queues := openings{}
		return bus.NewBucket[contracts.Node](b, contracts.BucketNodes).Reaping().WatchAndReread(ctx, ">", reread, func(name string, node *contracts.Node) {
			queues.keepOpen(ctx, b, nodeTTL, name, node)
			f.mu.Lock()
			defer f.mu.Unlock()
			if delete(f.pools, name); node != nil {
				f.pools[name] = node.Pool
			}
		})
	})
	return g.Wait()
}

// review finds the drains that are in force. A thread gives up its ignored files
// and its session by moving, so it does not while there is nowhere to go. Unless
// inTouch is set, a node may only seem to be gone, and its threads wait for their saves.
func (f *fleet) review(now time.Time, inTouch bool) thread.Drained {
	f.mu.Lock()
	defer f.mu.Unlock()
	open := map[string]bool{}
	for name, pool := range f.pools {
		_, drained := f.drains[name]
		open[pool] = open[pool] || !drained
	}
	f.inForce = thread.Drained{}
	for name, drain := range f.drains {
		_, alive := f.pools[name]
		if !open[drain.Pool] || now.Before(drain.From) || alive && drain.Shutdown {
			continue
		}
		f.inForce.Nodes = append(f.inForce.Nodes, name)
		if !alive && inTouch {
			f.inForce.Gone = append(f.inForce.Gone, name)
		}
	}
	slices.Sort(f.inForce.Nodes)
	return f.inForce
}

// drained returns what the last review found. The sweep reviews on each pass.
func (f *fleet) drained() thread.Drained {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.inForce
}
