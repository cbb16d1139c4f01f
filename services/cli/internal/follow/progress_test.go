package follow

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

type events = []contracts.Event

// ran is a message of the root from its acceptance until it is with the agent.
func ran(run string, m contracts.Message) events {
	return events{
		of("", "", &contracts.MessageQueued{Message: m, Lane: contracts.LaneNext}),
		of("", run, &contracts.RunDispatched{Message: m.ID}), of("", run, &contracts.MessageDelivered{Message: m}),
	}
}

func said(run, text string) contracts.Event { return of("", run, &contracts.AgentText{Text: text}) }

func completes(child, run string, tokens int64) contracts.Event {
	return of(child, run, &contracts.RunEnded{Outcome: contracts.RunCompleted, Usage: &contracts.Usage{Runs: 1, InputTokens: tokens}})
}

func closes(why contracts.CloseReason) events {
	return events{of("", "", &contracts.EnvironmentClosing{Reason: why}), of("", "", &contracts.EnvironmentReleased{})}
}

// resultOf requires that the last event ends the wait, and no other.
func resultOf(t *testing.T, before contracts.Thread, message string, story events) Result {
	t.Helper()
	f := newFollower(testThread(), Posted{Before: before, Receipt: contracts.Receipt{Message: message, Seq: 1}}, nil, aftermathOf(before, message == ""))
	f.account = accountFrom(before, message == "")
	for i, e := range story {
		require.Equal(t, i == len(story)-1, f.advance(e), "event %d, %T", i, e.Data)
	}
	return f.account.result().EndedBy(f.exit())
}

