//go:build linux

package agents

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/model"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestCodexReports(t *testing.T) { reportTruthfully(t, "codex") }

func TestGeminiReports(t *testing.T) { reportTruthfully(t, "gemini") }

func TestOpencodeReports(t *testing.T) { reportTruthfully(t, "opencode") }

func TestQwenReports(t *testing.T) { reportTruthfully(t, "qwen") }

// A reporter is what is expected of an agent's reports.
type reporter struct {
	tokens, cost contracts.Coverage
	// hides are the faults after which it ends its turn as if all were well.
	hides []model.Fault
	// tellsRetries is set if it says why it waits, and tellsReset if it says when a usage limit ends.
	tellsRetries, tellsReset bool

	// slow are the faults that it tries again for too long, whatever its settings.
	slow []model.Fault
	// settings are replacements in the user's, mostly to try again only once.
	settings []string
}

var reporters = map[string]reporter{
	"claude": {
		tokens: contracts.CoverageAll, cost: contracts.CoverageAll, tellsRetries: true, tellsReset: true,
		// Only a subscription has a usage limit.
		settings: []string{`"env": {`, `"env": {"CLAUDE_CODE_MAX_RETRIES": "1", `, "ANTHROPIC_API_KEY=", "CLAUDE_CODE_OAUTH_TOKEN="},
	},
	"codex": {
		tokens: contracts.CoverageNone, cost: contracts.CoverageNone, tellsRetries: true, tellsReset: true,
		settings: []string{"wire_api", "stream_max_retries = 1\nrequest_max_retries = 0\nwire_api"},
	},
	"gemini": {
		tokens: contracts.CoverageSome, cost: contracts.CoverageNone, tellsRetries: true,
		hides:    []model.Fault{model.CutOff},
		slow:     []model.Fault{model.Unreachable, model.Overloaded},
		settings: []string{`"general": {`, `"general": {"maxAttempts": 2, `},
	},
	"opencode": {
		tokens: contracts.CoverageSome, cost: contracts.CoverageSome, tellsRetries: true, tellsReset: true,
		slow:     []model.Fault{model.Unreachable},
		settings: []string{`"output": 8000}`, `"output": 8000}, "cost": {"input": 1, "output": 5, "cache_read": 0.1}`},
	},
	"qwen": {
		tokens: contracts.CoverageSome, cost: contracts.CoverageNone, tellsReset: true,
		hides:    []model.Fault{model.Refusal},
		slow:     []model.Fault{model.Unreachable, model.ServerError},
		settings: []string{`"generationConfig": {`, `"generationConfig": {"maxRetries": 0, `},
	},
}

// A gauged conversation is with an agent whose model the test watches, and makes fail.
type gauged struct {
	*conversation
	reporter
	name     string
	scripted *model.Model
}

func gauge(t *testing.T, name, config string) *gauged {
	t.Helper()
	agent, want := realagents.Setup(t, name), reporters[name]
	editSettings(t, &agent, strings.NewReplacer(want.settings...).Replace)
	g := &gauged{conversation: converseWith(t, agent, config), reporter: want, name: name, scripted: agent.Scripted}
	if name == "claude" {
		g.Setup.Model = "sonnet" // It tries out a name that it does not know, with a call that it never reports.
	}
	return g
}

// reportTruthfully takes an agent through every step in one thread, because agents are slow to start.
func reportTruthfully(t *testing.T, name string) {
	t.Helper()
	t.Parallel()
	g := gauge(t, name, "")

	g.countATurn()
	g.waitForTheModel()
	g.failWith(model.CutOff, contracts.CauseCutOff)
	g.failWith(model.Refusal, contracts.CauseRefused)
	g.failWith(model.RateLimit, contracts.CauseRateLimit)
	g.failWith(model.ServerError, contracts.CauseModelUnreachable)
	g.failWith(model.Overloaded, contracts.CauseModelUnreachable)
	g.failWith(model.Unreachable, contracts.CauseModelUnreachable)
	g.goOnAfterALimit()
	g.goOnAfterALimitInMidTurn()
	g.goOnInANewProcess()
	g.failWith(model.Overflow, contracts.CauseContextFull)
	g.failWith(model.BadKey, contracts.CauseLogin)
	assert.Contains(t, g.failWith(model.UnknownModel, contracts.CauseUnsupported).Error, "choose one of")
	g.compareWithTheBill()
}

// remedies has a part of the advice for each cause.
var remedies = map[contracts.Cause]string{
	contracts.CauseCutOff: "go on", contracts.CauseRefused: "another way", contracts.CauseContextFull: "new thread",
	contracts.CauseLogin: "the node's", contracts.CauseRateLimit: "Wait a minute", contracts.CauseUsageLimit: "goes on by itself at",
	contracts.CauseModelUnreachable: "provider's status", contracts.CauseUnsupported: "has not run",
}

