package thread

import (
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Spent is what a family has used since the last message that no agent sent.
type Spent struct {
	Wakeups int
	Tokens  int64
	Cost    float64
}

// spend notes what an event of t counts against the limits.
func (f *Family) spend(t *Thread, e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		if data.Origin != contracts.OriginAgent && data.Origin != contracts.OriginMCP {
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
	}
}

// enforceLimits stops a family that has passed one.
func (d *draft) enforceLimits() {
	for _, t := range d.Threads {
		reason := d.breach(t)
		if reason == "" {
			continue
		}
		// What a person started on a child is stopped by itself.
		root := d.Threads[0]
		if reached, _ := d.reach(root, true); !t.Personal && t.Run != nil && slices.Contains(reached, t) {
			t = root
		}
		d.cover(t, true, d.ownID("limit"), reason)
	}
}

func (d *draft) breach(t *Thread) string {
	if !d.active(t) && (t.next() == nil || d.paused(t)) || t.closing() || t.quarantined() || d.stopOn(t) != nil {
		return ""
	}
	passed := func(at time.Time) bool { return !at.IsZero() && !d.now.Before(at) }
	switch limits := d.Limits; {
	case limits.Tokens > 0 && d.Spent.Tokens > limits.Tokens:
		return fmt.Sprintf("the family used %d tokens, and limits.tokens is %d", d.Spent.Tokens, limits.Tokens)
	case limits.Cost > 0 && d.Spent.Cost > limits.Cost:
		return fmt.Sprintf("the family cost %.4g, and limits.cost is %.4g", d.Spent.Cost, limits.Cost)
	case passed(d.overtimeAt(t)):
		return fmt.Sprintf("run %s took longer than limits.run_time, %s", t.Run.ID, millis(limits.RunTimeMS))
	case passed(d.silentAt(t)):
		return fmt.Sprintf("agent %s said nothing for limits.silence, %s", t.Setup.Agent, millis(limits.SilenceMS))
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
