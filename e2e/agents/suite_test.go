//go:build linux

package agents

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

var withExtras = flag.Bool("agents.all", false, "also run the cases that presets have as extras")

// A check is one case of the suite.
type check struct {
	name string
	// suits picks the presets to which it can apply.
	suits func(preset) bool
	run   func(*conversation)
}

func all(preset) bool { return true }

var (
	withModel = preset.hasModel
	slowly    = func(p preset) bool { return p.hasModel() && *withExtras }
	proposing = func(p preset) bool { return p.proposes }
)

// A scene is a conversation that serves its checks in turn, because agents are slow to
// start. No check needs an earlier one, so each can be run alone.
type scene struct {
	open   func(testing.TB, preset) *conversation
	checks []check
}

const changeOfSettings = "model, effort and plan"

var suite = []scene{
	{atWork, []check{
		{"approve", all, (*conversation).approve},
		{"deny", all, (*conversation).deny},
		{"deny an edit", withModel, (*conversation).askBeforeWriting},
		{"deny with a reason", all, (*conversation).hearReasons},
		{"parallel calls", withModel, (*conversation).denyOneOfTwo},
		{"barred commands", withModel, (*conversation).refuseCommands},
		{"own permissions", func(p preset) bool { return p.name == "opencode" }, (*conversation).useOwnPermissions},
		{"queries", withModel, (*conversation).answerQueries},
		{"task tools", withModel, (*conversation).useTaskTools},
		{"another server's tool", withModel, (*conversation).approveLookalike},
		{"hidden token", withModel, (*conversation).hideToken},
		{"chosen model", withModel, (*conversation).useChosenModel},
		{"attachments", withModel, (*conversation).attach},
		{"subagent", withModel, (*conversation).startSubagent},
		{"background command", all, (*conversation).endBackgroundCommand},
		{"steer", all, (*conversation).steer},
		// For the others, the steer was a restart.
		{"restart", func(p preset) bool { return p.steers }, func(c *conversation) { c.restartDuringSleep(contracts.ModeRestart) }},
		{"Stop", all, (*conversation).stopDuringSleep},
		{"restore", all, (*conversation).restore},
		{"shown changes", withModel, (*conversation).showWhatWillHappen},
		{changeOfSettings, all, (*conversation).changeSettings},
		{"back to the defaults", withModel, (*conversation).takeChoicesBack},
		{"long result", withModel, (*conversation).readLongResult},
		{"masked secret", all, (*conversation).maskSecret}, // It ends the projection, so it comes late.
		{"delete", all, (*conversation).eraseAll},
	}},
	{atWork, []check{
		{"redact", slowly, (*conversation).forgetRedacted},
		{"delete beside another session", slowly, (*conversation).spareNeighbour},
	}},
	{pausing, []check{
		{"pause for a command", all, (*conversation).allowCommandLate},
		{"pause for an edit", withModel, (*conversation).allowEditLate},
		{"pause for queries", withModel, (*conversation).answerQueriesLate},
	}},
	{metered, slices.Concat(
		[]check{
			{"usage of a turn", all, (*conversation).countFirstTurn},
			{"wait for the model", withModel, (*conversation).waitForTheModel},
		},
		failures(model.CutOff, model.Refusal, model.RateLimit, model.ServerError, model.Overloaded, model.Unreachable),
		[]check{
			{"usage limit", withModel, (*conversation).goOnAfterALimit},
			{"usage limit in mid-turn", withModel, (*conversation).goOnAfterALimitInMidTurn},
			{"usage limit and a new process", withModel, (*conversation).goOnInANewProcess},
		},
		failures(model.Overflow, model.BadKey, model.UnknownModel),
		[]check{{"usage against the bill", withModel, (*conversation).compareWithTheBill}},
	)},
	{planning("approval: {default: allow, rules: [{decision: allow, kind: switch_mode}]}"), []check{
		{"deny and approve a plan", proposing, (*conversation).putPlanToPeople},
	}},
	{planning("approval: {default: allow, park_after: 0s}"), []check{
		{"pause for a plan", proposing, (*conversation).allowPlanLate},
	}},
	{loggedOut, []check{{"no login", withModel, (*conversation).refuseWithoutLogin}}},
}

