package thread

import (
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Spent is what a family has used since its work was last begun from outside.
type Spent struct {
	Wakeups int
	Tokens  int64
	Cost    float64
}

// spend notes what an event of t counts against the limits.
func (f *Family) spend(t *Thread, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		// A program's message begins new work only if the old has come to rest.
		// Otherwise a schedule would keep a runaway family going.
		outside := data.Origin != contracts.OriginAgent && data.Origin != contracts.OriginMCP
		if data.Origin == contracts.OriginUser || outside && f.atRest() {
			f.Spent = Spent{}
		}
	case *contracts.QueueResumed:
		f.Spent = Spent{}
	case *contracts.MessageDelivered:
		if len(data.Results) > 0 {
			f.Spent.Wakeups++
		}
	case *contracts.AgentUsage:
		f.Spent.Tokens += max(data.InputTokens, 0) + max(data.OutputTokens, 0)
		// The agent reports a total, which may or may not start again with a new process.
		if data.Cost >= t.Cost {
			f.Spent.Cost, t.Cost = f.Spent.Cost+data.Cost-t.Cost, data.Cost
		} else if data.Cost > 0 {
			f.Spent.Cost, t.Cost = f.Spent.Cost+data.Cost, data.Cost
		}
	default:
	}
	if _, refused := e.Data.(*contracts.CommandRefused); refused {
		return
	}
	if e.Run == "" && t.native() {
		t = f.host(t.Epoch)
	} else if e.Run == "" {
		return
	}
	if t != nil && t.Env != nil {
		t.Env.HeardAt = e.Time
		t.Env.weigh(e.Data)
	}
}

func (f *Family) atRest() bool {
	return !slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.Run != nil || t.Live || t.Due })
}

// enforceLimits stops a family that has passed one.
func (d *draft) enforceLimits() {
	for _, t := range d.Threads {
		if reason := d.breach(t); reason != "" && !d.full() {
			d.cover(d.culprit(t), true, d.ownID("limit"), reason)
		}
	}
}

// culprit is the root, except that what a person started on a child is stopped by itself.
func (f *Family) culprit(t *Thread) *Thread {
	personal := t.Personal
	if !f.active(t) {
		personal = t.next().Origin == contracts.OriginUser
	}
	if reached, _ := f.reach(f.Threads[0], true); personal || !slices.Contains(reached, t) {
		return t
	}
	return f.Threads[0]
}

// stoppable reports whether t works or is about to, and nothing is ending that.
func (f *Family) stoppable(t *Thread) bool {
	return (f.active(t) || t.next() != nil && !f.paused(t)) && !t.closing() && !t.quarantined() && f.stopOn(t) == nil
}

func (d *draft) breach(t *Thread) string {
	passed := func(at time.Time) bool { return !at.IsZero() && !d.now.Before(at) }
	switch {
	case !d.stoppable(t):
		return ""
	case passed(d.overtimeAt(t)):
		return fmt.Sprintf("run %s took longer than limits.run_time, %s", t.Run.ID, millis(d.Limits.RunTimeMS))
	case passed(d.silentAt(t)):
		return fmt.Sprintf("agent %s said nothing for limits.silence, %s", t.Setup.Agent, millis(d.Limits.SilenceMS))
	case d.Limits.Output > 0 && t.Env != nil && t.Env.Output > d.Limits.Output:
		return fmt.Sprintf("agent %s put out %d bytes in one run, and limits.output is %d", t.Setup.Agent, t.Env.Output, d.Limits.Output)
	}
	return d.overspent()
}

func (f *Family) overspent() string {
	switch {
	case f.Limits.Tokens > 0 && f.Spent.Tokens > f.Limits.Tokens:
		return fmt.Sprintf("the family used %d tokens, and limits.tokens is %d", f.Spent.Tokens, f.Limits.Tokens)
	case f.Limits.Cost > 0 && f.Spent.Cost > f.Limits.Cost:
		return fmt.Sprintf("the family cost %.6g, and limits.cost is %.6g", f.Spent.Cost, f.Limits.Cost)
	}
	return ""
}

// active reports whether t has a run, or subagents that have outlived one.
func (f *Family) active(t *Thread) bool { return t.Run != nil || len(f.natives(t)) > 0 }

func (f *Family) overtimeAt(t *Thread) time.Time {
	if f.Limits.RunTimeMS == 0 || !t.claimed() || t.closing() {
		return time.Time{}
	}
	return t.Run.StartedAt.Add(millis(f.Limits.RunTimeMS))
}

// silentAt is zero while the agent has reason to say nothing.
func (f *Family) silentAt(t *Thread) time.Time {
	silence := millis(f.Limits.SilenceMS)
	if silence == 0 || t.closing() || !t.prompted() && len(f.natives(t)) == 0 || t.prompted() && len(t.Run.Awaits) > 0 || f.waitsForPeople(t) {
		return time.Time{}
	}
	// In steps, so that the watch is not written anew for every piece of output.
	step := silence / 8
	return t.Env.HeardAt.Truncate(step).Add(step + silence)
}
