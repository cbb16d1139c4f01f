package thread

import (
	"cmp"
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
		outside := data.Origin != contracts.OriginAgent && data.Origin != contracts.OriginMCP && data.Continues == ""
		if data.Origin == contracts.OriginUser || outside && f.atRest() {
			f.Spent = Spent{}
		}
	case *contracts.QueueResumed:
		f.Spent = Spent{}
	case *contracts.MessageDelivered:
		if len(data.Results) > 0 || data.Unprompted {
			f.Spent.Wakeups++
		}
	default:
	}
	switch e.Data.(type) {
	case *contracts.CommandRefused, *contracts.ModelWaiting: // Neither breaks the agent's silence.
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
	return !slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.Run != nil || t.Live || t.Due || t.resting() })
}

// limitsFrom returns the family's limits once a node with the limits given has its root.
// One that the node leaves unset stays as it was, so that no move lifts it.
func (f *Family) limitsFrom(node contracts.Limits) *contracts.Limits {
	node.Tokens, node.Cost = cmp.Or(node.Tokens, f.Limits.Tokens), cmp.Or(node.Cost, f.Limits.Cost)
	node.RunTimeMS, node.SilenceMS = cmp.Or(node.RunTimeMS, f.Limits.RunTimeMS), cmp.Or(node.SilenceMS, f.Limits.SilenceMS)
	node.Output = cmp.Or(node.Output, f.Limits.Output)
	return &node
}

// shortfalls say why a limit cannot rest on an agent's reports.
var shortfalls = map[contracts.Coverage]string{
	contracts.CoverageNone:    "limits.%[1]s cannot stop agent %[2]s, which does not report its %[1]s. limits.run_time can.",
	contracts.CoverageSome:    "limits.%[1]s may stop agent %[2]s late, as it reports only a part of its %[1]s. limits.run_time does not depend on reports.",
	contracts.CoverageUnknown: "limits.%[1]s stops agent %[2]s only if that reports its %[1]s, which Belay cannot know. limits.run_time does not depend on reports.",
}

// warnOfLimits says which limits an agent that is new to the thread could pass unnoticed.
func (d *draft) warnOfLimits(t *Thread, ready *contracts.EnvironmentReady) {
	warn := func(name string, set bool, coverage contracts.Coverage) {
		if format := shortfalls[coverage]; set && format != "" && t.claimed() && t.Worked.Agent != t.Setup.Agent {
			d.emit(t, t.Run.ID, &contracts.AgentNotice{Text: fmt.Sprintf(format, name, t.Setup.Agent)})
		}
	}
	warn("tokens", d.Limits.Tokens > 0, ready.Tokens)
	warn("cost", d.Limits.Cost > 0, ready.Cost)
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
