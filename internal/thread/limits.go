package thread

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// This file is the one place where agents' reports become usage. Limits, run.ended, a
// thread's view and projection's sums all have their figures from it.

const (
	// mostReported caps an agent's figures, so that no sum of them overflows.
	mostReported = 1e12
	// mostCurrencies bounds the state, whatever an agent makes up.
	mostCurrencies = 8
)

// Bills returns what each event of a change to f adds to the family's usage, but for
// the count of runs.
func (f *Family) Bills(c Change) iter.Seq2[contracts.Event, contracts.Usage] {
	return func(yield func(contracts.Event, contracts.Usage) bool) {
		if c.Deletes() || !slices.ContainsFunc(c.Events, billable) {
			return
		}
		next := f.Apply(Change{Mark: c.Mark})
		for _, e := range c.Events {
			if billable(e) && !yield(e, next.bill(next.thread(e.Child), e)) {
				return
			}
			next.apply(e)
		}
	}
}

func billable(e contracts.Event) bool {
	switch data := e.Data.(type) {
	case *contracts.AgentUsage:
		return true
	case *contracts.RunEnded:
		return data.Usage != nil && data.Usage.Partial
	}
	return false
}

// bill returns what a billable event of t adds.
func (f *Family) bill(t *Thread, e contracts.Event) contracts.Usage {
	report, ok := e.Data.(*contracts.AgentUsage)
	if !ok {
		return contracts.Usage{Partial: true}
	}
	sane := func(tokens int64) int64 { return min(max(tokens, 0), mostReported) }
	bill := contracts.Usage{
		InputTokens: sane(report.InputTokens), OutputTokens: sane(report.OutputTokens),
		ThoughtTokens:   sane(report.ThoughtTokens),
		CacheReadTokens: sane(report.CacheReadTokens), CacheWriteTokens: sane(report.CacheWriteTokens),
		Partial: report.Partial,
	}
	// A node that does not state the coverage is too old to pass on cached tokens.
	if host := f.payer(t, e); bill.Tokens() > 0 && host != nil && host.Env != nil {
		bill.Partial = bill.Partial || host.Env.Tokens == "" || host.Env.Tokens == contracts.CoverageSome
	}

	// The cost is a total. One that has fallen was started again by a new process.
	cost := report.Cost
	if cost >= t.Cost {
		cost -= t.Cost
	}
	switch _, known := f.Usage.Cost[report.Currency]; {
	case cost > 0 && (known || len(f.Usage.Cost) < mostCurrencies):
		bill.Cost = map[string]float64{report.Currency: min(cost, mostReported)}
	case cost > 0:
		bill.Partial = true
	}
	return bill
}

// payer returns the thread whose process an event of t came from, or nil if that is gone.
func (f *Family) payer(t *Thread, e contracts.Event) *Thread {
	if e.Run == "" && t.native() && t.Live {
		return f.host(t.Epoch)
	}
	return t
}

// usageOfRun is for the end of t's run.
func (t *Thread) usageOfRun() *contracts.Usage {
	usage := t.Run.Usage
	if t.mayHaveGotPrompt() {
		switch t.Env.Tokens {
		case contracts.CoverageSome, contracts.CoverageNone:
			usage.Partial = true
		case contracts.CoverageUnknown:
			usage.Partial = usage.Partial || usage.Tokens() == 0 || t.quarantined()
		case contracts.CoverageAll:
			usage.Partial = usage.Partial || t.quarantined()
		case contracts.CoverageNoModel:
		}
	}
	if usage.Tokens() == 0 && usage.Cost == nil && !usage.Partial {
		return nil
	}
	usage.Runs = 1
	return &usage
}

// meter adds what an event cost to the sums of its family, its run and its session.
func (f *Family) meter(t *Thread, e contracts.Event) {
	if !billable(e) {
		return
	}
	bill := f.bill(t, e)
	f.Usage = f.Usage.Plus(bill)
	f.Spent.Tokens += bill.Tokens()
	for _, cost := range bill.Cost {
		f.Spent.Cost += cost
	}
	if payer := f.payer(t, e); payer != nil && payer.prompted() {
		payer.Run.Usage = payer.Run.Usage.Plus(bill)
	}
	bill.Cost = nil
	t.Tokens = t.Tokens.Plus(bill)
}

// Spent is what a family has used since its work was last begun from outside.
type Spent struct {
	Wakeups int
	Tokens  int64
	Cost    float64
}

