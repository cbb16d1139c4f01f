package driver

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// modelMonitor follows what the agent tells of its model. It feeds the meter and the stall
// detector, and says at the end of a step whether that has failed, and why.
type modelMonitor struct {
	link      *link
	turns     *turns
	settings  *settings
	meter     *meter
	stall     *stallDetector
	reporting agents.Reporting
	explainer explainer

	step stepSigns
}

// stepSigns are what has been seen of the step in progress.
type stepSigns struct {
	// called is set once it has made a tool call, and counted once it has reported tokens.
	called, counted bool
	// cutOff is set if the model's last reply ended at its limit.
	cutOff bool
	// rejection is the provider's error, where the agent's answer has only its words.
	rejection errorReport
	// retried is the reason for a retry that has brought nothing yet.
	retried string
	// gaveUp is the error after which Codex ends its turn as if all were well.
	gaveUp *codexError
	claude claudeOutcome
}

// beginStep is called when a prompt is written, or the agent begins a turn by itself.
func (m *modelMonitor) beginStep() {
	m.step = stepSigns{}
	m.stall.start()
}

func (m *modelMonitor) isFollowing() bool { return m.link.isOpen() && !m.explainer.noModel }

// followUpdate reports whether the update was only word of a retry, which is no part of the timeline.
func (m *modelMonitor) followUpdate(u updateHead) bool {
	if !m.isFollowing() {
		return false
	}
	if retry := m.reporting.RetryThought; retry != nil && u.SessionUpdate == thoughtChunk {
		if match := retry.FindStringSubmatch(u.Content.Text); match != nil {
			m.step.retried = match[1]
			m.stall.retrying(parseErrorText(match[1]))
			return true
		}
	}
	switch kind := u.SessionUpdate; {
	case u.Meta.Codex.Error != nil && u.Meta.Codex.Error.Final:
		m.step.gaveUp = u.Meta.Codex.Error
	case u.Meta.Codex.Error != nil:
		m.stall.retrying(u.Meta.Codex.Error.report())
	case kind == textChunk && u.Meta.Usage != nil:
		m.count(*u.Meta.Usage)
	case kind == "tool_call", kind == textChunk && u.Content.Text != "":
		m.step.called = m.step.called || kind == "tool_call" && acts(u.Kind)
		m.step.retried, m.step.gaveUp = "", nil
		m.stall.progress()
	case kind == "session_info_update":
		m.meter.tally.awaitsTitle = false
	case kind == thoughtChunk, kind == "plan", kind == "tool_call_update", kind == "subagent_update":
		m.stall.progress()
	}
	return false
}

func (m *modelMonitor) followClaude(r claudeReport, subagentsWork bool) {
	if !m.isFollowing() {
		return
	}
	m.step.claude.follow(r)
	switch {
	case r.Type == "assistant":
		m.meter.report(m.meter.tally.call(r.Message.ID, r.Message.Usage.tokens()))
	case r.Type == "result":
		m.step.counted = true
		m.meter.report(m.meter.tally.settle(r, subagentsWork))
	case r.Type == "conversation_reset":
		m.meter.tally = tally{awaitsTitle: true}
	case r.Subtype == "api_retry" && r.RetryStatus == 0:
		m.stall.retrying(errorReport{kinds: []string{kindUnreachable}, text: "no connection"})
	case r.Subtype == "api_retry":
		text := strings.TrimSpace(fmt.Sprint("status ", r.RetryStatus, " ", http.StatusText(r.RetryStatus)))
		m.stall.retrying(errorReport{kinds: []string{r.Error}, status: r.RetryStatus, text: text})
	}
}

func (m *modelMonitor) followPlugin(r pluginReport) {
	switch {
	case !m.isFollowing():
	case r.Usage != nil:
		m.step.cutOff = r.CutOff
		m.meter.report(bill{Usage: *r.Usage})
	case r.Retry != "":
		m.stall.retrying(parseErrorText(r.Retry))
	case r.Status != 0:
		m.step.rejection = parseErrorText(r.Body)
		m.step.rejection.status = r.Status
	}
}

