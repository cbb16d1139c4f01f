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

// gauge starts a conversation with an agent that soon gives up on a model that fails.
func gauge(tb testing.TB, name, config string) *conversation {
	tb.Helper()
	p := presetNamed(name)
	agent := userOf(tb, p)
	if p.hasModel() {
		editSettings(tb, &agent, strings.NewReplacer(p.impatient...).Replace)
	}
	if name == "claude" {
		agent.Model = "sonnet" // It tries out a name that it does not know, with a call that it never reports.
	}
	return converseWith(tb, agent, config)
}

var causes = map[model.Fault]contracts.Cause{
	model.CutOff: contracts.CauseCutOff, model.Refusal: contracts.CauseRefused, model.Overflow: contracts.CauseContextFull,
	model.BadKey: contracts.CauseLogin, model.UnknownModel: contracts.CauseUnsupported,
	model.RateLimit: contracts.CauseRateLimit, model.UsageLimit: contracts.CauseUsageLimit,
	model.ServerError: contracts.CauseModelUnreachable, model.Overloaded: contracts.CauseModelUnreachable,
	model.Unreachable: contracts.CauseModelUnreachable,
}

// remedies has a part of the advice for each cause.
var remedies = map[contracts.Cause]string{
	contracts.CauseCutOff: "go on", contracts.CauseRefused: "another way", contracts.CauseContextFull: "new thread",
	contracts.CauseLogin: "the node's", contracts.CauseRateLimit: "Wait a minute", contracts.CauseUsageLimit: "goes on by itself at",
	contracts.CauseModelUnreachable: "provider's status", contracts.CauseUnsupported: "has not run",
}

func (c *conversation) failWith(fault model.Fault) {
	c.scripted.Fail(fault)
	defer c.scripted.Recover()
	// It has no run yet if the process of the failure before is still being ended.
	message := c.Send("SAY: " + string(fault)).Message
	run := c.Await("run.dispatched", harness.Where(func(r *contracts.RunDispatched) bool { return r.Message == message })).Run
	if slices.Contains(c.is.hides, fault) {
		c.RequireEnd(run, contracts.RunCompleted)
		assert.Equal(c.t, fault, c.scripted.Last().Fault)
		return
	}
	ended := c.requireFailure(run, causes[fault])
	if fault == model.UnknownModel {
		assert.Contains(c.t, ended.Error, "choose one of")
	}
	c.Do(&contracts.Resume{})
}

func (c *conversation) requireFailure(run string, cause contracts.Cause) *contracts.RunEnded {
	c.t.Helper()
	ended := c.RequireEnd(run, contracts.RunFailed)
	require.Equal(c.t, cause, ended.Cause, ended.Error)
	assert.Contains(c.t, ended.Error, remedies[cause])
	assert.NotContains(c.t, ended.Error, "{")
	for _, thought := range harness.All[*contracts.AgentThought](c.Thread, harness.InRun(run)) {
		assert.NotContains(c.t, thought.Text, "{")
	}
	return ended
}

func (c *conversation) waitForTheModel() {
	c.scripted.Stumble(model.Overloaded)
	run := c.Send("SAY: at last").Run

	var cause contracts.Cause
	if c.is.tellsRetries {
		cause = contracts.CauseModelUnreachable
	}
	waiting := harness.Await[*contracts.ModelWaiting](c.Thread, harness.InRun(run))
	assert.Equal(c.t, cause, waiting.Cause)
	assert.NotContains(c.t, waiting.Detail, "{")

	c.scripted.Recover()
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(c.t, c.Reply(run), "at last")
}

func (c *conversation) goOnAfterALimit() {
	c.scripted.Fail(model.UsageLimit)
	run := c.Send("SAY: first-errand").Run
	c.awaitTheLimit(run)
	assert.Contains(c.t, c.Reply(c.goOn(run, "SAY: first-errand")), "first-errand")
}

func (c *conversation) goOnAfterALimitInMidTurn() {
	run, request := c.propose("echo once >> errands")
	c.scripted.Fail(model.UsageLimit)
	c.Answer(request.ID, contracts.Allow)
	c.awaitTheLimit(run)
	assert.Contains(c.t, c.Reply(c.goOn(run, "RUN: echo once >> errands")), "DONE", "the model has the call's result")
}

func (c *conversation) goOnInANewProcess() {
	earlier := c.scripted.Last().Count("SAY: first-errand")
	c.scripted.Fail(model.UsageLimit)
	run := c.Send("SAY: last-errand").Run
	c.awaitTheLimit(run)
	c.belay.Node.Restart()
	c.goOn(run, "SAY: last-errand")
	assert.NotEmpty(c.t, c.restored())
	assert.Equal(c.t, earlier, c.scripted.Last().Count("SAY: first-errand"))
}

func (c *conversation) awaitTheLimit(run string) {
	c.t.Helper()
	resumesAt := c.requireFailure(run, contracts.CauseUsageLimit).ResumesAt
	late := resumesAt.Sub(c.scripted.ResetAt())
	assert.Equal(c.t, c.is.tellsReset, late >= 0 && late <= time.Minute, "whether it goes on when the limit ends, and not %s later", late)
	assert.Equal(c.t, contracts.StatusWaiting, c.Get().Status)
}

// goOn ends the wait after a run, and expects the model to have its message once.
func (c *conversation) goOn(run, message string) (next string) {
	c.t.Helper()
	c.scripted.Recover()
	c.Do(&contracts.Resume{})
	next = c.Await("message.delivered", harness.Where(func(m *contracts.MessageDelivered) bool { return m.Continues == run })).Run
	c.RequireEnd(next, contracts.RunCompleted)
	assert.Equal(c.t, 1, c.scripted.Last().Count(message), "%q", c.scripted.Last().Told)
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
	assert.Contains(t, ended.Error, "codex-acp cli login")
	assert.Equal(t, "the-old-key", agent.Scripted.Last().Key)

	logIn("the-new-key")
	agent.Scripted.Recover()
	c.Send("SAY: again")
	c.Do(&contracts.Resume{})
	c.Await("agent.text", harness.Where(func(text *contracts.AgentText) bool { return strings.Contains(text.Text, "again") }))
	assert.Equal(t, "the-new-key", agent.Scripted.Last().Key)
}
