package driver

import (
	"testing"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

const (
	silent  = "turn waits (): the agent has said nothing for 10s, and has no call open"
	limited = "turn waits (rate_limit): the model's provider limits the rate of calls (status 429 Too Many Requests), and the agent is trying again"
)

var patient = reporting(agents.Reporting{Patience: 10 * time.Second})

func TestASilenceIsReportedOnce(t *testing.T) {
	inTurnOf(t, patient, func(p *peer) {
		clocktest.Pass(9 * time.Second)
		p.expect()
		clocktest.Pass(time.Second)
		p.expect(silent)
		clocktest.Pass(time.Hour)
		p.say("main", "a")
		clocktest.Pass(9 * time.Second)
		p.expect("turn says a")
		clocktest.Pass(time.Second)
		p.expect(silent)

		p.say("main", "b")
		p.replyToPrompt()
		clocktest.Pass(time.Hour)
		p.expect("turn says b")
	})
}

func TestASilenceWithAnotherReasonIsNoWait(t *testing.T) {
	inTurnOf(t, patient, func(p *peer) {
		p.startCall("main", "a")
		clocktest.Pass(time.Minute)
		p.endCall("main", "a", "completed")
		p.setState("main", "child", "running", "")
		clocktest.Pass(time.Minute)
		p.setState("main", "child", "idle", "end_turn")
		clocktest.Pass(9 * time.Second)
		p.expect("turn calls a", "turn completed a", `s1 begins "child" under turn`, "s1 ends completed")
		clocktest.Pass(time.Second)
		p.expect(silent)
	})
	inTurnOf(t, reporting(agents.Reporting{Tokens: contracts.CoverageNoModel}), func(p *peer) {
		clocktest.Pass(time.Hour)
		p.expect()
	})
}

func TestRetriesAreReportedOnceAMinute(t *testing.T) {
	inTurnOf(t, patient, func(p *peer) {
		for range 100 {
			p.report(`"type":"system","subtype":"api_retry","error":"rate_limit","error_status":429`)
			clocktest.Pass(time.Second)
		}
		p.expect(limited, limited)
	})
}
