package dispatch

import (
	"context"
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/journal"
	"github.com/belay-run/belay/pkg/thread"
)

// issued remembers the states whose effects this replica has seen through, all of
// them. Senders repeat themselves when dispatch is behind. If each repeat issued
// every effect again, it would cost more than new input, and put dispatch further behind.
type issued struct {
	states *lru.Cache[contracts.Ref, weak.Pointer[thread.Family]]
}

func newIssued() issued {
	const families = 4096
	states, _ := lru.New[contracts.Ref, weak.Pointer[thread.Family]](families) // It only fails for a size below 1.
	return issued{states}
}

func (i issued) add(f *thread.Family) { i.states.Add(f.Ref, weak.Make(f)) }

// has goes by identity, so it is false once the journal has read another replica's commit.
func (i issued) has(f *thread.Family) bool {
	state, _ := i.states.Get(f.Ref)
	return state.Value() == f
}

// issueAfter issues the effects that an input has added, or all of them where
// some may be missing. Again is the letter's.
func (d *dispatcher) issueAfter(ctx context.Context, in thread.Input, r journal.Result, again bool) error {
	complete := d.issued.has(r.Before)
	all := again || mayLackEffects(in, r, complete)
	if err := d.issue(ctx, in, r, all); err != nil {
		return err
	}
	if all || complete {
		d.issued.add(r.Family)
	}
	return nil
}

// mayLackEffects reports whether an input that committed nothing may stand for
// effects that were never issued. A tick may be the sweep's complaint about one.
// Anything else may have been committed just before a crash, unless the effects are
// known to be complete: the delivery count does not always tell, because a server
// that dies too forgets its last deliveries.
func mayLackEffects(in thread.Input, r journal.Result, complete bool) bool {
	if report, ok := in.(thread.Report); ok && report.Number == 0 && report.Claim == nil {
		return false // It only asks for orders.
	}
	_, tick := in.(thread.Tick)
	return r.Before == r.Family && (tick || !complete)
}