func (m *modelMonitor) count(u acp.Usage) {
	written := m.meter.count(u)
	m.step.counted = true
	m.step.cutOff = m.reporting.OutputCap > 0 && written == m.reporting.OutputCap
}

// endPrompt takes the agent's answer to a prompt, reports its usage, and says how the step went.
func (m *modelMonitor) endPrompt(response acp.PromptResponse, err error) Reply {
	m.stall.stop()
	partial := err != nil
	if m.reporting.Tokens == contracts.CoverageAll {
		partial = !m.step.counted // Claude's totals cover a step that fails too, and its answer covers only a part.
	}
	if response.Usage != nil && !m.step.counted && !m.reporting.CountsEachCall {
		m.count(*response.Usage)
	}
	if partial || m.link.cancelled || response.StopReason == acp.StopReasonCancelled {
		m.meter.markPartial()
	}
	if e, failed := m.failureIn(response, err); failed {
		err = m.explain(e)
	}
	return Reply{StopReason: label(string(response.StopReason)), Err: err}
}

// failureIn finds the failure in an answer, also in one that passes for a success.
func (m *modelMonitor) failureIn(response acp.PromptResponse, err error) (errorReport, bool) {
	if e, failed := parseError(err); failed {
		e.kinds = append(e.kinds, m.step.rejection.kinds...)
		e.status = cmp.Or(e.status, m.step.rejection.status)
		return m.step.claude.addTo(e), true
	}
	done := response.StopReason == acp.StopReasonEndTurn
	switch {
	case response.StopReason == acp.StopReasonMaxTokens && m.reporting.MaxTokensIsContext:
		return errorReport{kinds: []string{kindContextFull}}, true
	case done && m.step.retried != "": // Gemini ends its turn so when it gives up on a blocked or empty reply.
		return parseErrorText(m.step.retried), true
	case done && m.step.gaveUp != nil:
		return m.step.gaveUp.report(), true
	case done && m.step.cutOff:
		return errorReport{kinds: []string{kindCutOff}}, true
	}
	return errorReport{}, false
}

// explain puts a step's failure into words. The cause "unsupported" tells the sender that
// the message has not run, so a model that goes missing after a call counts as unreachable.
func (m *modelMonitor) explain(e errorReport) error {
	cause, run := e.cause(), m.turns.run
	switch {
	case cause != contracts.CauseUnsupported:
		return m.explainer.failure(cause, e)
	case m.step.called,
		run != nil && run.calls.any(func(c *call) bool { return c.ended || acts(acp.ToolKind(c.Kind)) }):
		return m.explainer.failure(contracts.CauseModelUnreachable, e)
	}
	offer := m.settings.reported
	others := slices.DeleteFunc(slices.Clone(offer.Models), func(name string) bool {
		return name == offer.Model || name == m.settings.choosing.Model
	})
	return &Failure{Cause: cause, Text: e.quotedAfter(meanings[cause].what) + ": " + contracts.Choices("model", others)}
}

// acts is false for the call as which Codex shows that it compacts its conversation.
func acts(kind acp.ToolKind) bool { return kind != acp.ToolKindThink }

// endOwnStep ends a step that the agent began by itself, which has no answer, and returns its failure.
func (m *modelMonitor) endOwnStep() error {
	m.stall.stop()
	if m.link.cancelled {
		m.meter.markPartial()
		return nil
	}
	e, failed := m.step.claude.failure()
	if !failed {
		return nil
	}
	m.step.called = true // No message waits that could be taken back.
	return m.explain(e)
}

// cutShort ends a step that has not ended by itself. A call of the model may have been
// under way, which no agent reports.
func (m *modelMonitor) cutShort() {
	m.stall.stop()
	m.meter.markPartial()
}

// endBetweenTurns marks the usage of subagents that a teardown has ended while no run had a turn.
func (m *modelMonitor) endBetweenTurns() {
	if m.link.isEnding() && m.meter.tally.open.Tokens() > 0 {
		m.cutShort()
	}
}

