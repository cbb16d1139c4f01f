package execution

import (
	"context"
	"errors"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/wire"
)

// confirm asks dispatch again if the heartbeat has lapsed since the claim, as it
// may have given up on the environment. If it has, the answer ends ctx.
func (e *environment) confirm(ctx context.Context) error {
	term, err := e.node.heart.await(ctx)
	if err != nil || term == e.term {
		return err
	}
	if _, err := e.link.exchange(ctx, wire.Report{}); err != nil {
		return err
	}
	e.term = term
	return ctx.Err()
}

// fenced reports whether the heartbeat has lapsed since the agent started, so that its
// shim has killed it or is about to.
func (e *environment) fenced() bool { return !e.node.heart.lasts(e.term) }

// takeLease replaces a lease of an earlier epoch. Dispatch grants a new epoch
// only once the one before is released or recovered.
func (e *environment) takeLease() error {
	n := e.node
	ctx, cancel := awake.WithTimeout(e.ctx, n.config.StartTimeout)
	defer cancel()
	lease := &contracts.Lease{Node: n.name, Incarnation: n.incarnation, Epoch: e.epoch, Since: time.Now().UTC()}
	return retry.Do(ctx, e.log, "take the lease", func() error {
		if err := e.confirm(ctx); err != nil {
			return err
		}
		err := n.leases.Update(ctx, e.seat.Key(), e.epoch, 0, func(*contracts.Lease) (*contracts.Lease, error) {
			if !n.heart.lasts(e.term) {
				return nil, errLapsed
			}
			return lease, nil
		})
		if errors.Is(err, bus.ErrSuperseded) {
			return retry.Permanent(errors.New("a later environment holds the thread's lease"))
		}
		return err
	})
}
