package follow

import (
	"context"
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

// brake sends a thread's Stop as soon as a context ends. It does so from a goroutine that
// prints nothing, so a reader that has stalled or gone cannot keep the Stop back.
type brake struct {
	// mu is held while a message is on its way, which the Stop must not overtake.
	mu sync.Mutex
	// stop sends the Stop once, and is nil while none is owed.
	stop   func() (contracts.Receipt, error)
	disarm func() bool
}

// arm calls begin, unless ctx has ended. From then on stop is owed when ctx ends, also if
// that cuts begin short, as its message may have been stored all the same.
func (b *brake) arm(ctx context.Context, begin func() error, stop func() (contracts.Receipt, error)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := begin(); err != nil && (ctx.Err() == nil || exit.IsRefusal(err)) {
		return err
	}
	once := sync.OnceValues(stop)
	b.stop, b.disarm = once, context.AfterFunc(ctx, func() { _, _ = once() })
	return nil
}

// release ends the debt, and reports true, unless ctx has ended.
func (b *brake) release(ctx context.Context) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.disarm() || ctx.Err() != nil {
		return false
	}
	b.stop = nil
	return true
}

// pull returns once the Stop, if one is owed, has been sent.
func (b *brake) pull() (contracts.Receipt, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stop == nil {
		return contracts.Receipt{}, nil
	}
	return b.stop()
}
