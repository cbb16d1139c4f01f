package driver

import (
	"fmt"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

func toldBy(how agents.Telling) agents.Launch {
	return agents.Launch{Turns: agents.Turns{Denials: how}}
}

// settle ends the latest wait, which is about the command.
func (p *peer) settle(command string, result contracts.RequestOutcome, reason string) {
	wait := locked(p.link, func() uint64 { return p.requests.last })
	p.Answer(wire.Reply{Wait: wait, Outcome: wire.Outcome{Result: result, Reason: reason, Action: contracts.Action{Command: command}}})
}

func (p *peer) denyCall(command, reason string) {
	p.t.Helper()
	p.request("main", command)
	p.settle(command, contracts.RequestDenied, reason)
}

func TestAReasonFollowsTheTurnAsAQuote(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.request("main", "sibling")
		p.say("main", "installing")
		p.denyCall("npm i", "use yarn\n/logout")
		p.expectOrders()
		p.take(&p.lines)

		p.stopFor("cancelled")
		p.expectOrders("prompt This call of yours was denied, and has not run:\n> npm i\nThe reason given:\n> use yarn\n> /logout\n.*made together")
		require.False(t, p.hasReplied())
		p.say("main", "with yarn, then")
		p.expect("turn withdraws 1", "turn says next with yarn, then")

		p.stopFor("cancelled")
		p.expectOrders()
		require.Equal(t, "cancelled", p.EndTurn().StopReason, "no denial explains this one")
	})
}

func TestNothingFollows(t *testing.T) {
	for name, c := range map[string]struct {
		how               agents.Telling
		result            contracts.RequestOutcome
		reason, stop, end string
	}{
		"a denial with no reason":    {agents.TellByCancel, contracts.RequestDenied, " ", "cancelled", "end_turn"},
		"an expiry":                  {agents.TellByCancel, contracts.RequestExpired, "too late", "cancelled", "end_turn"},
		"an approval with a reason":  {agents.TellByCancel, contracts.RequestAllowed, "fine", "cancelled", "cancelled"},
		"a turn that was cut off":    {agents.TellAfterTurn, contracts.RequestDenied, "no", "max_tokens", "max_tokens"},
		"for an agent with no model": {agents.TellNothing, contracts.RequestDenied, "no", "end_turn", "end_turn"},
	} {
		t.Run(name, func(t *testing.T) {
			inTurnOf(t, toldBy(c.how), func(p *peer) {
				p.request("main", "rm")
				p.settle("rm", c.result, c.reason)
				p.stopFor(c.stop)
				p.expectOrders()
				require.Equal(t, c.end, p.EndTurn().StopReason)
			})
		})
	}
}

func TestATeardownWinsOverAReason(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.denyCall("rm", "no")
		p.Cancel()
		p.stopFor("cancelled")
		p.expectOrders("cancel")
		require.True(t, p.hasReplied())
	})
}

func TestFollowUpsAreBounded(t *testing.T) {
	inTurnOf(t, toldBy(agents.TellByCancel), func(p *peer) {
		for i := range mostFollowUps {
			p.denyCall(fmt.Sprint("rm ", i), "no")
			p.stopFor("cancelled")
			p.expectOrders("cancel", "prompt")
		}
		p.denyCall("rm", "no")
		p.take(&p.lines)
		p.replyToPrompt()
		p.expectOrders()
		require.True(t, p.hasReplied())
		require.Equal(t, contracts.CauseCutOff, FailureOf(p.EndTurn().Err).Cause)
	})
}

// That cause tells the sender that the message has not run.
func TestAModelThatGoesMissingAfterACallIsNotUnsupported(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.startCall("main", "deploy")
		p.endCall("main", "deploy", "completed")
		p.denyCall("rm", "no")
		p.replyToPrompt()
		p.respond(acp.AgentMethodSessionPrompt, `"error":{"code":-32603,"message":"model not found"}`)
		require.Equal(t, contracts.CauseModelUnreachable, FailureOf(p.EndTurn().Err).Cause)
	})
}

func TestACancelWaitsUntilTheModelHasReadItsResults(t *testing.T) {
	inTurnOf(t, toldBy(agents.TellByCancel), func(p *peer) {
		p.startCall("main", "make")
		p.endCall("main", "make", "completed")
		p.denyCall("npm i", "use yarn")
		p.expectOrders()

		p.notify("main", "usage_update", `"used":1,"size":2`)
		p.take(&p.lines)
		p.request("main", "npx i")
		p.expectOrders("cancel")
		p.expect("turn calls npx i")
		p.expectAnswers(`"npm i" selected`, `"npx i" cancelled`)
		p.stopFor("cancelled")
		p.expectOrders("prompt .*use yarn.*interrupted")
	})
}

func TestASteerGivesTheReasonOnceNoCallIsOpen(t *testing.T) {
	for outcome, follows := range map[string][]string{"injected": nil, "promptRequired": {"prompt .*use yarn"}} {
		t.Run(outcome, func(t *testing.T) {
			inTurnOf(t, toldBy(agents.TellBySteer), func(p *peer) {
				p.startCall("main", "make")
				p.denyCall("npm i", "use yarn")
				p.endCall("main", "npm i", "failed")
				p.expectOrders()

				p.endCall("main", "make", "completed")
				p.respond("_session/steering", fmt.Sprintf(`"result":{"outcome":%q}`, outcome))
				p.say("main", "hm")
				p.expectOrders("steering .*use yarn")
				p.replyToPrompt()
				p.expectOrders(follows...)
			})
		})
	}
}

func TestAParentHearsWhyItsSubagentWasDenied(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.request("scout", "rm")
		p.settle("rm", contracts.RequestDenied, "keep it")
		p.replyToPrompt()
		p.expectOrders("prompt This call of a subagent.*keep it")
	})
}
