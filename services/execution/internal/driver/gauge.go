package driver

import (
	"cmp"
	"encoding/json"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// pluginMessage is the method by which Belay's plugin reports on opencode's model.
const pluginMessage = "_belay/model"

// gauge follows how the agent fares with its model: what that bills, when it keeps the
// agent waiting, and why a step has failed. Its methods are called with the agent's lock held.
type gauge struct {
	tally     tally
	delay     delay
	verdict   claudeVerdict
	forgotten forgotten

	// These are about the step in progress. Called is set once it has made a tool call,
	// and counted once it has reported tokens.
	called, counted bool
	// cutOff is set if the model's last reply ended at its limit.
	cutOff bool
	// rejection is the provider's error, where the agent's answer has only its words.
	rejection complaint
	// retried is the reason for a retry that has brought nothing yet.
	retried string
}

// Follow gives the driver the end of the agent's stderr, and what its session has
// reported earlier. It is called once, after Open.
func (a *Agent) Follow(stderr func() string, restored bool, earlier wire.Reported) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.gauge.delay.log = retryLog{read: stderr, pattern: a.launch.RetryLog}
	if restored {
		a.gauge.tally.earlier = &earlier
	}
	a.gauge.tally.awaitsTitle = !restored
}

func (a *Agent) hasModel() bool { return a.launch.Tokens != contracts.CoverageNoModel }

// begin is called when a prompt is written, or the agent begins a turn by itself.
func (g *gauge) begin(a *Agent) {
	g.verdict, g.rejection, g.retried = claudeVerdict{}, complaint{}, ""
	g.called, g.counted, g.cutOff = false, false, false
	g.delay.start(a)
}

// gauged is false while a session is being loaded, as that replays its past.
func (a *Agent) gauged() bool { return a.session != "" && a.hasModel() }

// observeUpdate reports whether it has dealt with the update.
func (g *gauge) observeUpdate(a *Agent, u gist) bool {
	if !a.gauged() {
		return false
	}
	if retry := a.launch.RetryThought; retry != nil && u.SessionUpdate == thoughtChunk {
		if match := retry.FindStringSubmatch(u.Content.Text); match != nil {
			g.retried = match[1]
			g.delay.retrying(a, complain(g.retried))
			return true
		}
	}
	switch kind := u.SessionUpdate; {
	case kind == textChunk && u.Meta.Usage != nil:
		g.count(a, *u.Meta.Usage)
	case kind == "tool_call", kind == textChunk && u.Content.Text != "":
		g.called, g.retried = g.called || kind == "tool_call", ""
		g.delay.end()
	case kind == "session_info_update":
		g.tally.awaitsTitle = false
	case kind == thoughtChunk, kind == "plan", kind == "tool_call_update", kind == "subagent_update":
		g.delay.end()
	}
	return false
}

func (g *gauge) observeClaude(a *Agent, m claudeReport) {
	g.verdict.follow(m)
	switch {
	case m.Type == "assistant":
		a.bill(g.tally.call(m.Message.ID, m.Message.Usage.tokens()))
	case m.Type == "result":
		g.counted = true
		a.bill(g.tally.settle(m, len(a.working) > 0))
	case m.Type == "conversation_reset":
		g.tally = tally{awaitsTitle: true}
	case m.Subtype == "api_retry":
		g.delay.retrying(a, m.retry())
	}
}

func (g *gauge) observePlugin(a *Agent, params json.RawMessage) {
	if !a.gauged() {
		return
	}
	var n struct {
		Usage       *contracts.Usage
		CutOff      bool
		Retry, Body string
		Status      int
	}
	_ = json.Unmarshal(params, &n) // A field of another shape stays empty.
	switch {
	case n.Usage != nil:
		g.cutOff = n.CutOff
		a.bill(bill{Usage: *n.Usage})
	case n.Retry != "":
		g.delay.retrying(a, complain(n.Retry))
	case n.Status != 0:
		g.rejection = complain(n.Body)
		g.rejection.status = n.Status
	}
}

func (g *gauge) count(a *Agent, u acp.Usage) {
	tokens := disjoint(u, a.launch.TotalOmitsThoughts)
	g.counted, g.cutOff = true, a.launch.OutputCap > 0 && tokens.OutputTokens+tokens.ThoughtTokens == a.launch.OutputCap
	a.bill(bill{Usage: tokens})
}