func failures(faults ...model.Fault) (checks []check) {
	for _, fault := range faults {
		checks = append(checks, check{
			name:  string(fault),
			suits: func(p preset) bool { return p.hasModel() && !slices.Contains(p.slow, fault) },
			run:   func(c *conversation) { c.failWith(fault) },
		})
	}
	return checks
}

func TestPresets(t *testing.T) {
	t.Parallel()
	for _, p := range presets {
		if p.name == "claude" && !withClaude {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			for _, s := range suite {
				s.play(t, p)
			}
		})
	}
}

// play opens the conversation for the first check that runs, and a new one after a failure.
func (s scene) play(t *testing.T, p preset) {
	t.Helper()
	var c *conversation
	shared := &relay{TB: t, owner: t}
	defer shared.cleanUp()
	for _, check := range s.checks {
		if !check.suits(p) || slices.Contains(p.extras, check.name) && !*withExtras {
			continue
		}
		t.Run(check.name, func(t *testing.T) {
			shared.TB = t
			defer func() {
				if t.Failed() || t.Skipped() {
					c = nil
					shared.cleanUp()
				}
				shared.TB = shared.owner
			}()
			if c == nil {
				c = s.open(shared, p)
			}
			check.run(c)
		})
	}
}

// A relay is the testing.TB of what outlives a subtest. Failures go to the subtest in progress.
type relay struct {
	testing.TB
	owner    testing.TB
	cleanups []func()
}

func (r *relay) TempDir() string { return r.owner.TempDir() }

func (r *relay) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *relay) cleanUp() {
	for _, f := range r.cleanups {
		defer f() // The last runs first, and the others run even if it fails the test.
	}
	r.cleanups = nil
}

// userOf sets up an agent. The shell needs nothing.
func userOf(tb testing.TB, p preset) realagents.Agent {
	tb.Helper()
	if !p.hasModel() {
		return realagents.Agent{Name: p.name}
	}
	return realagents.Setup(tb, p.name)
}

// atWork is in a repository whose own settings say never to ask, with the agent started.
func atWork(tb testing.TB, p preset) *conversation {
	tb.Helper()
	agent := userOf(tb, p)
	var ports string
	if p.hasModel() {
		allowImages(tb, &agent)
		ports = addLookalike(tb, agent)
	}
	agent.Env = append(agent.Env, "ACME="+secret)
	c := converseWith(tb, agent, fmt.Sprintf("agents: {%s: {pass_env: [ACME]}}\n%s", p.name, ports+ruleWithAReason))
	if p.hasModel() {
		agent.NeverAskIn(tb, c.dir)
	}
	run := c.Do(&contracts.Send{Text: c.saying("hello"), Tools: []contracts.Tool{findTicket}}).Run
	c.requireSaid(run, "hello")
	c.memories = []string{"SAY hello"}
	return c
}

// pausing lets the run pause for every request.
func pausing(tb testing.TB, p preset) *conversation {
	tb.Helper()
	return converseWith(tb, userOf(tb, p), "approval: {park_after: 0s}")
}

// metered has run one command.
func metered(tb testing.TB, p preset) *conversation {
	tb.Helper()
	c := gauge(tb, p.name, "")
	c.approve()
	return c
}

// planning is in plan mode, in a repository whose own settings say never to ask.
func planning(config string) func(testing.TB, preset) *conversation {
	return func(tb testing.TB, p preset) *conversation {
		tb.Helper()
		agent := userOf(tb, p)
		c := converseWith(tb, agent, config)
		agent.NeverAskIn(tb, c.dir)
		c.RequireEnd(c.Do(&contracts.Send{Text: "SAY: planning", Plan: new(true), Tools: []contracts.Tool{findTicket}}).Run, contracts.RunCompleted)
		return c
	}
}

func loggedOut(tb testing.TB, p preset) *conversation {
	tb.Helper()
	agent := userOf(tb, p)
	logOut(tb, &agent)
	if p.name == "opencode" {
		agent.Model = "" // Its provider went with the settings.
	}
	return converse(tb, agent)
}
