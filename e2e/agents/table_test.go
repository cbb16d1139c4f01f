//go:build linux

package agents

import (
	"fmt"
	"go/ast"
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/internal/reference"
)

// A row of the docs' table puts in words what one case of the suite asserts.
type row struct {
	title, check string
	cell         func(preset) string
}

func either(trait bool, yes, no string) string {
	if trait {
		return yes
	}
	return no
}

var (
	behaviours = []row{
		{"A steer", "steer", func(p preset) string { return either(p.steers, "joins the turn", "restarts") }},
		{"Restores a session by", "restore", func(p preset) string { return p.restoredBy }},
		{"Asks about parallel calls", "parallel calls", func(p preset) string { return either(p.asksAtOnce, "at once", "in turn") }},
		{"After a bare denial", "deny", func(p preset) string { return either(p.goesOnWhenDenied, "goes on", "ends the turn") }},
		{"Hears a denial's reason", "deny with a reason", func(p preset) string { return either(p.hasModel(), "in the same run", "no") }},
		{"A background command's end starts a run", "background command", func(p preset) string { return either(p.wakes, "yes", "no") }},
		{"Belay knows of that command", "background command", func(p preset) string { return either(p.listsBackground, "yes", "no") }},
		{"Native subagents", "subagent", func(p preset) string { return either(p.subagents, "yes", "turned off") }},
		{"Choice of model", changeOfSettings, func(p preset) string { return either(p.hasModel(), "yes", "refused") }},
		{"Choice of effort", changeOfSettings, func(p preset) string { return either(p.thinker != "", "yes", "refused") }},
		{"Plan mode", changeOfSettings, func(p preset) string { return either(p.plans, "yes", "refused") }},
		{"Asks for approval of its plan", "deny and approve a plan", func(preset) string { return "yes" }},
		{"Tokens counted", "usage of a turn", func(p preset) string { return coverages[p.tokens] }},
		{"Reports cost", "usage of a turn", func(p preset) string { return coverages[p.cost] }},
		{"Says why it waits for its model", "wait for the model", func(p preset) string { return either(p.tellsRetries, "yes", "no") }},
		{"Says when a usage limit ends", "usage limit", func(p preset) string { return either(p.tellsReset, "yes", "no") }},
	}
	coverages = map[contracts.Coverage]string{
		contracts.CoverageAll: "all", contracts.CoverageSome: "some", contracts.CoverageNone: "none", contracts.CoverageNoModel: "has none",
	}

	troubles = []row{
		trouble("Reply cut off", model.CutOff),
		trouble("Reply refused", model.Refusal),
		trouble("Context too long", model.Overflow),
		trouble("Bad key", model.BadKey),
		trouble("Unknown model", model.UnknownModel),
		trouble("Rate limit", model.RateLimit),
		trouble("Usage limit", model.UsageLimit),
		trouble("Server error", model.ServerError),
		trouble("Overloaded", model.Overloaded),
		trouble("Connection dropped", model.Unreachable),
	}
)

func trouble(title string, fault model.Fault) row {
	return row{fmt.Sprintf("%s: `%s`", title, causes[fault]), string(fault), func(p preset) string {
		return either(slices.Contains(p.hides, fault), "hidden", "told")
	}}
}

// table has `untested` wherever a row's case does not run, so that it claims nothing there.
func table(t *testing.T, page *reference.Page, rows []row, columns []preset, untested string) {
	t.Helper()
	checks := map[string]check{}
	for _, s := range suite {
		for _, c := range s.checks {
			checks[c.name] = c
		}
	}
	names := []string{""}
	for _, p := range columns {
		names = append(names, reference.Code(p.name))
	}
	page.Table(names...)
	for _, r := range rows {
		require.Contains(t, checks, r.check, "the suite has no such case")
		cells := []string{r.title}
		for _, p := range columns {
			require.NotContains(t, p.extras, r.check, "CI must run what the docs claim of %s", p.name)
			cells = append(cells, either(checks[r.check].suits(p), r.cell(p), untested))
		}
		page.Row(cells...)
	}
}

