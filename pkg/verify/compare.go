package verify

import (
	"context"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/retry"
)

// The pause between two looks at a family doubles, as most doubts clear at once.
const (
	firstPause   = 5 * time.Millisecond
	longestPause = time.Second
)

// compare reports where the other stores disagree with the journal.
//
// No read spans two streams, so one look proves nothing. But each finding names a
// run, an epoch, a Stop or a request, and none of those comes back once it is over.
// A finding that every look repeats for the whole grace has therefore held
// throughout. Even that may be an effect that a dispatch which is down still owes.
// Dispatch acks an input only after its effects, so it owes none if the inbox has
// nothing for the family, and only then is the finding a violation.
func (f *family) compare(ctx context.Context, grace time.Duration) error {
	doubts, err := f.look(ctx)
	if err != nil {
		return err
	}
	var owed bool
	deadline := time.Now().Add(grace)
	for wait, last := firstPause, false; len(doubts) > 0 && !last; wait = min(2*wait, longestPause) {
		if err := retry.Pause(ctx, min(wait, time.Until(deadline))); err != nil {
			return err
		}
		last = time.Now().After(deadline)
		if doubts, owed, err = f.confirm(ctx, doubts); err != nil {
			return err
		}
	}
	for _, v := range doubts {
		if v.Seq = f.seq; owed {
			v.Detail += ", while input for the thread waits for dispatch"
			f.report.list(&f.report.Overdue, listedPerFamily, v)
		} else {
			f.violate(v)
		}
	}
	return nil
}

// confirm returns the doubts that another look repeats, and whether dispatch had
// input to decide just before or after it.
func (f *family) confirm(ctx context.Context, doubts []Violation) (left []Violation, owed bool, err error) {
	inbox := "belay.inbox.*.*." + f.ref.String() + ".*"
	before, err := f.store.has(ctx, contracts.StreamInbox, inbox)
	if err != nil {
		return nil, false, err
	}
	again, err := f.look(ctx)
	if err != nil {
		return nil, false, err
	}
	after, err := f.store.has(ctx, contracts.StreamInbox, inbox)
	repeated := make(map[Violation]bool, len(again))
	for _, v := range again {
		repeated[v] = true
	}
	return slices.DeleteFunc(doubts, func(v Violation) bool { return !repeated[v] }), before || after, err
}