// beginsNewWork reports whether a message starts the count against the limits anew. A
// program's does so only once the old work has come to rest. Otherwise a schedule would
// keep a runaway family going.
func (f *Family) beginsNewWork(m contracts.Message) bool {
	outside := m.Origin != contracts.OriginAgent && m.Origin != contracts.OriginMCP && m.Continues == ""
	atWork := func(t *Thread) bool { return t.Run != nil || t.Live || t.Due || t.resting() }
	return m.Origin == contracts.OriginUser || outside && !slices.ContainsFunc(f.Threads, atWork)
}

// noteActivity counts an event against the limits on an agent's silence and output.
func (f *Family) noteActivity(t *Thread, e contracts.Event) {
	switch e.Data.(type) {
	case *contracts.CommandRefused, *contracts.ModelWaiting: // Neither breaks the agent's silence.
		return
	default:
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
	contracts.CoverageNone: "limits.%[1]s cannot stop agent %[2]s, which does not report its %[1]s. " +
		"limits.run_time can.",
	contracts.CoverageSome: "limits.%[1]s may stop agent %[2]s late, as it reports only a part of its %[1]s. " +
		"limits.run_time does not depend on reports.",
	contracts.CoverageUnknown: "limits.%[1]s stops agent %[2]s only if that reports its %[1]s, which Belay cannot know. " +
		"limits.run_time does not depend on reports.",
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
			d.beginStop(d.stoppedForLimit(t), true, d.ownID("limit"), reason)
		}
	}
}

// stoppedForLimit is the root, except that what a person started on a child is stopped by itself.
func (f *Family) stoppedForLimit(t *Thread) *Thread {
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
	passed := func(at time.Time) bool { return !at.IsZero() && !d.world.Now.Before(at) }
	switch {
	case !d.stoppable(t):
		return ""
	case passed(d.overtimeAt(t)):
		return fmt.Sprintf("run %s took longer than limits.run_time, %s", t.Run.ID, millis(d.Limits.RunTimeMS))
	case passed(d.silentAt(t)):
		return fmt.Sprintf("agent %s said nothing for limits.silence, %s", t.Setup.Agent, millis(d.Limits.SilenceMS))
	case d.Limits.Output > 0 && t.Env != nil && t.Env.Output > d.Limits.Output:
		return fmt.Sprintf(
			"agent %s put out %d bytes in one run, and limits.output is %d", t.Setup.Agent, t.Env.Output, d.Limits.Output)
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
	switch {
	case silence == 0, t.closing(), !t.prompted() && len(f.natives(t)) == 0,
		t.prompted() && len(t.Run.Awaits) > 0, f.waitsForPeople(t),
		!t.prompted() && slices.ContainsFunc(f.Requests, hostsOf(t)):
		return time.Time{}
	}
	// In steps, so that the watch is not written anew for every piece of output.
	step := silence / 8
	return t.Env.HeardAt.Truncate(step).Add(step + silence)
}

// eventBytes is about what an event takes besides its text. It makes a flood of
// empty events count too.
const eventBytes = 128

// weigh keeps count of a run's output, in the journal and in the object store.
func (e *Env) weigh(data contracts.Payload) {
	size := eventBytes
	switch data := data.(type) {
	case *contracts.RunDispatched, *contracts.RunEnded:
		e.Output = 0
		return
	case *contracts.AgentText:
		size += len(data.Text)
	case *contracts.AgentThought:
		size += len(data.Text)
	case *contracts.AgentNotice:
		size += len(data.Text)
	case *contracts.SetupOutput:
		size += len(data.Text)
	case *contracts.AgentPlan:
		for _, entry := range data.Entries {
			size += len(entry.Text)
		}
	case *contracts.ToolStarted:
		size += data.Size() + blobSize(data.Whole)
	case *contracts.ToolUpdated:
		size += data.Size() + blobSize(data.Whole)
	case *contracts.RequestRaised:
		size += data.Size() + blobSize(data.Whole) + len(data.Schema)
	case *contracts.ToolEnded:
		size += len(data.Output) + blobSize(data.Whole)
	case *contracts.AgentUsage, *contracts.TaskAnswered, *contracts.ModelWaiting:
	default:
		return
	}
	e.Output += int64(size)
}

func blobSize(b *contracts.Blob) int {
	if b == nil {
		return 0
	}
	return b.Size
}
