package thread_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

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
	"report {closing idle|closing shutdown|closing failure error=x|released|released read=no|unproven|text}, {|ask c{old}}",
	"report {finished|released|ready|call c{new}} {epoch=1|epoch=9|node=n2|number=1}", "repeat",
	"screen q{request} {||allow|deny}", "answer q{request} {allow|deny}",
	"tick {1s|1s|1s|61s} {|||||n1=|n1=i2}",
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

var mishaps = []string{"stop s{new}", "send m{new} {steer|restart}", "report released {|read=no}", "report closing idle", "tick n1="}

type dice struct {
	*rand.Rand
	count int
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
			word = cmp.Or(d.duty([]string{"", "steerable", "batching"}[r.IntN(3)]), "report text")
			if d.family.View().Status == contracts.StatusIdle {
				word = "send m{new}"
			}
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
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d, r := newDriver(t), dice{Rand: rand.New(rand.NewPCG(seed, 0))} //nolint:gosec // A seed must repeat its run.
			var transcript []string
			defer func() {
				if t.Failed() {
					t.Log("\n" + strings.Join(transcript, "\n"))
				}
			}()
			d.do("send m0")
			for range 150 {
				step := r.step(d, [][]string{steps, pausingSteps}[seed%2])
				transcript = append(transcript, step)
				// A node settles each steer before it reports the end of the turn.
				if !d.family.Orders("").Claimed {
					d.steers = nil
				}
				transcript[len(transcript)-1] += " -> " + d.do(step)
			}

			d.heal()
			require.Empty(t, those(d.audit.stops, "waiting"))
			require.True(t, d.family.View().Held || len(those(d.audit.messages, "queued")) == 0)
			d.do("resume")
			d.heal()
			require.Equal(t, contracts.StatusIdle, d.family.View().Status)
			require.Empty(t, those(d.audit.messages, "queued"))
			d.audit.atRest()
		})
	}
}

// duty is what the effects ask of a node besides running the agent, or "".
func (d *driver) duty(agent string) string {
	fx := d.family.Effects()
	switch orders := fx.Seats[0].Orders; {
	case orders.Teardown:
		return "report released"
	case orders.Claimed && orders.Launch != nil:
		return "report ready " + agent
	case len(fx.Work) > 0:
		return "claim node=" + fx.Work[0].Node
	}
	return ""
}

// heal plays sound services, which do what the effects ask and nothing else,
// and people who answer nothing.
func (d *driver) heal() {
	for range 1000 {
		fx := d.family.Effects()
		switch duty := d.duty("steerable"); {
		case duty != "":
			d.do(duty)
		case fx.Seats[0].Orders.Claimed:
			d.do("report finished")
		case len(fx.Screenings) > 0:
			d.do("screen " + fx.Screenings[0].Request.ID)
		case !fx.Watch.At.IsZero():
			d.do("tick " + max(0, fx.Watch.At.Sub(d.now)).String())
		default:
			return
		}
	}
	require.Fail(d.t, "the family never comes to rest")
}
