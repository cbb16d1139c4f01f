package follow

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// The kernel's transcripts say which outcome a message has. This says how the user hears of each.
func TestEachOutcomeHasItsExit(t *testing.T) {
	type (
		outcome  = contracts.Outcome
		progress = contracts.Progress
	)
	failed := func(cause contracts.Cause) progress {
		return progress{Message: "m", Run: "r1", Result: contracts.RunFailed, Cause: cause, Error: "boom"}
	}
	completed := progress{Result: contracts.RunCompleted}
	held := progress{Message: "w", Stage: contracts.StageQueued, Blocked: contracts.BlockHeld, Reason: "too many"}
	overtaken, unsupported := failed(contracts.CauseUsageLimit), failed(contracts.CauseUnsupported)
	overtaken.Overtaken, unsupported.Unread = true, true
	stop := &contracts.StopSettled{Outcome: contracts.StopStopped}

	for _, c := range []struct {
		outcome outcome
		exit    int
		// says is a pattern for "code|cause|detail|hint".
		says string
	}{
		{outcome{Progress: completed, LastWakeup: &completed}, exit.OK, ""},
		{outcome{Progress: progress{Stage: contracts.StageIdle}}, exit.OK, ""},
		{outcome{Progress: failed("")}, exit.RunFailed, `^failed\|\|run r1 failed: boom\|$`},
		{outcome{Progress: overtaken}, exit.RunFailed, `^failed\|usage_limit\|.* has ended the wait`},
		// Only the run's error knows whether the message has left the queue.
		{outcome{Progress: unsupported}, exit.Refused, `^unsupported\|unsupported\|.*boom\|Give another --model`},
		{outcome{Progress: progress{Message: "m", Result: contracts.RunStopped, Unread: true}}, exit.Stopped, `^stopped.*queue remove t m`},
		{outcome{Progress: progress{Result: contracts.RunRestarted}}, exit.Stopped, `^restarted`},
		{outcome{Progress: progress{Message: "m", Stage: contracts.StageRemoved}}, exit.Stopped, `^removed.*message m was`},
		{outcome{Progress: progress{Message: "m", Blocked: contracts.BlockQuarantined}}, exit.Held, `^quarantined.*message m is queued`},
		{outcome{Progress: progress{Run: "r1", Stage: contracts.StagePaused, Blocked: contracts.BlockQuarantined}}, exit.Held, `run r1 has its answers`},
		{outcome{Progress: progress{Stage: contracts.StagePaused, Blocked: contracts.BlockHeld}}, exit.Held, `has its answers, but is held`},
		{outcome{Progress: completed, LastWakeup: new(failed(contracts.CauseLogin)), BlockedWakeup: &held}, exit.RunFailed, `^failed\|login`},
		{outcome{Progress: completed, BlockedWakeup: &held}, exit.Held, `message w has not run: too many`},
		{outcome{Progress: completed, Stop: stop, StopReason: "too dear", Unseen: []string{"make"}}, exit.Stopped, `thread t was stopped: too dear`},
		{outcome{Progress: completed, Unseen: []string{"make"}, UnseenAfter: contracts.CloseIdle}, exit.RunFailed, `^failed.*in the background.*: make\|`},
		{outcome{Progress: completed, Unseen: []string{"make"}, UnseenAfter: contracts.CloseRestart}, exit.Stopped, `^restarted.*: make\|`},
	} {
		got := Result{}.EndedBy(quietVerdict(new(session.Session).Thread().Named("t"), c.outcome))
		require.Equal(t, c.exit, got.Exit, c.says)
		if f := got.Error; f != nil {
			require.Regexp(t, c.says, strings.Join([]string{f.Code, string(f.Cause), f.Detail, f.Hint}, "|"))
		}
	}
}

type events = []contracts.Event

func in(child, run string, data contracts.Payload) contracts.Event {
	return contracts.Event{Child: child, Run: run, Data: data}
}

func said(run, text string) contracts.Event { return in("", run, &contracts.AgentText{Text: text}) }

func begins(run string) contracts.Event { return in("", run, &contracts.MessageDelivered{}) }

func ends(child, run string, tokens int64) contracts.Event {
	return in(child, run, &contracts.RunEnded{Usage: &contracts.Usage{Runs: 1, InputTokens: tokens}})
}

// resultOf takes every event for the message's own, but those of the run "theirs".
func resultOf(story ...contracts.Event) Result {
	c := accountFrom(contracts.Thread{}, false)
	for _, e := range story {
		c.see(e, e.Run != "theirs")
	}
	return c.result()
}

func TestTheAnswerIsTheFinalMessage(t *testing.T) {
	piece := func(p contracts.AgentText) contracts.Event { return in("", "r1", &p) }
	for want, story := range map[string]events{
		"one two":     {said("r1", "one"), said("r1", " two")},
		"after":       {said("r1", "before"), in("", "r1", &contracts.ToolStarted{}), said("r1", "after")},
		"second":      {said("r1", "first"), piece(contracts.AgentText{Text: "second", Begins: true})},
		"tried again": {said("r1", "brok"), piece(contracts.AgentText{Replaces: true}), said("r1", "tried again")},
		"woken":       {said("r1", "started"), begins("r2"), said("r2", "woken")},
		"so far":      {said("r1", "so far"), begins("r2"), said("theirs", "no"), in("c1", "r3", &contracts.AgentText{Text: "no"})},
	} {
		require.Equal(t, want, resultOf(story...).Answer)
	}

	got := resultOf(said("r1", strings.Repeat("€", mostAnswer)))
	require.True(t, got.AnswerCut)
	require.Len(t, got.Answer, mostAnswer/3*3)
}

func TestUsageIsThatOfTheMessagesOwnRuns(t *testing.T) {
	spent := &contracts.AgentUsage{InputTokens: 10}
	got := resultOf(begins("r1"), ends("", "r1", 1), in("c1", "r2", spent), ends("c1", "r2", 10), ends("", "theirs", 100))
	require.Equal(t, contracts.Usage{Runs: 2, InputTokens: 11}, got.Usage)

	require.True(t, resultOf(begins("r1"), ends("", "r1", 1), in("c1", "", spent)).Usage.Partial, "a subagent outlasts the run")
	require.True(t, resultOf(begins("r1")).Usage.Partial, "the run has not ended")
}

func TestAWaitOnTheRootIsNotEndedByATasksRun(t *testing.T) {
	assert.False(t, concerns("", contracts.Event{Child: "c1", Type: "run.ended"}))
	assert.True(t, concerns("", contracts.Event{Child: "c1", Type: "request.pending"}))
	assert.False(t, concerns("c1", contracts.Event{Child: "c2", Type: "child.ended"}))
}