func TestGeneratedTablesOfAgents(t *testing.T) {
	page := reference.NewPage("Agents", "the presets, and the suite in e2e/agents")
	withModel := slices.DeleteFunc(slices.Clone(presets), func(p preset) bool { return !p.hasModel() })
	source := reference.Read(t, "services/execution/internal/agents")
	page.Table("Agent", "Install", "Log in")
	for _, p := range withModel {
		declared := source.Decl(p.name).Value
		npm, login := source.Value(field(declared, "npm")), source.Value(field(declared, "login"))
		require.NotContains(t, []string{npm, login}, "", "the preset %s", p.name)
		page.Row(reference.Code(p.name), reference.Code("npm install -g "+npm), login)
	}
	page.Text("Claude and Qwen Code need Node.js 22, and Codex and Gemini need 20. A running node finds an agent that is newly "+
		"installed on its `PATH`.",
		"A preset runs only its own program, at that version or a later one with the same major number. It checks "+
			"that in the ACP handshake, so a wrapper in `command` must pass the handshake and its arguments on. In particular it refuses "+
			"`@zed-industries/codex-acp`, Codex's earlier adapter, which has the same file name and would act unasked.")
	page.Text("## How they differ", "Each cell is a result that [one suite](../../e2e/agents/suite_test.go) asserts "+
		"against the real agent at that version, with a scripted model.")
	table(t, page, behaviours, presets, "n/a")
	page.Text("## When the model fails", "The run fails with a `cause`, if the agent tells it. Where it is hidden, "+
		"the run completes as if all were well. Where it is not tested, the agent tries again for too long.")
	table(t, page, troubles, withModel, "not tested")
	addLaunches(t, page, source, withModel)
	page.Text("## The shell agent",
		reference.Read(t, "services/execution/internal/shellagent").Fill(aboutShell),
		"## Your own agent",
		reference.Read(t, "services/execution/internal/driver").Fill(aboutOwnAgents))
	page.Check(t, "agents.md")
}

// addLaunches adds what each preset gives its agent, and what it keeps from it.
func addLaunches(t *testing.T, page *reference.Page, source *reference.Source, columns []preset) {
	t.Helper()
	list := func(prefix string, literal ast.Expr) string {
		if literal == nil {
			return ""
		}
		var items []string
		for _, item := range literal.(*ast.CompositeLit).Elts {
			require.NotEmpty(t, source.Value(item), "%s is no constant", types.ExprString(item))
			items = append(items, reference.Code(prefix+source.Value(item)))
		}
		return strings.Join(items, ", ")
	}
	page.Text("## Inherited variables", "An agent gets only these of the node's variables, and those that its `pass_env` "+
		"names. Its `env` is laid over them. With `run_as`, the folders that they name must be open to that user.")
	page.Table("For", "Variables")
	page.Row("Every agent and setup command", list("", source.Decl("system").Value)+", `LC_*`")
	for _, group := range []string{"proxies", "certificates", "toolchains"} {
		page.Row("The same, for "+group, list("", source.Decl(group).Value))
	}
	for _, p := range columns {
		page.Row(reference.Code(p.name), list("", field(source.Decl(p.name).Value, "variables")))
	}

	page.Text("## Barred commands", "Belay does not pass these on, whoever sends them, as they reach beyond the thread "+
		"or its approvals. Nor does it pass on an opencode command that has ``!` `` in its arguments, as opencode "+
		"would run what follows unasked.")
	page.Table("Agent", "Commands")
	page.Row("All but `shell`", list("/", source.Decl("loginCommands").Value))
	for _, p := range columns {
		if barred := field(field(source.Decl(p.name).Value, "choosing"), "Barred"); barred != nil {
			page.Row(reference.Code(p.name), list("/", barred))
		}
	}

	page.Text("## Time-outs of MCP calls", "An agent gives up on a call of [Belay's tools](tools.md) after this long. "+
		"See [`tool_timeout`](configuration.md#agentsname) to change that. Claude's applies to your other MCP servers too.")
	page.Table("Agent", "Time-out")
	for _, p := range columns {
		page.Row(reference.Code(p.name), source.Value(field(source.Decl(p.name).Value, "toolTimeout")))
	}
	page.Row("Any other", source.Fill("{{usualToolTimeout}}, Belay assumes"))
}

// field returns what a struct's literal gives the named field, or nil.
func field(literal ast.Expr, name string) ast.Expr {
	for _, element := range literal.(*ast.CompositeLit).Elts {
		if pair := element.(*ast.KeyValueExpr); types.ExprString(pair.Key) == name {
			return pair.Value
		}
	}
	return nil
}

const aboutShell = "- Each message runs with a new `/bin/sh -c` in the workspace, with no standard input, so `cd` and " +
	"variables do not carry over. Context that Belay adds to a message, and attachments, are never run.\n" +
	"- Its standard output and error stream back as the reply. The call ends as `completed` or `failed`, with " +
	"`exit_code` and the last {{tailSize}} bytes of output.\n" +
	"- The turn ends when the shell does. Background processes go on until the environment is torn down, and their " +
	"later output is dropped.\n" +
	"- Commands stay in the agent's process group, so every isolation reaches them, and `kill 0` ends the agent too."

const aboutOwnAgents = "- A thread's model and effort go to the agent's ACP configuration options of the categories " +
	"`model` and `thought_level`. Plan mode is its mode `plan`.\n" +
	"- A steer joins the turn, by the request `_session/steering`, if the agent's answer to `initialize` has " +
	"`_meta.steering.supported`.\n" +
	"- Belay knows a native subagent by ACP's `subagent_update`, by `_meta.claudeCode.parentToolUseId` on an update, " +
	"or by a session id that was never announced. The first ends when its state is `idle`, and the second with that " +
	"call, unless the call asked for `run_in_background`. Any other counts as `completed` after {{quietSubagent}} " +
	"with no output, open call or request, and later output resumes it."