// claudeOutcome is what Claude itself has said of a step's end, which is more than its
// adapter passes on.
type claudeOutcome struct {
	// kind is that of the main agent's last message.
	kind   string
	result claudeReport
	// resetAt is set while a subscription refuses calls.
	resetAt time.Time
}

func (o *claudeOutcome) follow(r claudeReport) {
	switch {
	case r.Type == "assistant" && r.Parent == "":
		o.kind = r.Error
	case r.Type == "result":
		o.result = r
	case r.Type == "rate_limit_event":
		o.resetAt = time.Time{}
		if a := r.Allowance; a.Status == "rejected" && !a.IsUsingOverage && a.ResetsAt > 0 {
			o.resetAt = time.Unix(a.ResetsAt, 0)
		}
	}
}

func (o *claudeOutcome) addTo(e errorReport) errorReport {
	if !o.result.Failed {
		return e
	}
	e.kinds, e.status = append(e.kinds, o.kind, o.result.Ending), cmp.Or(o.result.Status, e.status)
	e.text = cmp.Or(parseErrorText(o.result.Result).text, e.text)
	if !o.resetAt.IsZero() && e.status == http.StatusTooManyRequests {
		e.kinds, e.resetAt = append(e.kinds, kindUsageLimit), o.resetAt
	}
	return e
}

// failure is for a step whose end the adapter does not report.
func (o *claudeOutcome) failure() (e errorReport, failed bool) {
	e = o.addTo(parseErrorText(strings.Join(o.result.Errors, "; ")))
	e.kinds = append(e.kinds, o.result.StopReason)
	return e, o.result.Failed || o.result.StopReason == "refusal" || o.result.StopReason == "max_tokens"
}

const (
	lookEvery = time.Second
	// repeatAfter is how long a stall goes on before the same cause is reported again.
	repeatAfter = time.Minute
)

// stallDetector says when a step waits on its model: at once if the agent tells that it is
// trying again, and otherwise after a silence that nothing else explains.
type stallDetector struct {
	link *link
	out  *output
	// patience is how long that silence is. It is 0 for an agent that has no model.
	patience time.Duration
	// occupied reports whether the agent waits for a call, an answer or a subagent.
	occupied func() bool

	// stopTimer is nil between steps.
	stopTimer func()
	// since is when the silence began, and told has when each cause was last reported in it.
	since time.Time
	told  map[contracts.Cause]time.Time
}

func (d *stallDetector) start() {
	d.stop()
	if d.patience != 0 {
		d.progress()
		d.stopTimer = d.link.after(lookEvery, d.look)
	}
}

func (d *stallDetector) stop() {
	if d.stopTimer != nil {
		d.stopTimer()
	}
	d.stopTimer = nil
}

// progress ends a stall, as the agent has said or done something.
func (d *stallDetector) progress() { d.since, d.told = time.Now(), nil }

func (d *stallDetector) look() {
	select {
	case <-d.link.Drained():
		return
	default:
	}
	switch {
	case d.occupied():
		d.since, d.told = time.Now(), nil
	case len(d.told) == 0 && time.Since(d.since) >= d.patience:
		d.report("", fmt.Sprintf("the agent has said nothing for %s, and has no call open", d.patience))
	}
	d.stopTimer = d.link.after(lookEvery, d.look)
}

func (d *stallDetector) retrying(e errorReport) {
	cause := e.cause()
	what := cmp.Or(meanings[cause].what, "a call of the model has failed")
	d.report(cause, e.quotedAfter(what)+", and the agent is trying again")
}

func (d *stallDetector) report(cause contracts.Cause, detail string) {
	if d.stopTimer == nil || d.link.isEnding() || time.Since(d.told[cause]) < repeatAfter {
		return
	}
	if d.told == nil {
		d.told = map[contracts.Cause]time.Time{}
	}
	d.told[cause] = time.Now()
	d.out.put(wire.Item{Waiting: &contracts.ModelWaiting{Cause: cause, Detail: detail}})
}
