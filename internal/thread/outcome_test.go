package thread_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// outcomeOf answers as dispatch does: from the state, or else by a replay.
func (d *driver) outcomeOf(q contracts.OutcomeQuery) contracts.Outcome {
	outcome, known := d.family.Outcome(q)
	if !known {
		outcome, known = d.replayed(q)
	}
	require.True(d.t, known, q.Message)
	return outcome
}

func (d *driver) replayed(q contracts.OutcomeQuery) (contracts.Outcome, bool) {
	f := thread.Replay(ref, q)
	for _, change := range d.changes {
		f = f.Apply(change)
	}
	return f.Outcome(q)
}

// aboutOutcome carries out the lines "outcome m1" and "work m1". "join" is the first question of a
// client that names no message, and both of those lines are about its work if they name none.
func (d *driver) aboutOutcome(p phrase) (answer string, is bool) {
	if p.name == "join" {
		d.joined = d.family.Seq
	}
	q := contracts.OutcomeQuery{Message: p.word(0), At: d.joined}
	switch p.name {
	case "join", "outcome":
		return d.describeOutcome(d.outcomeOf(q)), true
	case "work":
		return d.describeWork(d.outcomeOf(q)), true
	}
	return "", false
}

func (d *driver) describeOutcome(o contracts.Outcome) string {
	at := func(what string, seq uint64) string {
		if seq == 0 {
			return ""
		}
		return sentence(what, "at", d.events[seq-1].Type)
	}
	parts := []string{
		sentence(describeProgress(o.Progress), when(o.Stage != contracts.StageIdle, at("", o.FinishedSeq))),
		when(o.Awaits != "", sentence("awaits", o.Awaits, list("", o.Background))),
		when(!o.ResumesAt.IsZero(), "resting"),
		list(sentence("unseen", o.UnseenAfter), o.Unseen),
	}
	for _, wakeup := range []*contracts.Progress{o.LastWakeup, o.BlockedWakeup} {
		if wakeup != nil {
			parts = append(parts, "wake-up "+describeProgress(*wakeup))
		}
	}
	if o.Stop != nil {
		parts = append(parts, sentence("Stop", o.Stop.Outcome, quoted(o.StopReason)))
	}
	parts = append(parts, at("blocked", o.BlockedSeq), at("quiet", o.QuietSeq))
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func describeProgress(p contracts.Progress) string {
	return sentence(when(p.Result == "", string(p.Stage)), p.Result, p.Run, p.Cause, p.Blocked, quoted(p.Reason),
		when(p.Unread, "unread"), when(p.Overtaken, "overtaken"))
}

// describeWork lists the texts, the requests and the ends of runs that a message owns.
func (d *driver) describeWork(o contracts.Outcome) string {
	var owned []string
	for _, e := range d.events {
		switch data := e.Data.(type) {
		case *contracts.AgentText:
			owned = append(owned, when(o.Owns(e), quoted(data.Text)))
		case *contracts.RequestRaised:
			owned = append(owned, when(o.Owns(e), data.ID))
		case *contracts.RunEnded:
			owned = append(owned, when(o.Owns(e), e.Run))
		default:
		}
	}
	return sentence(strings.Join(owned, " "))
}

// outcomes are the last answers about a family's messages, and to the clients that have joined it.
type outcomes map[contracts.OutcomeQuery]contracts.Outcome

func (before outcomes) queries(d *driver) []contracts.OutcomeQuery {
	all := slices.Collect(maps.Keys(before))
	all = slices.DeleteFunc(all, func(q contracts.OutcomeQuery) bool { return q.Message != "" })
	for id := range d.audit.messages {
		all = append(all, contracts.OutcomeQuery{Message: id})
	}
	return all
}

// requireSteady asks about everything again. Nothing that a client has acted on may have
// changed, and none may be left waiting for an idle thread.
func (before outcomes) requireSteady(d *driver, joins bool) {
	queries := before.queries(d)
	if joins {
		queries = append(queries, contracts.OutcomeQuery{At: d.family.Seq})
	}
	for _, q := range queries {
		now, known := d.family.Outcome(q)
		was, asked := before[q]
		if known {
			before[q] = now
		}
		if known && now.UntilFinished() == 0 {
			view, _ := d.family.ViewOf(now.Child)
			require.NotEqual(d.t, contracts.StatusIdle, view.Status, "%v waits for nothing", q)
		}
		if !known || !asked || was.Seq == now.Seq {
			continue
		}
		moved := slices.ContainsFunc(d.events[was.Seq:], contracts.Event.MovesOutcomes)
		was.Seq = now.Seq
		switch {
		case was.QuietSeq != 0 || !moved:
			require.Equal(d.t, was, now, q)
		case was.FinishedSeq != 0:
			require.Equal(d.t, was.Progress, now.Progress, q)
		}
	}
}

// requireEnded holds for a family at rest: no client waits, except for a person who can be told so.
func (before outcomes) requireEnded(d *driver, mayBeBlocked bool) {
	before.requireSteady(d, true)
	for _, q := range before.queries(d) {
		o := d.outcomeOf(q)
		require.True(d.t, o.QuietSeq != 0 || mayBeBlocked && o.BlockedSeq != 0, "%v: %s", q, d.describeOutcome(o))
	}
}

func TestOutcomesAreBoundedAndAReplayFindsTheRest(t *testing.T) {
	// The server keeps the first message from being quiet, and with it every client that joins.
	d := newDriver(t)
	d.hurried = true
	d.given("running; report background serve, finished; send m2; claim")
	joined, second := contracts.OutcomeQuery{At: d.family.Seq}, contracts.OutcomeQuery{Message: "m2"}
	d.given("report finished")
	want := map[contracts.OutcomeQuery]contracts.Outcome{joined: d.outcomeOf(joined), second: d.outcomeOf(second)}

	var sizes []int
	for n := range 300 {
		d.given(fmt.Sprintf("send later%d; claim; report finished", n))
		sizes = append(sizes, len(d.family.Outcomes.Open)+len(d.family.Outcomes.Quiet))
	}
	require.Equal(t, sizes[100], sizes[299])
	first, known := d.family.Outcome(contracts.OutcomeQuery{Message: "m1"})
	require.True(t, known)
	require.Equal(t, contracts.AwaitsBackground, first.Awaits)

	_, known = d.family.Outcome(second)
	require.False(t, known)
	for q, outcome := range want {
		require.Equal(t, outcome.Progress, d.outcomeOf(q).Progress)
	}
}
