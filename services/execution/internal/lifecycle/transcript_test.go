package lifecycle

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the transcripts with what happens now")

// situations are the steps that "given" lines refer to by name.
var situations = map[string]string{
	"reserving":  "item run=r1",
	"claiming":   "reserving; ok",
	"opening":    "claiming; orders run=r1 claimed epoch=1 launch; ok",
	"starting":   "opening; ok",
	"passing":    "starting; ok; orders run=r1 claimed epoch=1 prompt=3",
	"running":    "passing; ok",
	"finishing":  "running; replied",
	"reporting":  "finishing; ok saved",
	"warm":       "reporting; orders epoch=1; ok",
	"cancelling": "running; orders run=r1 claimed epoch=1 teardown",
	"confirming": "cancelling; ok; ok; ok saved; ok; ok",
}

// TestTranscripts plays testdata/*.txt. A line "= title" starts a new thread, "given a; b" takes
// steps, and "step -> actions [phase]" checks one. The steps "ok" and "fails" give the result of
// the slow action that is under way.
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			got := play(t, string(want))
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(got), 0o600))
				return
			}
			require.Equal(t, string(want), got)
		})
	}
}

func play(t *testing.T, transcript string) string {
	t.Helper()
	var out strings.Builder
	var p *player
	for line := range strings.Lines(transcript) {
		step, _, _ := strings.Cut(line, "->")
		switch step = strings.TrimSpace(step); {
		case step == "", step[0] == '#':
		case step[0] == '=':
			p = newPlayer(t)
		case strings.HasPrefix(step, "given "):
			p.given(strings.TrimPrefix(step, "given "))
		default:
			var words []string
			for _, action := range p.do(step) {
				if _, routine := action.(Expect); !routine {
					words = append(words, describe(action))
				}
			}
			result := strings.TrimSpace(fmt.Sprintf("%s [%s]", strings.Join(words, ", "), p.Phase))
			line = fmt.Sprintf("%-47s -> %s\n", step, result)
		}
		out.WriteString(line)
	}
	return out.String()
}

// player stands for the worker.
type player struct {
	State
	t *testing.T
	// slow is the action under way, or nil.
	slow            Action
	items, revision uint64
}

func newPlayer(t *testing.T) *player {
	t.Helper()
	return &player{t: t, State: State{Node: "n1", Incarnation: "disk.now", IdleTimeout: 10 * time.Minute, Phase: Idle}}
}

func (p *player) given(steps string) {
	for step := range strings.SplitSeq(steps, "; ") {
		if more, ok := situations[step]; ok {
			p.given(more)
		} else {
			p.do(step)
		}
	}
}

func (p *player) do(step string) (actions []Action) {
	p.State, actions = Step(p.State, p.event(step))
	for _, action := range actions {
		if isSlow(action) {
			require.Nil(p.t, p.slow, "%T begins during another slow action", action)
			p.slow = action
		}
	}
	require.Equal(p.t, p.slow == nil, slices.Contains([]Phase{Idle, Warm, Running}, p.Phase), p.Phase)
	return actions
}

func isSlow(action Action) bool {
	switch action.(type) {
	case Check, Reserve, Claim, Open, Pass, Save, Finish, Cancel, Kill, EndGit, Release, Flush, Prove, Send, DoChore, Remove:
		return true
	}
	return false
}

// options are the words of a step after its first: "name" or "name=value".
type options map[string]string

func (o options) has(name string) bool {
	_, ok := o[name]
	return ok
}

func (o options) or(name, otherwise string) string {
	if o.has(name) {
		return o[name]
	}
	return otherwise
}

func (o options) number(name string) uint64 {
	n, _ := strconv.ParseUint(o[name], 10, 64) // It is 0 if absent.
	return n
}

func (p *player) event(step string) Event {
	words, o := strings.Fields(step), options{}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		o[name] = value
	}
	switch words[0] {
	case "item":
		return Delivered{p.item(o)}
	case "orders":
		return Ordered{p.orders(o)}
	case "marker":
		return Stop{o.number("epoch")}
	case "shutdown":
		return Shutdown{map[string]Stage{"draining": Draining, "ending": Ending, "giving-up": GivingUp}[words[1]]}
	case "lapse":
		return Heartbeat{Lapsed: true}
	case "activity":
		return Activity{Subagents: o.has("subagents"), Background: o.has("background"), OwnTurn: o.has("own-turn")}
	case "visit":
		return Visit{Attached: o.has("attached")}
	case "replied":
		return Replied{}
	case "crashed":
		return Crashed{errors.New("the agent ended")}
	case "expired":
		return Expired{}
	case "ok":
		return p.result(o, nil)
	}
	require.Equal(p.t, "fails", words[0])
	return p.result(o, errors.New("it failed"))
}

