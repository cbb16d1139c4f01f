package thread_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

var seeds = flag.Uint64("seeds", 96, "how many random families to try")

// steps are drawn with no regard for what would make sense. {new} is a fresh
// number, {old} a recent one, and {a|b} a choice.
var steps = []string{
	"send m{new} {auto|auto|queue|steer|steer|restart} origin={user|user|system}",
	"send m{new} {auto|steer}",
	"{promote|remove|move} m{old}", "move m{old} before=m{old}", "edit m{old} other",
	"stop s{new} {||run=r1|run=r2|child=x}", "resume", "recover {|gone=n1}",
	"claim", "claim", "claim", "claim {r1|r2|} {node=n2|life=i2|epoch=0|epoch=1}",
	"report ready {steerable|steerable|} {|read=no}", "report ready steerable",
	"report call c{new}, ask c{old}, {text|usage|update c{old}}", "report call c{new}, ask c{last}",
	"report {result c{old}|withdraw|decline|text read=no}", "report decline",
	"report finished {||error=x} {|read=no}, {|text|call c{new}|released}",
	"report {closing idle|closing shutdown|closing failure error=x|fenced|fenced read=no|released|released read=no|unproven|text}, {|ask c{old}}",
	"report {finished|released|ready|call c{new}} {epoch=1|epoch=9|node=n2|number=1}", "repeat",
	"screen q{request} {||allow|deny}", "answer q{request} {allow|deny} {|||life=i2}",
	"tick {1s|1s|1s|61s} {|||||n1=|n1=i2} {|||slept=8h}",
}

// pausingSteps are mostly what a sound node would do, so that runs get as far as
// pausing and continuing, again and again. {next} is that node's next step, and
// {other} one of the mishaps.
var pausingSteps = []string{
	"{next}", "{next}", "{next}", "{next}", "{next}", "{next}",
	"report call c{new} {|running} {||read=no}, {ask|ask|ask|question|tool} c{last} {|||||late} for={a|a|b|b|c|?} {|||patience=1m}",
	"report call c{new}, ask c{last} for={a|b}, call c{new}, ask c{last} for={a|b|c}",
	"report {result c{old} completed {|late}|call c{new} {|running}|update c{old} running|withdraw} {|read=no}",
	"screen q{request} {|||allow|deny} park={0s|5m} expire={10m|24h}", "screen q{request} park={0s|5m}",
	"answer q{request} {allow|allow|allow remember=thread|deny|value=red} actor=ann {|||after=6m}", "answer q{request} allow",
	"tick {1s|5m|5m|36m}",
	"{report finished {||error=x}|report finished|send m{new}|send m{new}|resume|recover|{other}}",
}

var mishaps = []string{"stop s{new}", "send m{new} {steer|restart}", "report released {|read=no}", "report closing idle", "report fenced {|read=no}", "tick n1="}

// familySteps keep several agents at work. {seat} is any thread, {busy} one with
// a prompted agent, and {child} any child.
var familySteps = []string{
	"{duty}", "{duty}", "{duty}", "{duty}", "{duty}", "{duty}",
	"{busy}report start_task {|read=no}, {|start_task|finished}", "{busy}report start_task {|checkout=yes}",
	"{{busy}report {saved {new}|saved {old}|unsaved|unsaved, remade}|drain {|n1|n1 tick=late}}",
	"{busy}report {check_task|wait_task|wait_task|message_task|stop_task} {{child}|{child}|} {|read=no}, {||withdraw}",
	"{busy}report text {||read=no}, finished {||||error=x}", "{busy}report text, finished",
	"{busy}report subagent sub={a|b|c} parent={|a} {|read=no}, {text|usage tokens=40|subagent completed} sub={a|b}",
	"{seat}report call k{new} sub={a|b|}, ask k{last} sub={a|b|} {|read=no}, {|withdraw|result k{last} sub=a}",
	"{seat}report subagent {completed|failed} sub={a|b|c}",
	"screen q{request} {|||allow} park={0s|5m}", "answer q{request} {allow|deny}",
	"{seat}send m{new} {auto|queue|steer|restart} origin={user|user|system}",
	"{seat}{stop s{new}|stop s{new}|resume|resume|recover|{promote|remove} {queued}|report decline}",
	"{seat}report {closing idle|closing failure error=x|released read=no|unproven|text|usage tokens=40}",
	"{tick {1s|3s|3s|61s|5m} {|||||||n1=}|schedule w{new} at=2030-01-01T00:01}",
}

// workSteps bring the family to rest often, so that it can be saved, rewound and moved.
// {owner} is a thread with a chore.
var workSteps = []string{
	"{duty}", "{duty}", "{duty}", "{duty}", "{duty}",
	"{busy}report {saved {new}|saved {new} found|saved {old}|saved {new} omit=big|unsaved|text}, finished", "{busy}report saved {new}, finished",
	"{busy}report {finished|finished|start_task {|checkout=yes}}",
	"{seat}report {saved {new}|unsaved|text}, {closing idle|closing idle|released|unproven}",
	"{owner}chore {|{new}|{old}|gone|failed|stuck} {||omit=big} {|||||id=1|node=n2}", "repeat",
	"{|{seat}}send m{new}", "{resume|resume|stop s{new}|recover {|gone=n1}|tick 1s {||n1=}}",
	"save {||discard=yes} {|||node=n1|node=n2}", "{archive {|discard=yes}|unarchive|unarchive}",
	"rewind {r1|r{1|2|3|4}|undo=|undo=w{1|2}}", "rewind {r1|undo=}", "drain {||n1|n1|gone=n1}",
}

