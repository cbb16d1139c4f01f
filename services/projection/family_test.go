package projection

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

func TestAFamilyIsOneRowWithAllItsRequests(t *testing.T) {
	w := newWorld(t)
	w.start()
	report := func(r wire.Report) contracts.Thread {
		r.Incarnation = "i1"
		return w.submit(ref("a"), thread.Report{Node: "n1", Report: r})
	}
	claim := func(child, run string) {
		report(wire.Report{Child: child, Claim: &wire.Claim{Run: run, StopTimeout: time.Minute, Limits: contracts.Limits{Depth: 1, Tasks: 1}}})
	}
	asks := func(sub string, wait uint64) wire.Item {
		return wire.Item{Sub: sub, Asked: &contracts.RequestRaised{Waiting: contracts.Waiting{Wait: wait}, Ask: contracts.Ask{Kind: contracts.KindApproval}}}
	}
	ready := []wire.Item{{Ready: &contracts.EnvironmentReady{Session: "s1"}}}
	claim("", w.send(ref("a")).Run)
	report(wire.Report{Epoch: 1, Number: 1, Items: ready})
	report(wire.Report{Epoch: 1, Number: 2, Items: []wire.Item{{Task: &wire.TaskCall{Wait: 1, Verb: wire.StartTask, Agent: "codex", Text: "help"}}}})
	claim("c1", "r2")
	report(wire.Report{Child: "c1", Epoch: 2, Number: 1, Items: ready})
	root := report(wire.Report{Child: "c1", Epoch: 2, Number: 2, Items: []wire.Item{asks("", 1)}})

	assert.Equal(t, []contracts.Summary{root.Summary}, w.threads(`{"status": "running"}`).Threads, "the row has the root's status, not the task's")
	assert.Equal(t, 1, root.Open)
	open := w.requests("").Requests
	require.Len(t, open, 1)
	assert.Equal(t, []string{"a", "c1", "codex"}, []string{open[0].Thread, open[0].Child, open[0].Agent})

	// One commit makes a subagent, raises its request and cancels that.
	report(wire.Report{Epoch: 1, Number: 3, Items: []wire.Item{asks("k", 2), {Sub: "k", Subagent: &wire.Subagent{Ended: contracts.ChildFailed}}}})
	w.command(ref("a"), contracts.VerbStop, `{}`)
	var lines []string
	for _, e := range w.audit("").Entries {
		lines = append(lines, fmt.Sprintf("%s %s %s %s", e.ID, e.Child, e.Agent, e.Outcome))
	}
	assert.Equal(t, []string{"q2 c2 shell cancelled", "q1 c1 codex cancelled"}, lines)
	assert.Empty(t, w.requests("").Requests)
}

func TestSchedulesArePagedUntilTheyEnd(t *testing.T) {
	w := newWorld(t)
	w.start()
	add := func(to contracts.Ref, text, timing string) {
		w.command(to, contracts.VerbSchedule, fmt.Sprintf(`{"agent": "shell", "text": %q, %s}`, text, timing))
	}
	list := func(body string) (texts []string, page contracts.SchedulePage) {
		page = answer[contracts.SchedulePage](w, contracts.VerbSchedules, body)
		for _, s := range page.Schedules {
			texts = append(texts, s.Thread+" "+s.Text)
		}
		return texts, page
	}
	add(ref("b"), "third", `"cron": "@yearly"`)
	add(ref("a"), "first", `"cron": "@yearly"`)
	add(ref("a"), "second", `"at": "2099-01-01T00:00:00Z"`)
	add(contracts.Ref{Project: "other", Thread: "a"}, "foreign", `"cron": "@yearly"`)
	add(ref("c"), "overdue", `"at": "2001-01-01T00:00:00Z"`)
	w.submit(ref("c"), thread.Tick{})

	texts, first := list(`{"limit": 1}`)
	require.Equal(t, []string{"a first"}, texts)
	w.command(ref("a"), contracts.VerbUnschedule, fmt.Sprintf(`{"schedule": %q}`, first.Schedules[0].ID))
	texts, _ = list(fmt.Sprintf(`{"cursor": %q}`, first.Next))
	assert.Equal(t, []string{"a second", "b third"}, texts)
	texts, _ = list("")
	assert.Equal(t, []string{"a second", "b third"}, texts)
}