// item is issued by the revision after the last orders, unless it is old.
func (p *player) item(o options) Item {
	p.items++
	work := wire.Work{
		Run: o["run"], Epoch: o.number("epoch"), Chore: o.number("chore"), Standby: o.has("standby"),
		Discard: wire.Discard{Before: o.number("discard")}, Revision: p.revision + 1,
	}
	if o.has("task") || work.Standby {
		work.Depth = 1
	}
	if o.has("old") {
		work.Revision = 1
	}
	return Item{Work: work, ID: p.items, Redelivered: o.has("again")}
}

// orders have the next revision, unless they are the same again.
func (p *player) orders(o options) wire.Orders {
	if !o.has("same") {
		p.revision++
	}
	orders := wire.Orders{
		Revision: p.revision, Run: o["run"], Claimed: o.has("claimed"), Epoch: o.number("epoch"),
		Teardown: o.has("teardown"), More: o.has("more"), Reports: o.number("reports"),
	}
	if orders.Epoch > 0 {
		orders.Node, orders.Incarnation, orders.Opener = o.or("node", p.Node), o.or("life", p.Incarnation), o.or("opener", "r1")
	}
	if o.has("launch") {
		orders.Launch = &wire.Launch{}
	}
	if o.has("chore") {
		orders.Chore = &wire.Chore{ID: o.number("chore"), Node: o.or("node", p.Node)}
	}
	for _, order := range []wire.Order{
		{Seq: o.number("prompt"), Prompt: &contracts.Message{}},
		{Seq: o.number("steer"), Steer: &contracts.Message{}},
		{Seq: o.number("reply"), Reply: &wire.Reply{}},
	} {
		if order.Seq > 0 {
			orders.Pending = append(orders.Pending, order)
		}
	}
	return orders
}

func (p *player) result(o options, err error) Event {
	slow := p.slow
	require.NotNil(p.t, slow, "no action is under way")
	p.slow = nil
	switch a := slow.(type) {
	case Check:
		return Checked{Err: err, Yield: o.has("yield")}
	case Open:
		return Opened{Err: err, Kind: contracts.Cause(o["cause"])}
	case Pass:
		return Passed{Err: err, Order: a.Order}
	case Cancel:
		if a.First != nil {
			return Passed{Err: err, Order: a.First.Order}
		}
		return Passed{}
	case Save:
		if o.has("saved") {
			return Saved{[]wire.Item{{Saved: &contracts.CheckpointTaken{}}}}
		}
		return Saved{}
	case Kill:
		if o.has("server") {
			return Killed{Err: err, Ended: []string{"vite"}}
		}
		return Killed{Err: err, Replied: o.has("replied")}
	}
	return Done{err}
}

// describe gives an action's name, and what it has that matters.
func describe(action Action) string {
	words := []string{strings.ToLower(reflect.TypeOf(action).Name())}
	add := func(when bool, format string, args ...any) {
		if when {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	items := func(items []wire.Item) {
		for _, item := range items {
			add(item.Saved != nil, "saved")
			if c := item.Closing; c != nil {
				add(true, "closing=%s", c.Reason)
				add(c.Cause != "", "cause=%s", c.Cause)
			}
			add(item.Fenced, "fenced")
			if released := item.Released; released != nil {
				add(true, "released")
				add(len(released.Ended) > 0, "ending %v", released.Ended)
			}
			add(item.Unproven != "", "unproven")
		}
	}
	switch a := action.(type) {
	case Ack:
		add(true, "#%d", a.ID)
	case GiveBack:
		add(true, "#%d", a.ID)
	case Drop:
		add(true, "#%d", a.ID)
	case Mark:
		add(true, "%s", a.Use)
		add(a.Timeout > 0, "%.0fm", a.Timeout.Minutes())
	case Claim:
		add(true, "%s", a.Run)
		add(a.Epoch > 0, "epoch=%d", a.Epoch)
	case Open:
		add(a.Launch == nil, "with no agent")
	case Pass:
		add(true, "%d", a.Order.Seq)
	case Cancel:
		if a.First != nil {
			add(true, "after passing %d", a.First.Order.Seq)
		}
	case Save:
		add(true, "%s", a.Occasion)
		add(a.Found, "found")
		add(a.Hurry, "hurry")
	case Kill:
		add(a.Crashed, "crashed")
	case Remove:
		add(a.InUse, "in use")
	case Report:
		items(a.Items)
	case Flush:
		items(a.Items)
	case Finish:
		items(a.Saved)
	case EndTurn:
		items(a.Saved)
		add(a.Replied, "replied")
	case Send:
		add(true, "epoch=%d number=%d", a.Epoch, a.Number)
		items(a.Items)
	}
	return strings.Join(words, " ")
}
