package thread_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/verify"
)

// audit holds each decision to the guarantees. It knows only the events, so it
// shares no mistake with the state that it judges.
type audit struct {
	t       *testing.T
	seq     uint64
	members map[string]*member
	// reaches maps a Stop to what it covers.
	reaches map[string]reach
	// Each maps an id to what last became of it.
	runs, messages, calls, requests, stops map[string]string
	answers                                answers
	// auditor is the one behind `belay verify`.
	auditor *verify.Journal
}

func newAudit(t *testing.T) *audit {
	t.Helper()
	type m = map[string]string
	return &audit{
		t: t, runs: m{}, messages: m{}, calls: m{}, requests: m{}, stops: m{}, answers: answers{}, auditor: verify.NewJournal(ref),
		members: map[string]*member{"": {queue: map[string]contracts.Message{}}}, reaches: map[string]reach{},
	}
}

func (a *audit) decide(f *thread.Family, in thread.Input, w thread.World) thread.Decision {
	now := w.Now
	before := a.print(f)
	d := f.Decide(in, w)
	after := a.print(d.Next)
	require.Equal(a.t, after, a.print(f.Apply(stored(a.t, d.Change))), "a replay gives another state")
	require.Equal(a.t, after, a.print(stored(a.t, d.Next)), "a snapshot gives another state")
	d.Next.Effects()
	require.Equal(a.t, before, a.print(f), "the receiver was changed")

	// No commit has a refusal that there is no room for, or a repeated delete's receipt.
	if d.Receipt != nil && d.Next == f {
		require.True(a.t, d.Empty() && (f.Deleted || d.Receipt.Seq == 0))
		return d
	}
	if d.Receipt != nil && d.Receipt.Status == contracts.Refused {
		// Deadlines pass whatever the command is.
		expired := f.Apply(thread.Change{Events: d.Events[:max(0, len(d.Events)-1)]})
		for _, e := range d.Events[:max(0, len(d.Events)-1)] {
			settled, ok := e.Data.(*contracts.RequestSettled)
			overdue := e.Type == "thread.slept" || e.Type == "run.dispatched" || e.Type == "thread.configured" || e.Type == "environment.closing" || e.Type == "queue.held" || strings.Contains(describeEvent(e), "belay:wake")
			require.True(a.t, overdue || ok && settled.Outcome == contracts.RequestExpired, "a refusal caused %s", e.Type)
		}
		same := *d.Next
		same.Seq, same.UpdatedAt = expired.Seq, expired.UpdatedAt
		require.Equal(a.t, a.print(expired), a.print(&same), "a refusal changed something")
	}
	for i, e := range d.Events {
		a.event(e)
		if settled, ok := e.Data.(*contracts.StopSettled); ok && d.Receipt != nil && settled.Stop == d.Receipt.ID {
			require.Len(a.t, d.Events, i+1, "a Stop that settles at once must do so last")
		}
	}
	require.Equal(a.t, a.seq, d.Next.Seq)
	if d.Receipt != nil {
		require.Equal(a.t, a.seq, d.Receipt.Seq)
	}
	if d.Next.Exists() {
		a.view(d.Next)
		a.watch(d.Next, now)
	}
	return d
}

// work holds a decision to the sixth guarantee. The auditor's other rules expect a node
// that makes sense, which these tests do not promise.
func (a *audit) work(d thread.Decision) {
	commit := contracts.Commit{Version: contracts.FormatVersion, Seq: d.Next.Seq, Receipt: d.Receipt, Events: d.Events}
	for _, v := range a.auditor.Add(commit) {
		require.NotEqual(a.t, 6, v.Guarantee, v.Detail)
	}
}

// print spells out a state, in which an empty list and none are the same.
func (a *audit) print(f *thread.Family) string {
	text, err := json.Marshal(f)
	require.NoError(a.t, err)
	return strings.ReplaceAll(string(text), ":[]", ":null")
}

func stored[T any](t *testing.T, v T) (back T) {
	t.Helper()
	body, err := contracts.MessagePack.Marshal(v)
	require.NoError(t, err)
	require.NoError(t, contracts.Unmarshal(body, &back))
	return back
}

