package driver

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/clocktest"
)

func under(call string) string {
	return fmt.Sprintf(`"_meta":{"claudeCode":{"parentToolUseId":%q}}`, call)
}

func TestAnnouncedSubagentOutlivesTheTurn(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.setState("main", "scout", "running", "")
		for _, session := range []string{"main", "scout"} {
			p.notify(session, "session_message", `"recipientSessionId":"scout","content":[{"type":"text","text":"look"}]`)
		}
		p.say("main", "bye")
		p.expect(`s1 begins "scout" under turn`, "s1 notes Message from another agent:\nlook", "turn says bye")

		p.replyToPrompt()
		p.EndTurn()
		clocktest.Pass(time.Hour)
		p.say("main", "out of turn")
		p.request("main", "stray")
		p.request("scout", "ls")
		p.decide(contracts.RequestAllowed)
		p.expect("s1 calls ls", "s1 asks 1 about ls")
		p.expectAnswers(`"stray" cancelled`, `"ls" selected`)
		assert.True(t, p.HasSubagents())

		p.setState("main", "scout", "idle", "end_turn")
		p.say("scout", "too late")
		p.notify("main", "subagent_update", `"sessionId":"scout","cwd":"/elsewhere"`)
		p.expect("s1 ends completed")
		assert.False(t, p.HasSubagents())
	})
}

func TestStopReasonsOfASubagent(t *testing.T) {
	inTurn(t, func(p *peer) {
		for reason, outcome := range map[string]string{"": "completed", "cancelled": "stopped", "error": "failed", "refusal": "failed"} {
			p.setState("main", "scout", "running", "")
			p.setState("main", "scout", "idle", reason)
			p.expect(`s1 begins "scout" under turn`, "s1 ends "+outcome)
		}
	})
}

func TestSubagentsBehindCalls(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.startCall("main", "outer")
		p.startCall("main", "inner", under("outer"))
		p.startCall("main", "ls", under("inner"))
		p.request("main", "ls") // Only the call's id says whose this is.
		p.expect("turn calls outer", `s1 begins "outer" under turn`, "s1 calls inner",
			`s2 begins "inner" under s1`, "s2 calls ls", "s2 asks 1 about ls")

		p.decide(contracts.RequestAllowed)
		p.endCall("main", "ls", "completed")
		clocktest.Pass(time.Hour)
		p.endCall("main", "inner", "failed")
		p.endCall("main", "outer", "completed")
		p.expect("s2 completed ls", "s2 ends failed", "s1 failed inner", "s1 ends completed", "turn completed outer")
	})
}

func TestUnannouncedSessions(t *testing.T) {
	t.Run("one that asks", func(t *testing.T) {
		inTurn(t, func(p *peer) {
			p.setState("main", "child", "running", "")
			p.request("grandchild", "ls")
			p.decide(contracts.RequestAllowed)
			p.expect(`s1 begins "child" under turn`, `s2 begins "" under turn`, "s2 calls ls", "s2 asks 1 about ls")
			p.expectAnswers(`"ls" selected`)
		})
	})
	t.Run("one that announces another", func(t *testing.T) {
		inTurn(t, func(p *peer) {
			p.setState("child", "grandchild", "running", "")
			p.expect(`s1 begins "" under turn`, `s2 begins "grandchild" under s1`)
		})
	})
}

func TestSubagentEndsAndItsRequestEndsInEitherOrder(t *testing.T) {
	end := func(p *peer) { p.setState("main", "scout", "idle", "") }
	withdraw := func(p *peer) { p.send(`"method":"$/cancel_request","params":{"requestId":"ls"}`) }
	allow := func(p *peer) { p.decide(contracts.RequestAllowed) }
	for name, c := range map[string]struct {
		first, second func(*peer)
		items         []string
		answer        string
	}{
		"end, withdraw": {end, withdraw, []string{"s1 ends completed"}, "cancelled"},
		"withdraw, end": {withdraw, end, []string{"turn withdraws 1", "s1 ends completed"}, "cancelled"},
		"end, allow":    {end, allow, []string{"s1 ends completed"}, "cancelled"},
		"allow, end":    {allow, end, []string{"s1 ends completed"}, "selected"},
	} {
		t.Run(name, func(t *testing.T) {
			inTurn(t, func(p *peer) {
				p.setState("main", "scout", "running", "")
				p.request("scout", "ls")
				p.expect(`s1 begins "scout" under turn`, "s1 calls ls", "s1 asks 1 about ls")
				c.first(p)
				c.second(p)
				p.expect(c.items...)
				p.expectAnswers(`"ls" ` + c.answer)
				assert.False(t, p.HasSubagents())
			})
		})
	}
}

func TestSubagentsWhoseEndIsNeverAnnounced(t *testing.T) {
	for name, leave := range map[string]func(*peer){
		"an unannounced session": func(p *peer) { p.say("scout", "hello") },
		"a state that becomes unknown": func(p *peer) {
			p.setState("main", "scout", "running", "")
			p.setState("main", "scout", "unknown", "")
		},
		"a denied call without a result": func(p *peer) {
			p.request("scout", "rm")
			p.decide(contracts.RequestDenied)
		},
		"a call for the background": func(p *peer) {
			p.startCall("main", "agent", `"rawInput":{"run_in_background":true}`)
			p.say("main", "hello", under("agent"))
			p.endCall("main", "agent", "completed")
		},
		"a call that goes with its turn": func(p *peer) {
			p.startCall("main", "agent")
			p.say("main", "hello", under("agent"))
			p.EndTurn()
		},
		"a call that goes with its subagent": func(p *peer) {
			p.startCall("child", "agent")
			p.say("main", "hello", under("agent"))
			p.setState("main", "child", "idle", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			inTurn(t, func(p *peer) {
				leave(p)
				clocktest.Pass(quietSubagent - time.Second)
				assert.True(t, p.HasSubagents())
				clocktest.Pass(quietSubagent)
				assert.False(t, p.HasSubagents())
			})
		})
	}
}

func TestQuietSubagentLastsWhileItsCallDoesAndCanComeBack(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.startCall("scout", "make")
		clocktest.Pass(time.Hour)
		p.endCall("scout", "make", "completed")
		clocktest.Pass(2 * quietSubagent)
		p.say("scout", "still here")
		p.expect(`s1 begins "" under turn`, "s1 calls make", "s1 completed make", "s1 ends completed",
			`s1 begins "" under turn`, "s1 says still here")

		_ = p.stdout.Close()
		clocktest.Pass(time.Hour)
		p.expect() // No timer outlives the agent.
	})
}

func TestIdleSubagentsTakeBoundedRoom(t *testing.T) {
	inTurn(t, func(p *peer) {
		for n := range contracts.MaxChildren + 1 {
			p.setState("main", fmt.Sprint("old", n), "idle", "")
		}
		p.expect()
		assert.Len(t, p.subagents.known, contracts.MaxChildren)
	})
}