func TestRunFollowsTheLaterLivesOfAMessage(t *testing.T) {
	later := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	mine, goOn := ran("r1", contracts.Message{ID: "m"}), ran("r2", contracts.Message{ID: "c", Continues: "r1"})
	limit := func(run string) contracts.Event {
		return of("", run, &contracts.RunEnded{
			Outcome: contracts.RunFailed, Cause: contracts.CauseUsageLimit, ResumesAt: later, Usage: &contracts.Usage{Runs: 1, InputTokens: 1},
		})
	}
	limited := append(slices.Clone(mine), said("r1", "so far"), limit("r1"))
	stop, held := of("", "", &contracts.StopRequested{Stop: "s"}), of("", "", &contracts.QueueHeld{})
	settled := of("", "", &contracts.StopSettled{Stop: "s", Outcome: contracts.StopStopped})
	background := func(commands ...string) contracts.Event {
		return of("", "", &contracts.AgentBackground{Commands: commands})
	}
	started := append(slices.Clone(mine), background("make"), said("r1", "started"), completes("", "r1", 1))
	woken := append(ran("r2", contracts.Message{ID: "u", Unprompted: true}), background(), said("r2", "it failed"))
	failed := func(run string, cause contracts.Cause) contracts.Event {
		return of("", run, &contracts.RunEnded{Outcome: contracts.RunFailed, Cause: cause})
	}
	turn := woken[:3]
	goOnLater := append(ran("r4", contracts.Message{ID: "c", Continues: "r1"}), said("r4", "done"), completes("", "r4", 4))
	server := contracts.Thread{Background: []string{"serve"}}
	resting := contracts.Summary{Status: contracts.StatusWaiting, LastRun: "r1", ResumesAt: later}

	type want struct {
		outcome string
		cause   contracts.Cause
		answer  string
		tokens  int64
	}
	for name, c := range map[string]struct {
		// before is the thread, unless it is new. It is picked up if the story lacks the message.
		before *contracts.Thread
		story  events
		want   want
	}{
		"a usage limit passes": {nil, slices.Concat(limited, goOn, events{said("r2", "done"), completes("", "r2", 2)}), want{"completed", "", "done", 3}},
		"it comes back, for the last time": {
			nil,
			slices.Concat(limited, goOn, events{limit("r2")}, ran("r3", contracts.Message{ID: "d", Continues: "r2"}), events{failed("r3", contracts.CauseUsageLimit)}),
			want{"failed", contracts.CauseUsageLimit, "so far", 2},
		},
		"a Stop ends the wait": {nil, slices.Concat(limited, events{stop, held, settled}), want{"stopped", "", "so far", 1}},
		"a Stop takes the continuation back": {
			nil,
			slices.Concat(limited, goOn[:1], events{stop, of("", "", &contracts.MessageRemoved{Message: contracts.Message{ID: "c"}}), held, settled}),
			want{"stopped", "", "so far", 1},
		},
		"a hold ends the wait":            {nil, slices.Concat(limited, events{held}), want{"failed", contracts.CauseUsageLimit, "so far", 1}},
		"another message takes its place": {nil, slices.Concat(limited, ran("r2", contracts.Message{ID: "x"})[:2]), want{"failed", contracts.CauseUsageLimit, "so far", 1}},
		"the limit is another message's": {
			nil,
			slices.Concat(ran("r1", contracts.Message{ID: "x"}), events{limit("r1")}, goOn, events{said("r2", "theirs"), completes("", "r2", 2)},
				ran("r3", contracts.Message{ID: "m"}), events{completes("", "r3", 4)}),
			want{"completed", "", "", 4},
		},
		"a background command wakes the agent": {nil, slices.Concat(started, woken, events{completes("", "r2", 2)}), want{"completed", "", "it failed", 3}},
		"that turn fails":                      {nil, slices.Concat(started, woken, events{failed("r2", contracts.CauseLogin)}), want{"failed", contracts.CauseLogin, "it failed", 1}},
		"no hold keeps that turn back": {
			nil, slices.Concat(started, woken[:1], events{background(), held}, woken[1:], events{completes("", "r2", 2)}), want{"completed", "", "it failed", 3},
		},
		"a Stop ends the command": {nil, slices.Concat(started, events{stop}, closes(contracts.CloseStop), events{settled}), want{"stopped", "", "started", 1}},
		"an earlier command goes on": {
			&server, slices.Concat(mine, events{said("r1", "done"), completes("", "r1", 1)}), want{"completed", "", "done", 1},
		},
		"it outlasts the message's own": {
			&server,
			slices.Concat(mine, events{background("serve", "make"), completes("", "r1", 1)}, turn, events{background("serve"), said("r2", "made"), completes("", "r2", 2)}),
			want{"completed", "", "made", 3},
		},
		"it ends with its agent, for the message's settings": {
			&server, slices.Concat(closes(contracts.CloseRestart), mine, events{completes("", "r1", 1)}), want{"completed", "", "", 1},
		},
		"its wake-up is not the message's": {
			&server,
			slices.Concat(mine, events{said("r1", "done")}, turn[:1], events{completes("", "r1", 1)}, turn[1:], events{background(), said("r2", "theirs"), failed("r2", "")}),
			want{"completed", "", "done", 1},
		},
		"the agent wakes during a usage limit": {
			nil, slices.Concat(limited, woken, events{completes("", "r2", 2)}, goOnLater), want{"completed", "", "done", 7},
		},
		"that turn meets the limit too": {nil, slices.Concat(limited, woken, events{limit("r2")}, goOnLater), want{"completed", "", "done", 6}},
		"that turn pauses": {
			nil,
			slices.Concat(limited, woken, events{
				of("", "r2", &contracts.RunEnded{Outcome: contracts.RunPaused}), of("", "r3", &contracts.RunDispatched{}), completes("", "r3", 2),
			}, goOnLater),
			want{"completed", "", "done", 7},
		},
		"a wait is picked up during such a turn": {
			&contracts.Thread{Summary: contracts.Summary{Run: "r2", LastRun: "r2", ResumesAt: later}},
			slices.Concat(events{completes("", "r2", 2)}, goOnLater),
			want{"completed", "", "done", 6},
		},
		"a task's usage counts": {
			nil,
			slices.Concat(mine, events{
				of("c1", "", &contracts.ChildCreated{Kind: contracts.ChildDelegated}), completes("", "r1", 1),
				of("c1", "r2", &contracts.AgentText{Text: "not the answer"}), of("c1", "r2", &contracts.AgentUsage{InputTokens: 10}), completes("c1", "r2", 10),
				of("c1", "", &contracts.ChildEnded{Outcome: contracts.ChildCompleted}),
			}, ran("r3", contracts.Message{ID: "w", Results: []string{"c1"}}), events{completes("", "r3", 100)}),
			want{"completed", "", "", 111},
		},
		"the agent lacks the model": {nil, slices.Concat(mine[:2], events{failed("r1", contracts.CauseUnsupported)}), want{"refused", contracts.CauseUnsupported, "", 0}},
		"a wait is picked up":       {&contracts.Thread{Summary: resting}, slices.Concat(goOn, events{said("r2", "done"), completes("", "r2", 2)}), want{"completed", "", "done", 2}},
		"a continuation is picked up": {
			&contracts.Thread{Queue: []contracts.Queued{{Message: contracts.Message{ID: "c", Continues: "r1"}}}},
			slices.Concat(goOn[1:], events{said("r2", "done"), completes("", "r2", 2)}),
			want{"completed", "", "done", 2},
		},
		"a background command is picked up": {
			&contracts.Thread{Background: []string{"make"}}, slices.Concat(woken, events{completes("", "r2", 2)}), want{"completed", "", "it failed", 2},
		},
	} {
		t.Run(name, func(t *testing.T) {
			before, message := contracts.Thread{}, "m"
			if c.before != nil {
				before = *c.before
			}
			if !slices.ContainsFunc(c.story, func(e contracts.Event) bool { return reflect.DeepEqual(e, mine[0]) }) {
				message = ""
			}
			got := resultOf(t, before, message, c.story)
			require.Equal(t, c.want, want{got.Outcome, got.Cause, got.Answer, got.Usage.Tokens()})
			require.False(t, got.Usage.Partial)
		})
	}
}

