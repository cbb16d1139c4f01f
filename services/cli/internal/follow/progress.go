package follow

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// progress is how far a message and all that follows from it have got. It only reads events.
type progress struct {
	// seq is that of the last event.
	seq  uint64
	fate fate
	// aftermath is nil unless the command stays for it, and account unless it gives a result.
	aftermath *aftermath
	account   *account
	// begun is set once the message has had a run.
	begun bool
}

// progressOf follows the message that got the receipt, or with no message, what the thread is in the middle of.
func progressOf(before contracts.Thread, receipt contracts.Receipt, aftermath *aftermath) progress {
	p := progress{seq: before.Seq, fate: fateFrom(before), aftermath: aftermath}
	if p.fate.message, p.fate.accepted = receipt.Message, receipt.Seq; receipt.Message == "" {
		p.fate, _ = fateOfUnfinished(before)
		p.begun = true
	}
	return p
}

// advance takes the next event, and reports whether there is nothing left to wait for.
func (p *progress) advance(e contracts.Event) (over bool) {
	ours := p.counts(e) // The end of a run is the run's, and so is its delivery.
	p.seq, over = e.Seq, p.fate.see(e)
	if p.aftermath != nil {
		p.aftermath.see(e, &p.fate)
	}
	if p.begun = p.begun || p.fate.run != ""; p.account != nil {
		p.account.see(e, p.begun && (ours || p.counts(e)))
	}
	if p.lingers() {
		return p.aftermath.over()
	}
	return over
}

// lingers reports whether only the aftermath is left. A message that never ran has none,
// and after a restart it is another's.
func (p *progress) lingers() bool {
	return p.aftermath != nil && p.fate.end != nil && p.fate.end.Outcome != contracts.RunRestarted
}

// quarantined reports whether the message, or a wake-up of its aftermath, is kept back by a quarantine.
func (p *progress) quarantined() bool {
	if !p.lingers() {
		return p.fate.quarantined && p.fate.end == nil && !p.fate.removed
	}
	return p.aftermath.stop == nil && slices.ContainsFunc(p.aftermath.wakeups, func(w *wakeup) bool { return w.ours && w.quarantined })
}

// owns reports whether a run is the message's, or one in which the agent wakes to what that began.
func (p *progress) owns(run string) bool {
	return run != "" && (run == p.fate.run || p.aftermath != nil && p.aftermath.wakes(run))
}

// ownsRequest reports whether an open request is from one of those runs, or from their children.
func (p *progress) ownsRequest(id string) bool {
	return p.aftermath != nil && p.aftermath.share.hasRequest(id)
}

// counts reports whether an event belongs in the result.
func (p *progress) counts(e contracts.Event) bool {
	if settled, ok := e.Data.(*contracts.RequestSettled); ok {
		return p.ownsRequest(settled.Request)
	}
	if e.Child == "" && e.Run != "" {
		return p.owns(e.Run)
	}
	return p.aftermath != nil && p.aftermath.share.has(e.Child)
}
