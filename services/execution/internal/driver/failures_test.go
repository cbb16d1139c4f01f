package driver

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

func explained(t *testing.T, answer string) error {
	t.Helper()
	refused := new(acp.RequestError)
	require.NoError(t, json.Unmarshal([]byte(answer), refused))
	return explainer{}.explain(refused)
}

// The real agents' tests have the usual forms. These are rarer, or easy to mistake.
func TestCauses(t *testing.T) {
	for answer, want := range map[string]contracts.Cause{
		`{"code":-32000,"message":"Authentication required"}`:                                                          contracts.CauseLogin,
		`{"code":-32603,"message":"Internal error: API Error: 401 {\"error\":{\"message\":\"no\"}}"}`:                  contracts.CauseLogin,
		`{"code":-32603,"message":"Internal error","data":{"errorKind":"billing_error"}}`:                              contracts.CauseUsageLimit,
		`{"code":-32603,"message":"You've hit your weekly limit","data":{"errorKind":"rate_limit"}}`:                   contracts.CauseUsageLimit,
		`{"code":429,"message":"You exceeded your current quota, please check your plan."}`:                            contracts.CauseUsageLimit,
		`{"code":429,"message":"You exceeded your current quota. Please retry in 41.2s."}`:                             contracts.CauseRateLimit,
		`{"code":429,"message":"You exceeded your current quota. Suggested retry after 7200s."}`:                       contracts.CauseUsageLimit,
		`{"code":-32603,"message":"Server is limiting requests (not your usage limit)"}`:                               contracts.CauseRateLimit,
		`{"code":-32603,"message":"x","data":{"info":{"responseTooManyFailedAttempts":{"httpStatusCode":502}}}}`:       contracts.CauseModelUnreachable,
		`{"code":-32603,"message":"Cannot connect to API: Unable to connect."}`:                                        contracts.CauseModelUnreachable,
		`{"code":-32603,"message":"It has reached its context window limit","data":{"k":"max_output_tokens"}}`:         contracts.CauseContextFull,
		`{"code":-32603,"message":"unexpected status 404 Not Found: no such page"}`:                                    "",
		`{"code":500,"message":"Cannot read properties of undefined"}`:                                                 "",
		`{"code":-32603,"message":"Internal error","data":{"details":"line 429 of a file has 500 errors, {unclosed"}}`: "",
	} {
		assert.Equal(t, want, FailureOf(explained(t, answer)).Cause, answer)
	}
}

func TestErrorsAreWordsAndNoJSON(t *testing.T) {
	for answer, want := range map[string]string{
		`{"code":-32603,"message":"Internal error"}`:                                              "Internal error",
		`{"code":-32603,"message":"Internal error","data":"disk full"}`:                           "disk full",
		`{"code":-32603,"message":"Internal error","data":{"errno":28,"at":{"path":"/tmp"}}}`:     "Internal error path=/tmp errno=28",
		`{"code":-32602,"message":"Invalid params","data":{"details":"no\nprompt"}}`:              "Invalid params: no prompt",
		`{"code":400,"message":"[{\"error\":{\"message\":\"{\\\"message\\\":\\\"deep\\\"}\"}}]"}`: "deep",
		`{"code":-32603,"message":"got {\"message\":\"no\"} from it"}`:                            "got no from it",
	} {
		assert.EqualError(t, explained(t, answer), want)
	}
	long := explained(t, fmt.Sprintf(`{"code":429,"message":%q}`, strings.Repeat("é", 1<<20))).Error()
	assert.Less(t, len(long), contracts.MaxReason)
	assert.Contains(t, long, "Wait a minute")
}

func TestResetTimes(t *testing.T) {
	now := time.Date(2026, 12, 31, 23, 0, 0, 0, time.UTC)
	tokyo := zoneOf([]string{"TZ=Etc/GMT-9"})
	for text, want := range map[string]time.Duration{
		"try again at 10:30 AM.":                    2*time.Hour + 31*time.Minute,
		"or try again at Jan 2nd, 2027 8:00 AM.":    24*time.Hour + time.Minute,
		"will reset at 01-01 01:00:00 UTC.":         2 * time.Hour,
		"will reset at 12-31 22:59:00 UTC.":         -time.Minute,
		"Your quota will reset after 3h2m1s.":       3*time.Hour + 2*time.Minute + time.Second,
		"It will reset in 1 day 2 hours. To go on":  26 * time.Hour,
		"try again in 99999999999999999999 minutes": 365 * 24 * time.Hour,
	} {
		assert.Equal(t, want, resetIn(text, now, tokyo).Sub(now), text)
	}
	assert.Zero(t, resetIn("Please try again later.", now, tokyo))
}

func (p *peer) failPrompt(message string) Failure {
	p.t.Helper()
	p.respond(acp.AgentMethodSessionPrompt, fmt.Sprintf(`"error":{"code":-32603,"message":%q}`, message))
	return FailureOf(p.EndTurn().Err)
}

func reporting(r agents.Reporting) agents.Launch {
	return agents.Launch{ToolTimeout: time.Hour, Reporting: r}
}

func TestAStopReasonThatMeansAFullContext(t *testing.T) {
	inTurnOf(t, reporting(agents.Reporting{MaxTokensIsContext: true}), func(p *peer) {
		p.stopFor("max_tokens")
		assert.Equal(t, contracts.CauseContextFull, FailureOf(p.EndTurn().Err).Cause)
	})
}

func TestAModelThatGoesAwayInMidTurnDoesNotTakeTheMessageBack(t *testing.T) {
	inTurn(t, func(p *peer) {
		p.startCall("main", "a")
		assert.Equal(t, contracts.CauseModelUnreachable, p.failPrompt("model not found").Cause)
		p.prompt(contracts.Message{Text: "again"})
		assert.Equal(t, contracts.CauseUnsupported, p.failPrompt("model not found").Cause)
	})
}

func TestAForgottenPromptGoesWithTheNext(t *testing.T) {
	inTurnOf(t, reporting(agents.Reporting{ForgetsFailedPrompt: true}), func(p *peer) {
		send := func(text, prompt string) {
			p.EndTurn()
			p.prompt(contracts.Message{Text: text})
			p.expectOrders("prompt " + prompt + "$")
		}
		p.failPrompt("usage limit")
		p.expect("turn is in , cleared: false")
		send("one", `go\s+one`)
		p.failPrompt("usage limit")
		send("/about", "/about")
		p.replyToPrompt()
		p.expect()

		send("two", `go\s+one\s+two`)
		p.startCall("main", "a") // So the model has answered, and the agent keeps the prompt.
		p.failPrompt("usage limit")
		p.expect("turn calls a", "turn is in main, cleared: false")
		send("three", "three")
		p.failPrompt("prompt is too long")
		send("four", "four")
	})
}

func FuzzExplain(f *testing.F) {
	f.Add(`API Error: 429 {"error":{"message":"try again at Jan 2nd, 2027 8:00 AM"}}`, `{"details":["{\"code\":401}"]}`)
	f.Fuzz(func(t *testing.T, message, data string) {
		err := explainer{}.explain(&acp.RequestError{Code: -32603, Message: message, Data: json.RawMessage(data)})
		require.LessOrEqual(t, len(err.Error()), contracts.MaxReason)
	})
}
