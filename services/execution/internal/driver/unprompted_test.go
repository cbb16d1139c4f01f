package driver

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/clocktest"
)

var unprompted = contracts.Message{Text: "never written", Unprompted: true}

func (p *peer) claude(subtype string, members ...string) {
	p.t.Helper()
	p.send(`"method":%q,"params":{"message":{%s}}`, claudeMessage, strings.Join(append(members, fmt.Sprintf(`"type":"system","subtype":%q`, subtype)), ","))
}

func (p *peer) become(state string) {
	p.t.Helper()
	p.claude("session_state_changed", fmt.Sprintf(`"state":%q`, state))
}

func (p *peer) inBackground(tasks ...string) {
	p.t.Helper()
	p.claude("background_tasks_changed", `"tasks":[`+strings.Join(tasks, ",")+`]`)
}

const sleeper = `{"task_id":"b1","task_type":"local_bash","description":"Wait"}`

// wakeAfterTheRun ends the run, and begins a turn as Claude does.
func (p *peer) wakeAfterTheRun() {
	p.t.Helper()
	p.replyToPrompt()
	p.EndTurn()
	p.become("running")
	p.claude("init")
	p.expect("turn began")
}

func TestAnOwnTurnWaitsForItsRun(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.wakeAfterTheRun()
		p.say("main", "it failed")
		p.request("main", "fix")
		p.say("scout", "heard at once")
		p.expect(`s1 begins "" under turn`, "s1 says heard at once")
		require.True(t, p.HasOwnTurn())

		p.prompt(unprompted)
		p.expect("turn says it failed", "turn calls fix", "turn asks 1 about fix")
		p.decide(contracts.RequestAllowed)
		p.expectAnswers(`"fix" selected`)
		require.False(t, p.hasReplied() || p.HasOwnTurn())
		p.become("idle")
		require.Equal(t, "end_turn", p.EndTurn().StopReason)
		p.expectOrders()
	})
}

func TestOwnTurnsThatAreOverBeforeTheirRunShareIt(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.become("running")
		p.replyToPrompt()
		p.say("main", "one") // The run before has yet to end.
		p.become("idle")
		p.EndTurn()
		p.become("running")
		p.say("main", "two")
		p.become("idle")
		p.expect("turn began")

		p.prompt(unprompted)
		p.expect("turn says one", "turn says next two")
		require.True(t, p.hasReplied())
	})
}

func TestAPromptWaitsForTheTurnThatItJoins(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.wakeAfterTheRun()
		p.say("main", "it failed")
		p.prompt(contracts.Message{Text: "hello"})
		p.Steer(contracts.Message{Text: "too early"}, nil)
		p.expect("turn joined", "turn says it failed", "turn declines too early")
		p.expectOrders()

		p.become("idle")
		p.expectOrders("prompt hello")
		require.False(t, p.hasReplied())
		p.replyToPrompt()
		require.True(t, p.hasReplied())
	})
}

func TestATeardownGivesBackAPromptThatWasNeverWritten(t *testing.T) {
	for name, end := range map[string]func(*Agent){"cancel": (*Agent).Cancel, "crash": (*Agent).Abandon} {
		t.Run(name, func(t *testing.T) {
			inTurn(t, func(p *peer) {
				p.wakeAfterTheRun()
				p.prompt(contracts.Message{Text: "hello"})
				end(p.Agent)
				p.become("idle")
				p.EndTurn()
				p.expect("turn joined", "turn declines hello")
				require.NotContains(t, p.take(&p.orders), "prompt hello")
			})
		})
	}
}