// usageOf leaves out a cost that the tally has reported already, and may have corrected.
func (g *gauge) usageOf(u acp.SessionUsageUpdate) *contracts.AgentUsage {
	usage := &contracts.AgentUsage{ContextUsed: u.Used, ContextSize: u.Size}
	if u.Cost != nil && !g.tally.settled {
		usage.Cost, usage.Currency = u.Cost.Amount, contracts.Abridge(u.Cost.Currency, wordLength)
	}
	return usage
}

// end takes the agent's answer to a prompt, reports its usage, and says how the step went.
func (g *gauge) end(a *Agent, result json.RawMessage, err error) Reply {
	g.delay.stop()
	var response acp.PromptResponse
	_ = json.Unmarshal(result, &response) // Any result ends the turn.
	partial := a.cancelled || response.StopReason == acp.StopReasonCancelled
	if a.launch.Tokens == contracts.CoverageAll {
		partial = partial || !g.counted // Claude's totals cover a step that fails too, and its answer covers only a part.
	} else {
		partial = partial || err != nil
	}
	if response.Usage != nil && !g.counted && !a.launch.CountsEachCall {
		g.count(a, *response.Usage)
	}
	if partial {
		g.abandon(a)
	}

	reply := Reply{StopReason: contracts.Abridge(string(response.StopReason), contracts.MaxLabel), Err: err}
	if c, failed := g.complaintAbout(a, response, err); failed {
		reply.Err = g.explain(a, c)
	}
	g.forgotten.settle(a, reply, g.called)
	return reply
}

// complaintAbout finds the failure in an answer, also in one that passes for a success.
func (g *gauge) complaintAbout(a *Agent, response acp.PromptResponse, err error) (c complaint, failed bool) {
	if c, failed = complaintIn(err); failed {
		c.kinds, c.status = append(c.kinds, g.rejection.kinds...), cmp.Or(c.status, g.rejection.status)
		return g.verdict.addTo(c), true
	}
	done := response.StopReason == acp.StopReasonEndTurn
	switch {
	case response.StopReason == acp.StopReasonMaxTokens && a.launch.MaxTokensIsContext:
		return complaint{kinds: []string{kindContextFull}}, true
	case done && g.retried != "": // Gemini ends its turn so when it gives up on a blocked or empty reply.
		return complain(g.retried), true
	case done && g.cutOff:
		return complaint{kinds: []string{kindCutOff}}, true
	}
	return c, false
}

// explain adds what only holds for a step to the agent's explanation.
func (g *gauge) explain(a *Agent, c complaint) error {
	switch cause := c.cause(); {
	case cause == contracts.CauseUnsupported && (g.called || a.turn != nil && len(a.turn.calls) > 0): // That cause says that nothing has run.
		return a.failure(contracts.CauseModelUnreachable, c)
	case cause == contracts.CauseUnsupported:
		offer := a.offers.current
		return &Failure{Cause: cause, Text: c.within(meanings[cause].what) + ": " + contracts.Choices("model", without(without(offer.Models, offer.Model), a.launch.Model))}
	default:
		return a.failure(cause, c)
	}
}

// endOwn is end for a turn that the agent began by itself, which has no answer.
func (g *gauge) endOwn(a *Agent) Reply {
	g.delay.stop()
	if a.cancelled {
		g.abandon(a)
	}
	reply := Reply{StopReason: string(acp.StopReasonEndTurn)}
	if c, failed := g.verdict.failure(); failed && !a.cancelled {
		g.called = true // No message waits that could be taken back.
		reply.Err = g.explain(a, c)
	}
	return reply
}

// abandon is called for a step that is cut short. A call of the model may have been
// under way, which no agent reports.
func (g *gauge) abandon(a *Agent) {
	g.delay.stop()
	// Dispatch knows that the others' figures are partial, or that there are none.
	if a.launch.Tokens == contracts.CoverageAll || a.launch.Tokens == contracts.CoverageUnknown {
		a.bill(bill{Usage: contracts.Usage{Partial: true}})
	}
}

// leave marks the usage of subagents that a teardown has ended between turns.
func (g *gauge) leave(a *Agent) {
	if (a.cancelled || a.abandoned) && a.turn == nil && g.tally.open.Tokens() > 0 {
		g.abandon(a)
	}
}
