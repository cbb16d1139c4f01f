package agents

import (
	_ "embed"
	"regexp"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Reporting is how an agent tells of its usage, and of its troubles with its model.
type Reporting struct {
	Tokens, Cost contracts.Coverage
	// TotalOmitsThoughts is set if the total of its tokens leaves out those for reasoning.
	TotalOmitsThoughts bool
	// CountsEachCall is set if the tokens in its answer to a prompt have been reported before.
	CountsEachCall bool

	// Patience is how long a turn is silent before it is said to wait on its model. It
	// is 0 for an agent that has none.
	Patience time.Duration
	// RetryThought and RetryLog match a thought, and a line of stderr, that say that a
	// call of the model has failed and is tried again. The first group is the reason.
	RetryThought, RetryLog *regexp.Regexp

	// MaxTokensIsContext is set if it gives that stop reason for a full context.
	MaxTokensIsContext bool
	// OutputCap is the most tokens that it asks a model for, if it does not say when a
	// reply is cut off there. A model with a limit of its own goes unnoticed.
	OutputCap int64
	// ForgetsFailedPrompt is set if a prompt leaves its conversation when the first call
	// of the model fails.
	ForgetsFailedPrompt bool
}

var (
	codexRetry  = regexp.MustCompile(`Handled error during turn: Reconnecting.* Some\("(.*)"\)`)
	geminiRetry = regexp.MustCompile(`(?s)^\[Retry \d+/\d+\] (.*)\. Retrying in \d+s\.\.\.$`)
)

func (d *draft) reporting(preset string) {
	r := Reporting{Tokens: contracts.CoverageUnknown, Cost: contracts.CoverageUnknown, Patience: 10 * time.Second}
	switch preset {
	case "claude":
		r.Tokens, r.Cost = contracts.CoverageAll, contracts.CoverageAll
		d.gaugeClaude()
	case "codex":
		r.Tokens, r.Cost, r.RetryLog = contracts.CoverageNone, contracts.CoverageNone, codexRetry
	case "gemini": // It leaves out side calls, attempts that it repeats, and turns that fail.
		r.Tokens, r.Cost, r.RetryThought = contracts.CoverageSome, contracts.CoverageNone, geminiRetry
		r.TotalOmitsThoughts, r.MaxTokensIsContext, r.ForgetsFailedPrompt = true, true, true
	case "opencode": // It leaves out titles.
		r.Tokens, r.Cost, r.CountsEachCall = contracts.CoverageSome, contracts.CoverageSome, true
	case "qwen": // It leaves out side calls, and attempts that it repeats.
		r.Tokens, r.Cost, r.MaxTokensIsContext, r.OutputCap = contracts.CoverageSome, contracts.CoverageNone, true, 64_000
	case "shell":
		r = Reporting{Tokens: contracts.CoverageNoModel, Cost: contracts.CoverageNoModel}
	}
	d.Reporting = r
}

// gaugeClaude asks for Claude's own messages on each call, its totals and its retries.
// What the adapter makes of them leaves out subagents, side calls and failed turns.
func (d *draft) gaugeClaude() {
	meta, _ := d.SessionMeta["claudeCode"].(map[string]any)
	meta["emitRawSDKMessages"] = []map[string]string{
		{"type": "assistant"}, {"type": "result"}, {"type": "rate_limit_event"}, {"type": "system", "subtype": "api_retry"},
	}
	// Otherwise each turn is followed by a paid call for a suggestion that no one sees.
	d.env["CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"] = "false"
}

// opencodeReports is the part of opencode's plugin that reports on its model.
//
//go:embed opencode-reports.js
var opencodeReports string
