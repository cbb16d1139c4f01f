package verify

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
)

// The pause between two looks at a family doubles, as most doubts clear at once.
const (
	firstPause   = 5 * time.Millisecond
	longestPause = time.Second
)

// doubt is a disagreement between the journal and another store.
type doubt struct {
	Violation
	// effect is set if dispatch would end it by carrying out what it has committed.
	effect bool
}

// compare reports where the other stores disagree with the journal.
//
// No read spans two streams, so one look proves nothing. But each finding names a
// run, an epoch, a Stop or a request, and none of those comes back once it is over.
// A finding that every look repeats for the whole grace has therefore held
// throughout. Even that may be an effect that dispatch still owes. It is a violation
// only if nothing hindered dispatch, at the start of the grace or at its end.
func (f *family) compare(ctx context.Context, grace time.Duration) error {
	doubts, err := f.look(ctx)
	if len(doubts) == 0 {
		return err
	}
	// Most doubts clear at once, and dispatch need not be asked about those.
	if doubts, err = f.lasting(ctx, doubts, min(grace, longestPause)); len(doubts) == 0 {
		return err
	}
	before, err := f.hindrance(ctx)
	if err != nil {
		return err
	}
	if doubts, err = f.lasting(ctx, doubts, grace-min(grace, longestPause)); len(doubts) == 0 {
		return err
	}
	after, err := f.hindrance(ctx)
	if err != nil {
		return err
	}
	// Dispatch may have caught up just before it was asked.
	doubts, err = f.lasting(ctx, doubts, 0)
	for _, d := range doubts {
		d.Seq = f.seq
		if why := cmp.Or(after, before); why != "" && d.effect {
			d.Detail += ", while " + why
			f.report.list(&f.report.Overdue, listedPerFamily, d.Violation)
		} else {
			f.violate(d.Violation)
		}
	}
	return err
}

// lasting returns the doubts that every look repeats for a time. It looks at least once.
func (f *family) lasting(ctx context.Context, doubts []doubt, span time.Duration) ([]doubt, error) {
	deadline := time.Now().Add(span)
	for wait, last := firstPause, false; len(doubts) > 0 && !last; wait = min(2*wait, longestPause) {
		if err := retry.Pause(ctx, min(wait, time.Until(deadline))); err != nil {
			return nil, err
		}
		last = !time.Now().Before(deadline)
		again, err := f.look(ctx)
		if err != nil {
			return nil, err
		}
		repeated := make(map[doubt]bool, len(again))
		for _, d := range again {
			repeated[d] = true
		}
		doubts = slices.DeleteFunc(doubts, func(d doubt) bool { return !repeated[d] })
	}
	return doubts, nil
}

// hindrance says why dispatch may still owe the family an effect, if there is a reason.
//
// Stored input leaves the inbox only after its effects. Other input is in no stream, so
// an empty inbox proves nothing: dispatch may have died just after the commit, or the
// store may be refusing the effect. The question about its health shows both.
func (f *family) hindrance(ctx context.Context) (string, error) {
	if waits, err := f.store.has(ctx, contracts.StreamInbox, bus.FamilyInbox(f.ref, "*")); waits || err != nil {
		return "input for the thread waits for dispatch", err
	}
	if health, err := bus.AskHealth(ctx, f.store.bus.Conn); err == nil {
		return health.Problem, nil
	}
	return "dispatch does not answer", ctx.Err()
}