// agentSteps are about what an agent does by itself, and what it is set to.
var agentSteps = []string{
	"{duty}", "{duty}", "{duty}", "{duty}", "{duty}", "{duty}",
	"{seat}send m{new} {auto|auto|queue|steer|restart} {||model={large|small|default}|effort=low|plan={yes|no}|agent={shell|other}|approvals={ask|auto}} origin={user|user|system}",
	"{busy}report {text|usage tokens=5 cost={1|2|3}|waiting}, finished {||refusal|cause=login|cause=unsupported|cause=usage_limit reset={1m|-1m}|cause=usage_limit}",
	"{busy}report {|began,} finished {||cause=usage_limit reset=1m} {|||read=no}", "{busy}report {start_task|start_task|subagent sub=a|call c{new}, ask c{last} {|plan=steps}}",
	"{seat}report {began|began|began, background|background make|offer {|open|planning}|chose model=small|chose plan={yes|no}|title t{new}|session s{new} cleared|usage cost=1}",
	"{seat}report {subagent completed sub=a|closing idle|closing failure {error=x|cause=unsupported}|released}",
	"{seat}{stop s{new}|resume|resume|recover|{promote|remove} {queued}}",
	"{tick {1s|61s|16m} {|||||||n1=}|drain {||n1}|screen q{request} park=0s|answer q{request} allow|rewind r1|archive|unarchive}",
}

// hostSteps have connections come and go at any time.
var hostSteps = []string{
	"{duty}", "{duty}", "{duty}", "{duty}",
	"{seat}report {|call c{new} running,} connect {a|a|b|c} {|||gone} {|||run=} {|||read=no}", "{seat}report connect {a|b|h{new}}",
	"{busy}report {text|finished|finished|finished error=x|start_task|call c{new}, ask c{last}|result c{old}}",
	"screen q{request} {|||allow|deny} park={0s|5m} expire={10m|24h}", "screen q{request} park={0s|5m}",
	"answer q{request} {allow|allow|allow remember=thread|deny}", "tick {1s|5m|6m|36m}", "{|{seat}}send m{new}",
	"{{seat}report closing {failure error=x|shutdown|idle}|{seat}resume|recover|{other}|remove {queued}|{archive|unarchive|rewind r1}}",
}

var familyLimits = []string{"limits", "limits", "limits depth=2 tasks=3 wakeups=1", "limits tokens=100 silence=1m run_time=4m"}

type dice struct {
	*rand.Rand
	count int
}

func (r *dice) pick(choices []string, otherwise string) string {
	if len(choices) == 0 {
		return otherwise
	}
	return choices[r.IntN(len(choices))]
}

func (r *dice) step(d *driver, steps []string) string {
	step := steps[r.IntN(len(steps))]
	for {
		before, rest, found := strings.Cut(step, "}")
		if !found {
			return step
		}
		open := strings.LastIndex(before, "{")
		var word string
		switch choices := strings.Split(before[open+1:], "|"); choices[0] {
		case "new":
			r.count++
			word = strconv.Itoa(r.count)
		case "next":
			word = r.pick(d.duties([]string{"", "steerable", "batching"}[r.IntN(3)]), "report text")
			if d.family.View().Status == contracts.StatusIdle {
				word = "send m{new}"
			}
		case "duty":
			word = r.pick(d.duties("steerable"), "{busy}report")
		case "seat":
			word = prefix(r.pick(d.threads(func(wire.Orders) bool { return true }), ""))
		case "busy":
			word = prefix(r.pick(d.threads(func(o wire.Orders) bool { return o.Claimed && o.Launch == nil }), ""))
		case "owner":
			word = prefix(r.pick(d.threads(func(o wire.Orders) bool { return o.Chore != nil }), ""))
		case "child":
			word = fmt.Sprint("c", 1+r.IntN(len(d.family.Threads)))
		case "queued":
			word = r.pick(those(d.audit.messages, "queued"), "none")
		case "other":
			word = mishaps[r.IntN(len(mishaps))]
		case "last":
			word = strconv.Itoa(r.count)
		case "old":
			word = strconv.Itoa(r.count - r.IntN(4))
		case "request":
			word = strconv.FormatUint(d.family.Asks+1-r.Uint64N(3), 10)
		default:
			word = choices[r.IntN(len(choices))]
		}
		step = before[:open] + word + rest
	}
}

func TestGuaranteesHoldUnderRandomInput(t *testing.T) {
	kinds := [][]string{steps, pausingSteps, familySteps, workSteps, agentSteps, hostSteps}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d, r := newDriver(t), dice{Rand: rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // A seed must repeat its run.
			var transcript []string
			defer func() {
				if t.Failed() {
					t.Log("\n" + strings.Join(transcript, "\n"))
				}
			}()
			d.given(when(seed%6 == 2, r.pick(familyLimits, "")+"; ") + "send m0")
			told := outcomes{}
			for n := range 150 {
				step := r.step(d, kinds[seed%6])
				transcript = append(transcript, step)
				// A node settles each steer before it reports the end of the turn.
				for child, seat := range d.seats {
					if !d.family.Orders(child).Claimed {
						seat.steers = nil
					}
				}
				transcript[len(transcript)-1] += " -> " + d.do(step)
				told.requireSteady(d, n%10 == 0)
			}

			d.drained = thread.Drained{}
			d.do("unarchive")
			if seed/6%2 == 1 {
				transcript = append(transcript, d.restoreAndRest())
			}
			d.heal()
			require.Empty(t, those(d.audit.stops, "waiting"))
			told.requireEnded(d, true)
			d.resumeAll()
			told.requireEnded(d, false)
			require.Empty(t, those(d.audit.messages, "queued"))
			for d.child = range d.audit.members {
				require.Equal(t, contracts.StatusIdle, d.view().Status)
			}
			d.audit.atRest()
			require.Empty(t, d.audit.auditor.Outstanding())
		})
	}
}
