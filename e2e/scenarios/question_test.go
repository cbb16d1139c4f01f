package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

var weather = contracts.Tool{
	Name:         "weather",
	InputSchema:  `{"properties":{"city":{"type":"string"}},"required":["city"],"type":"object"}`,
	OutputSchema: `{"properties":{"celsius":{"type":"number"}},"required":["celsius"],"type":"object"}`,
}

// beginWith is begin for a new thread with a tool of its own.
func beginWith(d *harness.Deployment, thread *harness.Thread, tool contracts.Tool) *puppet.Turn {
	thread.Do(&contracts.Send{Text: "work", Tools: []contracts.Tool{tool}})
	return d.Puppet.Turn()
}

// questions are the ways in which an agent asks for a value.
var questions = map[string]struct {
	// ask returns a function that waits for what the agent gets.
	ask   func(turn *puppet.Turn, call string) func() string
	kind  contracts.RequestKind
	title string
	// The refusal of wrong must mention expected.
	right, wrong   contracts.Value
	expected, gets string
}{
	"ask_person": {
		ask:  calling(contracts.AskPerson, puppet.Object{"question": "Which colour?", "choices": []string{"teal", "plum"}}),
		kind: contracts.KindQuestion, title: "Which colour?", right: `"plum"`, wrong: `"grey"`, expected: "teal", gets: "plum",
	},
	"client tool": {
		ask:  calling(weather.Name, puppet.Object{"city": "Oslo"}),
		kind: contracts.KindTool, title: weather.Name, right: `{"celsius":-3}`, wrong: `{"celsius":"cold"}`, expected: "number", gets: `{"celsius":-3}`,
	},
	"elicitation": {
		ask: func(turn *puppet.Turn, _ string) func() string {
			return turn.Elicit("Which port?", `{"type":"object","required":["port"],"properties":{"port":{"type":"integer"}}}`)
		},
		kind: contracts.KindQuestion, title: "Which port?", right: `{"port":8080}`, wrong: `{}`, expected: "port",
		gets: `{"action":"accept","content":{"port":8080}}`,
	},
}

func calling(tool string, arguments puppet.Object) func(*puppet.Turn, string) func() string {
	return func(turn *puppet.Turn, call string) func() string {
		result := turn.Tools().Call(call, tool, arguments)
		return func() string { return result().Text }
	}
}

func TestAQuestionTakesOnlyAValueOfTheRightShape(t *testing.T) {
	for name, q := range questions {
		t.Run(name, func(t *testing.T) {
			// No policy can stand in for a value.
			d, thread := start(t, harness.Options{Config: "approval: {default: allow}"})
			gets := q.ask(beginWith(d, thread, weather), "c1")
			pending := thread.AwaitPending("q1")
			require.Equal(t, q.kind, pending.Kind)
			require.Equal(t, q.title, pending.Title)

			requireRefused(t, thread, &contracts.Answer{Request: "q1", Value: q.wrong}, contracts.CodeInvalid, q.expected)
			requireRefused(t, thread, &contracts.Answer{Request: "q1", Decision: contracts.Allow}, contracts.CodeInvalid, "value")
			awaitListed(t, d, thread, contracts.StatePending, "q1")

			thread.Do(&contracts.Answer{Header: contracts.Header{Actor: "ana"}, Request: "q1", Value: q.right})
			require.Equal(t, q.gets, gets())
			requireRefused(t, thread, &contracts.Answer{Request: "q1", Value: q.right}, contracts.CodeAlreadySettled, "answered by ana")
		})
	}
}

func TestAQuestionIsAnsweredAfterAPause(t *testing.T) {
	for name, q := range questions {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: parking})
			turn := beginWith(d, thread, weather)
			q.ask(turn, "c1")
			requirePaused(t, thread, turn)

			thread.Do(&contracts.Answer{Request: "q1", Value: q.right})
			turn = d.Puppet.Turn()
			require.Contains(t, turn.Text(), string(q.right))
			require.Equal(t, q.gets, q.ask(turn, "c2")(), "an agent that asks again gets the same answer")
			turn.End()
			thread.RequireEnd("r2", contracts.RunCompleted)
			require.Len(t, harness.All[*contracts.RequestRaised](thread), 1)
			requireIdle(t, thread)
		})
	}
}

func TestBadArgumentsAndADeclinedCallAreErrorsForTheAgent(t *testing.T) {
	d, thread := start(t, harness.Options{})
	tools := beginWith(d, thread, weather).Tools()
	result := tools.Call("c1", weather.Name, puppet.Object{"town": "Oslo"})()
	require.True(t, result.Failed)
	require.Contains(t, result.Text, "city")

	declined := tools.Call("c2", weather.Name, puppet.Object{"city": "Oslo"})
	require.Equal(t, "c2", thread.AwaitPending("q1").Call)
	thread.Do(&contracts.Answer{Request: "q1", Decision: contracts.Deny, Reason: "look outside"})
	require.True(t, declined().Failed)
	require.Contains(t, declined().Text, "look outside")
}

func TestARunPausesForTheAgentsToolTimeout(t *testing.T) {
	for _, state := range []contracts.RequestState{contracts.StatePending, contracts.StateRaised} {
		t.Run(string(state), func(t *testing.T) {
			d, thread := start(t, harness.Options{Config: "agents: {puppet: {tool_timeout: 2s}}"})
			if state == contracts.StateRaised {
				d.Approval.Stop()
			}
			turn := beginWith(d, thread, weather)
			keepBusy(turn) // Not even a working call may hold this pause up.
			turn.Tools().Call("c1", weather.Name, puppet.Object{"city": "Oslo"})
			requirePaused(t, thread, turn)
			require.Less(t, harness.Await[*contracts.RequestRaised](thread).PatienceMS, int64(2000))

			if state == contracts.StateRaised {
				awaitListed(t, d, thread, state, "q1")
				d.Approval.Start()
			}
			thread.AwaitPending("q1")
			thread.Do(&contracts.Answer{Request: "q1", Value: `{"celsius":-3}`})
			require.Contains(t, d.Puppet.Turn().Text(), `{"celsius":-3}`)
		})
	}
}

func TestAnMCPServerActsForItsOwnEnvironmentOnly(t *testing.T) {
	d, thread := start(t, harness.Options{})
	other := d.Thread("other", "puppet")
	turn, otherTurn := beginWith(d, thread, weather), begin(d, other, "work")
	tools, otherTools := turn.Tools(), otherTurn.Tools()
	builtIn := []string{contracts.AskPerson, "start_task", "check_task", "wait_task", "message_task", "stop_task"}
	require.ElementsMatch(t, append(builtIn, weather.Name), tools.Names())
	require.ElementsMatch(t, builtIn, otherTools.Names())
	require.True(t, otherTools.Call("c1", weather.Name, puppet.Object{"city": "Oslo"})().Failed)

	tools.Call("c1", contracts.AskPerson, puppet.Object{"question": "Mine?"})
	require.Equal(t, "Mine?", thread.AwaitPending("q1").Title)
	require.Empty(t, other.Get().Requests)

	requireStopped(t, thread, thread.Stop())
	require.Equal(t, contracts.ToolInterrupted, thread.AwaitResult("c1").Outcome)
	next := begin(d, thread, "more work")
	_, err := next.Connect(turn.Server())
	require.Error(t, err, "the token of the old environment still works")
	require.Contains(t, next.Tools().Names(), weather.Name)
}
