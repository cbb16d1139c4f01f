package driver

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

func describeUsage(u *contracts.AgentUsage) string {
	text := fmt.Sprintf("uses %d+%d", u.InputTokens, u.OutputTokens)
	if u.Cost > 0 {
		text += fmt.Sprintf(" $%.4g", u.Cost)
	}
	if u.Partial {
		text += " or more"
	}
	return text
}

// report sends one of Claude's own messages.
func (p *peer) report(format string, args ...any) {
	p.t.Helper()
	p.send(`"method":%q,"params":{"message":{%s}}`, claudeMessage, fmt.Sprintf(format, args...))
}

func (p *peer) callModel(id string, input, output int) {
	p.t.Helper()
	p.report(`"type":"assistant","message":{"id":%q,"usage":{"input_tokens":%d,"output_tokens":%d}}`, id, input, output)
}

func (p *peer) total(input, output int, cost float64) {
	p.t.Helper()
	p.report(`"type":"result","total_cost_usd":%g,"modelUsage":{"m":{"inputTokens":%d,"outputTokens":%d}}`, cost, input, output)
}

var likeClaude = reporting(agents.Reporting{Tokens: contracts.CoverageAll})

func TestNoTokenIsOfTwoKinds(t *testing.T) {
	want := contracts.Usage{InputTokens: 100, OutputTokens: 20, CacheReadTokens: 50, ThoughtTokens: 7}
	for _, tc := range []struct {
		input, output, total int64
		totalOmitsThoughts   bool
	}{{100, 20, 177, false}, {150, 20, 177, false}, {100, 27, 177, false}, {150, 27, 177, false}, {150, 20, 170, true}, {100, 20, 0, false}} {
		u := acp.Usage{InputTokens: tc.input, OutputTokens: tc.output, TotalTokens: tc.total, CachedReadTokens: new(int64(50)), ThoughtTokens: new(int64(7))}
		assert.Equal(t, want, disjoint(u, tc.totalOmitsThoughts), "%+v", tc)
	}
}

func TestCallsAreBilledAtOnceAndTotalsAddTheRest(t *testing.T) {
	inTurnOf(t, likeClaude, func(p *peer) {
		p.callModel("a", 100, 1) // The real API gives the output only at a reply's end.
		p.callModel("a", 100, 1)
		p.total(130, 20, 1)
		p.expect("turn uses 100+1", "turn uses 30+19 $1")

		p.setState("main", "child", "running", "")
		p.callModel("b", 200, 1)
		p.total(130, 20, 1)
		p.total(330, 25, 2)
		p.expect(`s1 begins "child" under turn`, "turn uses 200+1", "turn uses 0+0 $1", "turn uses 0+4 $2")

		p.replyToPrompt()
		p.EndTurn()
		p.callModel("c", 5, 1)
		p.Abandon()
		p.EndTurn()
		p.expect("turn uses 5+1", "turn uses 0+0 or more")
	})
}

func TestTheTotalsOfARestoredSession(t *testing.T) {
	for name, tc := range map[string]struct {
		partial     bool
		input       int
		cost        float64
		first, next string
	}{
		"go on":               {false, 1130, 11.3, "turn uses 30+0 $11.3", "turn uses 100+0 $12.3"},
		"have fallen":         {false, 400, 4, "turn uses 0+0 $11 or more", "turn uses 100+0 $12"},
		"follow partial ones": {true, 1500, 15, "turn uses 0+0 $15 or more", "turn uses 100+0 $16"},
	} {
		t.Run(name, func(t *testing.T) {
			inTurnOf(t, likeClaude, func(p *peer) {
				p.Follow(true, wire.Reported{Tokens: contracts.Usage{InputTokens: 1000, Partial: tc.partial}, Cost: 10})
				p.callModel("a", 100, 0)
				p.total(tc.input, 0, tc.cost)
				p.total(tc.input+100, 0, tc.cost+1)
				p.report(`"type":"conversation_reset"`)
				p.total(100, 0, 1)
				p.expect("turn uses 100+0", tc.first, tc.next, "turn uses 100+0 $1 or more")
			})
		})
	}
}

func TestATurnThatIsCutShortIsPartial(t *testing.T) {
	inTurnOf(t, reporting(agents.Reporting{Tokens: contracts.CoverageUnknown}), func(p *peer) {
		p.respond(acp.AgentMethodSessionPrompt, `"result":{"stopReason":"cancelled","usage":{"inputTokens":3,"outputTokens":2,"totalTokens":5}}`)
		p.expect("turn uses 3+2", "turn uses 0+0 or more")
	})
	inTurnOf(t, likeClaude, func(p *peer) {
		p.EndTurn()
		p.expect("turn uses 0+0 or more")
	})
}

func TestATurnOfTheAgentsOwnCanFail(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.replyToPrompt()
		p.EndTurn()
		p.report(`"type":"system","subtype":"session_state_changed","state":"running"`)
		p.report(`"type":"system","subtype":"init"`)
		p.report(`"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":1800000000}`)
		p.report(`"type":"result","is_error":true,"api_error_status":429,"result":"No more"`)
		p.report(`"type":"system","subtype":"session_state_changed","state":"idle"`)
		p.prompt(contracts.Message{Unprompted: true})

		failure := FailureOf(p.EndTurn().Err)
		assert.Equal(t, contracts.CauseUsageLimit, failure.Cause)
		assert.EqualValues(t, 1800000000, failure.ResetAt.Unix())
	})
}

func TestOnlyWhatTheProxyHasNotSeenIsReported(t *testing.T) {
	var seen atomic.Int64
	counted := reporting(agents.Reporting{
		Tokens: contracts.CoverageAll, Counted: contracts.CoverageAll,
		Seen: func() contracts.Usage { return contracts.Usage{InputTokens: seen.Load()} },
	})
	inTurnOf(t, counted, func(p *peer) {
		seen.Store(150)
		p.callModel("a", 100, 1)
		p.total(130, 20, 1)
		p.expect("turn uses 0+0 $1")
		p.callModel("past the proxy", 40, 2)
		p.expect("turn uses 40+2 or more")
		seen.Add(11)
		p.callModel("b", 10, 1)
		p.total(180, 23, 2)
		p.expect("turn uses 0+0 $2")
	})
}