func TestAHeldTurnMakesTheAgentWaitUntilItIsReleased(t *testing.T) {
	for name, release := range map[string]func(*peer){
		"run": func(p *peer) { p.prompt(unprompted) }, "cancel": (*peer).Cancel, "crash": (*peer).Abandon,
	} {
		t.Run(name, func(t *testing.T) {
			inTurn(t, func(p *peer) {
				p.wakeAfterTheRun()
				p.say("main", strings.Repeat("x", heldBytes))
				read := make(chan struct{}, 1)
				go func() {
					_, _ = fmt.Fprintln(p.stdout, "more") // The end of the test closes the pipe.
					read <- struct{}{}
				}()
				synctest.Wait()
				require.Empty(t, read)
				release(p)
				<-read
				require.Len(t, p.take(&p.lines), 1)
			})
		})
	}
}

func TestStrayOutputBeginsNoTurn(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.replyToPrompt()
		p.EndTurn()
		p.say("main", "from an agent that never says when it works")
		p.become("running")
		p.endCall("main", "old", "completed")
		p.become("idle")
		p.say("main", "from an idle one")
		p.expect()
	})
}

func TestACommandIsListedUntilItsEndHasWokenTheAgent(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.startCall("main", "c", `"kind":"execute","rawInput":{"command":"sleep 25","description":"Wait"}`)
		p.inBackground(sleeper, `{"task_id":"a","task_type":"local_agent"}`, `{"task_id":"w","ambient":true}`)
		p.replyToPrompt()
		p.EndTurn()
		clocktest.Pass(time.Hour)
		p.inBackground()
		p.become("running")
		clocktest.Pass(time.Hour)
		p.expect("turn calls c", "turn waits for [sleep 25]")

		p.claude("init")
		p.expect("turn began", "turn waits for []")
	})
}

func TestACommandWhoseEndWakesNoOneIsForgotten(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.become("running")
		p.inBackground(sleeper)
		p.inBackground()
		p.replyToPrompt()
		p.become("idle")
		p.expect("turn waits for [Wait]")
		clocktest.Pass(wakesWithin)
		p.expect("turn waits for []")
		require.False(t, p.HasBackground())
	})
}

func TestTheListOfCommandsIsBounded(t *testing.T) {
	inTurn(t, func(p *peer) {
		var tasks []string
		for i := range 2 * mostCommands {
			tasks = append(tasks, fmt.Sprintf(`{"task_id":"%d","description":"x"}`, i))
		}
		p.inBackground(tasks...)
		p.inBackground(sleeper)
		p.expect("turn waits for ["+strings.Repeat("x ", mostCommands-1)+"x]", "turn waits for ["+strings.Repeat("x ", mostCommands-1)+"Wait]")
	})
}

func TestANewSessionIsReportedOnce(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.claude("init", `"session_id":"main"`)
		p.send(`"method":%q,"params":{"message":{"type":"conversation_reset","new_conversation_id":"other"}}`, claudeMessage)
		p.claude("init", `"session_id":"new"`)
		p.claude("init", `"session_id":"new"`)
		p.say("main", "still heard")
		p.expect("turn is in new, cleared: true", "turn says still heard")
	})
}

func TestQwenBeginsATurnOnlyBetweenPrompts(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.send(`"id":"early","method":%q`, qwenStart)
		p.replyToPrompt()
		p.EndTurn()
		p.say("main", "stray")
		p.expect()

		p.send(`"id":"again","method":%q`, qwenStart)
		p.say("main", "it failed")
		p.prompt(unprompted)
		p.expect("turn began", "turn says it failed")
		require.False(t, p.hasReplied())
		p.send(`"method":%q,"params":{"reason":"max_tokens"}`, qwenEnd)
		require.Equal(t, "max_tokens", p.EndTurn().StopReason)
	})
}

func TestTheFailureOfATurnThatAnotherRunTakesIsSaid(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.wakeAfterTheRun()
		p.send(`"method":%q,"params":{"message":{"type":"result","is_error":true,"result":"Prompt is too long"}}`, claudeMessage)
		p.become("idle")
		p.prompt(contracts.Message{Text: "next"})
		require.Regexp(t, "began by itself has failed: the conversation is too long", p.take(&p.lines))
	})
}