func (a *audit) event(e contracts.Event) {
	a.seq++
	require.Equal(a.t, a.seq, e.Seq)
	move := func(things map[string]string, id, to string, from ...string) {
		require.Contains(a.t, from, things[id], "%s %s", e.Type, id)
		things[id] = to
	}
	must := func(holds bool, otherwise string) { require.True(a.t, holds, "%s %s", e.Type, otherwise) }
	a.kin(e)
	m, calls := a.members[e.Child], e.Child+"/"+e.Run+"/"
	mayEnter := func() {
		must(!m.lost, "in quarantine")
		must(!a.stopping(e.Child), "while a Stop waits")
	}
	noCallOpen := func() {
		must(!slices.ContainsFunc(those(a.calls, "open"), func(call string) bool { return strings.HasPrefix(call, calls) }), "with a call open")
	}
	family, _, _ := strings.Cut(string(e.Type), ".")
	aboutAgent := e.Run == "" && m.epoch != 0 && slices.Contains([]contracts.EventType{"agent.usage", "agent.offered", "agent.background"}, e.Type)
	if raised, ok := e.Data.(*contracts.RequestRaised); ok && raised.Host != "" {
		aboutAgent = e.Run == "" && m.epoch != 0
	}
	if e.Type != "run.dispatched" && !aboutAgent && !e.TellsOfLoss() && (e.Run != "" || slices.Contains([]string{"agent", "tool"}, family) || e.Type == "request.raised") {
		must(e.Run != "" && e.Run == m.run || e.Run == "" && m.live && m.host != nil, "outside its run")
	}

	a.answer(e)

	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		move(a.messages, data.ID, "queued", "")
	case *contracts.MessageDelivered:
		mayEnter()
		move(a.messages, data.ID, "delivered", "queued")
	case *contracts.MessageReturned:
		move(a.messages, data.ID, "queued", "delivered")
	case *contracts.MessageRemoved:
		move(a.messages, data.ID, "removed", "queued")

	case *contracts.RunDispatched:
		mayEnter()
		must(m.run == "", "during another run")
		move(a.runs, e.Run, "dispatched", "")
		m.run = e.Run
	case *contracts.RunStarted:
		mayEnter()
		move(a.runs, e.Run, "started", "dispatched")
		m.epoch = data.Epoch
	case *contracts.RunEnded:
		move(a.runs, e.Run, "ended", "dispatched", "started")
		noCallOpen()
		m.run = ""
	case *contracts.ChildEnded:
		noCallOpen()

	case *contracts.EnvironmentReleased:
		m.epoch = 0
	case *contracts.ThreadQuarantined:
		m.lost = true
		for _, id := range those(a.stops, "waiting") {
			if slices.Contains(a.reaches[id].environments, m.epoch) {
				a.stops[id] = "doomed"
			}
		}
	case *contracts.ThreadRecovered:
		m.epoch, m.lost = 0, false

	case *contracts.ToolStarted:
		move(a.calls, calls+data.Call, "open", "")
	case *contracts.ToolUpdated:
		move(a.calls, calls+data.Call, "open", "open")
	case *contracts.ToolEnded:
		move(a.calls, calls+data.Call, "ended", "open")

	case *contracts.RequestRaised:
		move(a.requests, data.ID, "raised", "")
	case *contracts.RequestPending:
		move(a.requests, data.ID, "pending", "raised")
	case *contracts.RequestSettled:
		unscreened := a.requests[data.Request] == "raised" && data.By != contracts.ByPolicy
		must(!unscreened || data.Outcome != contracts.RequestAllowed, "allowed before it was screened")
		move(a.requests, data.Request, "settled", "raised", "pending")

	case *contracts.StopRequested:
		move(a.stops, data.Stop, "waiting", "")
		a.cover(e.Child, data)
	case *contracts.StopSettled:
		doomed := a.stops[data.Stop] == "doomed"
		move(a.stops, data.Stop, "settled", "waiting", "doomed")
		must(!doomed || data.Outcome == contracts.StopFailed, "as anything but failed after a quarantine")
		must(data.Outcome != contracts.StopStopped || data.Proof != "", "as stopped without proof")
		must(data.Outcome != contracts.StopFailed || doomed, "as failed without a quarantine")
		if !doomed {
			a.allEnded(a.reaches[data.Stop])
		}
	}
}

// watch checks that a Tick has work to do at the time that the family asks for
// one, and none before.
func (a *audit) watch(f *thread.Family, now time.Time) {
	const forever = 1e6 * time.Hour
	at := f.Effects().Watch.At
	if at.IsZero() {
		at = now.Add(forever)
	} else {
		require.False(a.t, f.Decide(thread.Tick{}, thread.World{Now: at}).Empty(), "it wakes for nothing")
	}
	if at.After(now) {
		require.Equal(a.t, "nothing", describe(f.Decide(thread.Tick{}, thread.World{Now: at.Add(-time.Nanosecond)})), "it wakes too late")
	}
}

// view checks that clients are shown all that the events left open.
func (a *audit) view(f *thread.Family) {
	var queue, requests []string
	for child, m := range a.members {
		v, no := f.ViewOf(child)
		require.Nil(a.t, no)
		for _, q := range v.Queue {
			queue = append(queue, q.ID)
		}
		require.Equal(a.t, a.stopping(child) && !m.lost, v.Status == contracts.StatusStopping, "%q is %s", child, v.Status)
	}
	for _, r := range f.View().Requests {
		requests = append(requests, r.ID)
	}
	require.Equal(a.t, those(a.messages, "queued"), slices.Sorted(slices.Values(queue)))
	require.Equal(a.t, those(a.requests, "raised", "pending"), slices.Sorted(slices.Values(requests)))
}

func those(things map[string]string, states ...string) []string {
	things = maps.Clone(things)
	maps.DeleteFunc(things, func(_, state string) bool { return !slices.Contains(states, state) })
	return slices.Sorted(maps.Keys(things))
}
