//go:build linux

package agents

import (
	"fmt"
	"go/ast"
	"go/types"
	"slices"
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
		{"Reports tokens", "usage of a turn", func(p preset) string { return coverages[p.tokens] }},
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
		fields := map[string]string{}
		for _, field := range source.Decl(p.name).Value.(*ast.CompositeLit).Elts {
			pair := field.(*ast.KeyValueExpr)
			fields[types.ExprString(pair.Key)] = source.Value(pair.Value)
		}
		require.NotContains(t, []string{fields["npm"], fields["login"]}, "", "the preset %s", p.name)
		page.Row(reference.Code(p.name), reference.Code("npm install -g "+fields["npm"]), fields["login"])
	}
	page.Text("## How they differ", "Each cell is a result that [one suite](../../e2e/agents/suite_test.go) asserts "+
		"against the real agent at that version, with a scripted model.")
	table(t, page, behaviours, presets, "n/a")
	page.Text("## When the model fails", "The run fails with a `cause`, if the agent tells it. Where it is hidden, "+
		"the run completes as if all were well. Where it is not tested, the agent tries again for too long.")
	table(t, page, troubles, withModel, "not tested")
	page.Check(t, "agents.md")
}