// failWith returns nil if the agent is too slow to fail so.
func (g *gauged) failWith(fault model.Fault, cause contracts.Cause) *contracts.RunEnded {
	g.t.Helper()
	if slices.Contains(g.slow, fault) {
		return nil
	}
	g.scripted.Fail(fault)
	defer g.scripted.Recover()
	// It has no run yet if the process of the failure before is still being ended.
	message := g.Send("SAY: " + string(fault)).Message
	run := g.Await("run.dispatched", harness.Where(func(r *contracts.RunDispatched) bool { return r.Message == message })).Run
	if slices.Contains(g.hides, fault) {
		return g.RequireEnd(run, contracts.RunCompleted)
	}
	ended := g.requireFailure(run, cause)
	g.Do(&contracts.Resume{})
	return ended
}

func (g *gauged) requireFailure(run string, cause contracts.Cause) *contracts.RunEnded {
	g.t.Helper()
	ended := g.RequireEnd(run, contracts.RunFailed)
	require.Equal(g.t, cause, ended.Cause, ended.Error)
	assert.Contains(g.t, ended.Error, remedies[cause])
	assert.NotContains(g.t, ended.Error, "{")
	for _, thought := range harness.All[*contracts.AgentThought](g.Thread, harness.InRun(run)) {
		assert.NotContains(g.t, thought.Text, "{")
	}
	return ended
}

func (g *gauged) waitForTheModel() {
	g.scripted.Stumble(model.Overloaded)
	run := g.Send("SAY: at last").Run

	var cause contracts.Cause
	if g.tellsRetries {
		cause = contracts.CauseModelUnreachable
	}
	waiting := harness.Await[*contracts.ModelWaiting](g.Thread, harness.InRun(run))
	assert.Equal(g.t, cause, waiting.Cause)
	assert.NotContains(g.t, waiting.Detail, "{")

	g.scripted.Recover()
	g.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(g.t, g.Reply(run), "at last")
}

func (g *gauged) goOnAfterALimit() {
	g.scripted.Fail(model.UsageLimit)
	run := g.Send("SAY: first-errand").Run
	g.awaitTheLimit(run)
	assert.Contains(g.t, g.Reply(g.goOn(run, "SAY: first-errand")), "first-errand")
}

func (g *gauged) goOnAfterALimitInMidTurn() {
	run, request := g.propose("echo once >> errands")
	g.scripted.Fail(model.UsageLimit)
	g.Answer(request.ID, contracts.Allow)
	g.awaitTheLimit(run)
	assert.Contains(g.t, g.Reply(g.goOn(run, "RUN: echo once >> errands")), "DONE", "the model has the call's result")
}

func (g *gauged) goOnInANewProcess() {
	g.scripted.Fail(model.UsageLimit)
	run := g.Send("SAY: last-errand").Run
	g.awaitTheLimit(run)
	g.belay.Node.Restart()
	g.goOn(run, "SAY: last-errand")
	assert.NotEmpty(g.t, g.restored())
	assert.Equal(g.t, 1, g.scripted.Last().Count("SAY: first-errand"))
}

func (g *gauged) awaitTheLimit(run string) {
	g.t.Helper()
	resumesAt := g.requireFailure(run, contracts.CauseUsageLimit).ResumesAt
	if g.tellsReset {
		assert.WithinRange(g.t, resumesAt, g.scripted.ResetAt(), g.scripted.ResetAt().Add(time.Minute))
	}
	assert.Equal(g.t, contracts.StatusWaiting, g.Get().Status)
}

// goOn ends the wait after a run, and expects the model to have its message once.
func (g *gauged) goOn(run, message string) (next string) {
	g.t.Helper()
	g.scripted.Recover()
	g.Do(&contracts.Resume{})
	next = g.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.Continues == run })).Run
	g.RequireEnd(next, contracts.RunCompleted)
	assert.Equal(g.t, 1, g.scripted.Last().Count(message), "%q", g.scripted.Last().Told)
	return next
}

func TestCodexUsesANewLogin(t *testing.T) {
	t.Parallel()
	agent := realagents.Setup(t, "codex")
	editSettings(t, &agent, strings.NewReplacer(`env_key = "OPENAI_API_KEY"`, "requires_openai_auth = true\nstream_max_retries = 0").Replace)
	agent.Env = slices.DeleteFunc(agent.Env, func(variable string) bool { return strings.HasPrefix(variable, "OPENAI_API_KEY=") })
	logIn := func(key string) {
		harness.Sh(t, agent.Home, `echo "{\"OPENAI_API_KEY\": \"$1\"}" > .codex/auth.json`, key)
	}
	logIn("the-old-key")
	c := converse(t, agent)
	c.ask("SAY: hello")

	agent.Scripted.Fail(model.BadKey)
	ended := c.RequireEnd(c.Send("SAY: refused").Run, contracts.RunFailed)
	assert.Equal(t, contracts.CauseLogin, ended.Cause)
	assert.Contains(t, ended.Error, "codex login")
	assert.Equal(t, "the-old-key", agent.Scripted.Last().Key)

	logIn("the-new-key")
	agent.Scripted.Recover()
	c.Send("SAY: again")
	c.Do(&contracts.Resume{})
	c.Await("agent.text", harness.Where(func(text *contracts.AgentText) bool { return strings.Contains(text.Text, "again") }))
	assert.Equal(t, "the-new-key", agent.Scripted.Last().Key)
}
