package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Sleep is a time in which the whole deployment stood still, so that no agent could
// work and no person could answer.
type Sleep struct{ From, Until time.Time }

// DecideAfter is Decide for a deployment that has slept. It first moves the family's
// deadlines by the sleeps since its last event, so that no input can find them passed.
func (f *Family) DecideAfter(sleeps []Sleep, in Input, now time.Time) Decision {
	var slept time.Duration
	for _, s := range sleeps {
		if !s.Until.After(now) {
			slept += max(0, min(s.Until.Sub(s.From), s.Until.Sub(f.UpdatedAt)))
		}
	}
	// A Loss is about this very state.
	if _, loss := in.(Loss); loss || slept < time.Millisecond || !f.onTheClock() {
		return f.Decide(in, now)
	}
	woken := &draft{Family: f.clone(), now: now.UTC()}
	woken.emit(woken.Threads[0], "", &contracts.ThreadSlept{SleptMS: slept.Milliseconds()})
	decision := woken.Family.Decide(in, now)
	decision.Events = append(woken.change.Events, decision.Events...)
	return decision
}

// onTheClock reports whether the family has a deadline that a sleep moves.
func (f *Family) onTheClock() bool {
	return slices.ContainsFunc(f.Requests, func(r Request) bool { return r.State == contracts.StatePending }) ||
		slices.ContainsFunc(f.Threads, func(t *Thread) bool {
			return t.Env != nil && !t.quarantined() && (t.closing() || !earliest(f.overtimeAt(t), f.silentAt(t)).IsZero())
		})
}

// slept moves the deadlines whose passing would cost a run, a call or a request. Those
// of schedules and usage limits are times of day, and a pause costs nothing.
func (f *Family) slept(d time.Duration) {
	for i := range f.Requests {
		if r := &f.Requests[i]; r.State == contracts.StatePending {
			r.ExpiresAt, r.ClosureTimeout = r.ExpiresAt.Add(d), r.ClosureTimeout+d
		}
	}
	for _, t := range f.Threads {
		if t.claimed() {
			t.Run.StartedAt = t.Run.StartedAt.Add(d)
		}
		if t.closing() {
			t.Env.ClosingAt = t.Env.ClosingAt.Add(d)
		}
		if t.Env != nil {
			t.Env.HeardAt = t.Env.HeardAt.Add(d)
		}
	}
}