func TestTheAnswerIsTheFinalMessage(t *testing.T) {
	piece := func(p contracts.AgentText) contracts.Event { return of("", "r1", &p) }
	call := of("", "r1", &contracts.ToolStarted{})
	for want, story := range map[string]events{
		"one two":     {said("r1", "one"), said("r1", " two")},
		"after":       {said("r1", "before"), call, said("r1", "after")},
		"second":      {said("r1", "first"), piece(contracts.AgentText{Text: "second", Begins: true})},
		"tried again": {said("r1", "brok"), piece(contracts.AgentText{Replaces: true}), said("r1", "tried again")},
	} {
		got := resultOf(t, contracts.Thread{}, "m", slices.Concat(ran("r1", contracts.Message{ID: "m"}), story, events{completes("", "r1", 0)}))
		require.Equal(t, want, got.Answer)
	}

	got := resultOf(t, contracts.Thread{}, "m", append(ran("r1", contracts.Message{ID: "m"}), said("r1", strings.Repeat("€", mostAnswer)), completes("", "r1", 0)))
	require.True(t, got.AnswerCut)
	require.Len(t, got.Answer, mostAnswer/3*3)
}

func TestUsageOutsideARunMakesTheSumPartial(t *testing.T) {
	got := resultOf(t, contracts.Thread{}, "m", append(ran("r1", contracts.Message{ID: "m"}),
		of("c1", "", &contracts.ChildCreated{Kind: contracts.ChildNative}), completes("", "r1", 1),
		of("c1", "", &contracts.AgentUsage{InputTokens: 5}), of("c1", "", &contracts.ChildEnded{Outcome: contracts.ChildCompleted}),
	))
	require.Equal(t, contracts.Usage{Runs: 1, InputTokens: 1, Partial: true}, got.Usage)
}

func TestACommandWhoseEndNoOneSawIsNoSuccess(t *testing.T) {
	started := append(ran("r1", contracts.Message{ID: "m"}), of("", "", &contracts.AgentBackground{Commands: []string{"serve", "make"}}), completes("", "r1", 1))
	for name, c := range map[string]struct {
		end  events
		exit int
		code string
	}{
		"a crash":         {closes(contracts.CloseFailure), exit.RunFailed, "failed"},
		"an idle agent":   {closes(contracts.CloseIdle), exit.RunFailed, "failed"},
		"a lost node":     {events{of("", "", &contracts.ThreadQuarantined{})}, exit.RunFailed, "failed"},
		"a later message": {closes(contracts.CloseRestart), exit.Stopped, "restarted"},
	} {
		t.Run(name, func(t *testing.T) {
			got := resultOf(t, contracts.Thread{Background: []string{"serve"}}, "m", slices.Concat(started, c.end))
			require.Equal(t, c.exit, got.Exit)
			require.Equal(t, c.code, got.Error.Code)
			require.Regexp(t, `in the background.*: make$`, got.Error.Detail)
		})
	}
}

// Only the run's error knows whether the message has left the queue.
func TestARefusedSettingClaimsNothingAboutTheMessage(t *testing.T) {
	end := &contracts.RunEnded{Outcome: contracts.RunFailed, Cause: contracts.CauseUnsupported, Error: "The message is still queued."}
	got := resultOf(t, contracts.Thread{}, "m", append(ran("r1", contracts.Message{ID: "m"})[:2], of("", "r1", end)))
	require.Contains(t, got.Error.Detail, end.Error)
	require.NotContains(t, got.Error.Hint, "message")
}
