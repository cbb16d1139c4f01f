package browser

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/browser/internal/chromium"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/wire"
)

const openChoices = "Agent, model, effort, plan mode, approvals"

var offer = wire.Item{Offered: &contracts.AgentOffered{Offer: contracts.Offer{
	Model: "small", Effort: "low", Models: []string{"small", "large"}, Efforts: []string{"low", "high"}, CanPlan: true,
}}}

func TestAPageFollowsARunThroughARetryAndAUsageLimit(t *testing.T) {
	t.Parallel()
	s := deploy(t, harness.Options{})
	thread := s.stage("main", "Build it")
	ann, list := s.visit("approver", mainPage), s.visit("viewer", "/p/default")
	thread.report(
		wire.Item{Text: &contracts.AgentText{Text: "I ran the tests."}}, wire.Item{Text: &contracts.AgentText{Text: "## Broken", Begins: true}},
		wire.Item{Waiting: &contracts.ModelWaiting{Cause: contracts.CauseRateLimit, Detail: "attempt 2"}}, wire.Item{Title: "A build"})
	ann.See("I ran the tests. Broken")
	ann.See("Waiting on its model (rate limit): attempt 2")
	list.SeeInOrder("A build", "waiting on its model (rate limit)")

	thread.report(wire.Item{Text: &contracts.AgentText{Text: "## Result", Replaces: true}})
	ann.See("I ran the tests. Result")
	ann.SeeNo("on its model")

	thread.report(
		wire.Item{Usage: &contracts.AgentUsage{InputTokens: 940, CacheReadTokens: 2_150_000, Cost: 1.5, Currency: "USD", Partial: true}},
		wire.Item{Finished: &wire.Finished{Cause: contracts.CauseUsageLimit, Error: "used up", ResetAt: time.Now().Add(time.Hour)}})
	ann.In("Usage").See("Input tokens 940 Cache read tokens 2,150,000 Cost 1.50 USD Partial: the model may have billed more")
	ann.In("Conversation").SeeInOrder("Run r1 failed (usage limit)", "940 input, 2,150,000 cache read tokens; 1.50 USD (partial")
	ann.In("Usage limit").See("goes on by itself")
	require.NotContains(t, list.See("goes on"), "to answer")
	list.See("usage limit")

	ann.Press("Resume now")
	thread.Await("run.dispatched", harness.InRun("r2"))
	thread.claim("r2", 1)
	ann.SeeNo("Resume now")
	require.NotContains(t, ann.In("Conversation").See("The agent goes on with run r1"), "do not repeat")
}

func TestAPlanTooLargeForTheJournalIsShownWhole(t *testing.T) {
	t.Parallel()
	s := deploy(t, harness.Options{})
	thread := s.stage("main", "Plan it")
	plan := contracts.Action{Title: "Ready?", Plan: "# Steps\n\n<b>first</b> " + strings.Repeat("step ", 4000) + "\n\n**last**"}
	stored, err := json.Marshal(plan)
	require.NoError(t, err)
	whole, err := blob.Put(t.Context(), s.JS, thread.Ref, stored)
	require.NoError(t, err)
	plan.Whole = &whole
	thread.ask("plan", plan.Abridge(1000))
	thread.AwaitPending("q1")

	ann := s.visit("approver", mainPage)
	for _, person := range []chromium.Person{ann.In(firstCard), s.visit("viewer", "/inbox").In(firstCard)} {
		card := person.See("step last")
		require.Contains(t, card, "Carry out this plan?")
		require.Contains(t, card, "Ready? Steps <b>first</b>")
		require.NotContains(t, card, "only a part")
	}
	require.Contains(t, ann.Controls(), "Approve plan")
	ann.Fill("Reason", "add tests")
	ann.Press("Deny")
	settled := thread.AwaitSettled("q1")
	require.Equal(t, contracts.RequestDenied, settled.Outcome)
	require.Equal(t, "add tests", settled.Reason)
}

func TestTheComposerSendsOnlyWhatWasChanged(t *testing.T) {
	t.Parallel()
	s := deploy(t, harness.Options{})
	thread := s.stage("main", "Build it")
	ann := s.visit("approver", mainPage)
	thread.report(offer)
	ann.See("puppet, model small, effort low")
	queue := func(text string) *contracts.Choice {
		t.Helper()
		ann.Fill("Message", text)
		ann.Press("Queue")
		return harness.Await[*contracts.MessageQueued](thread.Thread, harness.Where(func(m *contracts.MessageQueued) bool { return m.Text == text })).Choice
	}

	ann.Press(openChoices)
	require.Equal(t, []string{"small", "large", "default"}, ann.Suggestions("Model"))
	ann.Fill("Model", "huge")
	ann.Fill("Message", "first")
	ann.Press("Queue")
	ann.See("choose one of small")
	ann.Fill("Model", "large")
	ann.Choose("Plan mode", "On")
	ann.Reload()
	require.Equal(t, &contracts.Choice{Model: "large", Plan: new(true)}, queue("first"))
	ann.See("first with model large, plan mode")
	require.Empty(t, ann.Value("Model"))
	require.Nil(t, queue("second"))
	require.Empty(t, ann.Value("Message"))

	ann.Choose("Agent", "shell")
	require.Empty(t, ann.Suggestions("Model"))
	require.Equal(t, &contracts.Choice{Agent: "shell"}, queue("third"))

	ann.Open(s.Projection.URL() + "/p/default/new")
	ann.Fill("Message", "Think")
	ann.Choose("Agent", "puppet")
	ann.Fill("Effort", "high")
	ann.Fill("Pool", "stage")
	ann.Press("Plan first, and change nothing until the plan is approved")
	ann.Press("Start")
	ann.See("puppet, effort high, plan mode")
}
