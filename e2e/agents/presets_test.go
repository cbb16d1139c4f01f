//go:build linux

package agents

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/e2e/internal/realagents"
	"github.com/belay-run/belay/internal/config"
)

// A preset is what the suite expects of an agent, and must know to drive it. The cases
// assert a trait that is unset as well as one that is set, and the docs print both.
type preset struct {
	name string

	// steers is set if a steer joins its turn.
	steers bool
	// restoredBy is how a new process gets its session, and restoredToDefaultsBy how
	// one does after the thread has taken back its model.
	restoredBy, restoredToDefaultsBy string
	// asksAtOnce is set if it asks about all parallel calls before any is answered.
	asksAtOnce bool
	// goesOnWhenDenied is set if its turn outlasts a denial that has no reason.
	goesOnWhenDenied bool
	// wakes is set if it begins a turn when a background command ends, and
	// listsBackground if Belay knows of that command meanwhile.
	wakes, listsBackground bool
	subagents              bool

	// thinker is a model that has efforts, or empty if none has. At its effort, which is
	// not the usual one, the model's request has that under effortKey.
	thinker, effort, effortKey string
	// plans is set if it has a plan mode, and proposes if it can ask to leave that.
	plans, proposes bool

	tokens, cost contracts.Coverage
	// tellsRetries is set if it says why it waits, and tellsReset if it says when a usage limit ends.
	tellsRetries, tellsReset bool
	// hides are the faults after which it ends its turn as if all were well.
	hides []model.Fault
	// slow are the faults that it tries again for too long to test, whatever its settings.
	slow []model.Fault

	// impatient are replacements in the user's settings, mostly to try again only once.
	impatient []string
	// login is a part of the advice for a user who is not logged in.
	login string
	// barred is one of its own commands that reaches past the thread.
	barred string

	// extras are the cases that run only with -agents.all, as it is slow to start and
	// other tests show nearly the same. The docs' tables rest on none of them.
	extras []string
}

var presets = []preset{
	{
		name:   "claude",
		steers: true, restoredBy: "resume", goesOnWhenDenied: true, wakes: true, listsBackground: true, subagents: true,
		// A restored session lacks a model of the user's settings that is not one of Anthropic's.
		restoredToDefaultsBy: "transcript",
		thinker:              "opus", effort: "xhigh", effortKey: "effort", plans: true, proposes: true,
		tokens: contracts.CoverageAll, cost: contracts.CoverageAll, tellsRetries: true, tellsReset: true,
		// Only a subscription has a usage limit.
		impatient: []string{`"env": {`, `"env": {"CLAUDE_CODE_MAX_RETRIES": "1", `, "ANTHROPIC_API_KEY=", "CLAUDE_CODE_OAUTH_TOKEN="},
		login:     "Set ANTHROPIC_API_KEY", barred: "/config permissionMode=acceptEdits",
	},
	{
		name:   "codex",
		steers: true, restoredBy: "resume", restoredToDefaultsBy: "resume", asksAtOnce: true, goesOnWhenDenied: true,
		thinker: "gpt-5.5", effort: "high", effortKey: "effort", plans: true, proposes: true,
		tokens: contracts.CoverageAll, cost: contracts.CoverageNone, tellsRetries: true, tellsReset: true,
		impatient: []string{"wire_api", "stream_max_retries = 1\nrequest_max_retries = 0\nwire_api"},
		login:     "codex-acp cli login", barred: "/logout",
	},
	{
		name:       "gemini",
		restoredBy: "load", restoredToDefaultsBy: "load", goesOnWhenDenied: true,
		plans: true, proposes: true,
		tokens: contracts.CoverageAll, cost: contracts.CoverageNone, tellsRetries: true,
		hides:     []model.Fault{model.CutOff},
		slow:      []model.Fault{model.Unreachable, model.Overloaded},
		impatient: []string{`"general": {`, `"general": {"maxAttempts": 2, `},
		login:     "Set GEMINI_API_KEY", barred: "$ extensions install x",
		extras: []string{"back to the defaults", "long result", "pause for queries"},
	},
	{
		name:       "opencode",
		restoredBy: "resume", restoredToDefaultsBy: "resume",
		thinker: "scripted/" + realagents.ThinkingModel, effort: "high", effortKey: "reasoning_effort", plans: true,
		tokens: contracts.CoverageAll, cost: contracts.CoverageSome, tellsRetries: true, tellsReset: true,
		slow:      []model.Fault{model.Unreachable},
		impatient: []string{`"output": 8000}`, `"output": 8000}, "cost": {"input": 1, "output": 5, "cache_read": 0.1}`},
		login:     "opencode auth login", barred: "/init !`touch x`",
		extras: []string{"long result", "pause for queries"},
	},
	{
		name:       "qwen",
		restoredBy: "resume", restoredToDefaultsBy: "resume", wakes: true,
		thinker: realagents.ThinkingModel, effort: "high", effortKey: "effort", plans: true, proposes: true,
		tokens: contracts.CoverageAll, cost: contracts.CoverageNone, tellsReset: true,
		hides:     []model.Fault{model.Refusal},
		slow:      []model.Fault{model.Unreachable, model.ServerError},
		impatient: []string{`"generationConfig": {`, `"generationConfig": {"maxRetries": 0, `},
		login:     "Set OPENAI_API_KEY", barred: "/model other",
		extras: []string{"back to the defaults", "long result", "pause for queries", "pause for a plan"},
	},
	{name: "shell", restoredBy: "resume", tokens: contracts.CoverageNoModel, cost: contracts.CoverageNoModel},
}

func (p preset) hasModel() bool { return p.tokens != contracts.CoverageNoModel }

// presetNamed returns the zero preset for a name that has no row.
func presetNamed(name string) preset {
	if i := slices.IndexFunc(presets, func(p preset) bool { return p.name == name }); i >= 0 {
		return presets[i]
	}
	return preset{}
}

func TestEveryPresetHasARow(t *testing.T) {
	var names []string
	for _, p := range presets {
		names = append(names, p.name)
	}
	assert.Equal(t, config.Presets, names, "give each preset a row in presets_test.go")
}
