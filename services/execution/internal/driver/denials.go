package driver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
)

const (
	// mostFollowUps ends a run whose model keeps making calls that a rule denies.
	mostFollowUps = 10
	mostUntold    = 16
)

// denialTeller gives the model the reasons for denials. ACP's answer to a request has no
// place for one, so they go in a steer or in a prompt of their own, as suits the agent.
type denialTeller struct {
	link      *link
	turns     *turns
	requests  *requests
	subagents *subagents
	how       agents.Telling
}

// denials are those of one turn.
type denials struct {
	untold    []denial
	followUps int
	step      stepDenials
}

type denial struct {
	text string
	// endsTurn is set if the agent will not go on after it, so that a steer would be lost.
	endsTurn bool
}

// stepDenials says what denials have done to the latest step.
type stepDenials struct {
	// denied counts requests that expired too.
	denied bool
	// interrupted is set if Belay has cancelled the step, and aborted once it has ended as cancelled.
	interrupted, aborted bool
	// steered is set from a steer until the agent has taken it.
	steered bool
}

// note sees the outcome of a request just before the agent does. No agent takes
// words for a subagent, so its parent hears the reason.
func (dt *denialTeller) note(s *speaker, o wire.Outcome) {
	t := dt.turns.current()
	if t == nil || o.Result != contracts.RequestDenied && o.Result != contracts.RequestExpired {
		return
	}
	d := &t.denials
	d.step.denied = d.step.denied || s.key == ""
	hasReason := o.Result == contracts.RequestDenied && strings.TrimSpace(o.Reason) != ""
	if !hasReason || o.Told || dt.how == agents.TellNothing {
		return
	}
	what := "This call of yours was denied, and has not run:"
	switch {
	case o.Kind == contracts.KindQuestion:
		what = "This question was declined:"
	case s.key != "":
		what = "This call of a subagent of yours was denied, and has not run:"
	}
	call := transcript.Quote(contracts.Abridge(Reminder(o.Action), transcript.Output))
	text := fmt.Sprintf("%s\n%s\nThe reason given:\n%s\n\n", what, call, transcript.Quote(o.Reason))
	reason := denial{text: text, endsTurn: o.Action.Plan != ""}
	if len(d.untold) < mostUntold && !slices.Contains(d.untold, reason) {
		d.untold = append(d.untold, reason)
	}
	dt.interrupt()
}

// interrupt cancels a step that would go on without the reasons, and reports whether it
// has been cancelled for that. It is called while the agent waits for an answer, the one
// moment at which Gemini keeps a cancelled turn in its history. Even then Gemini would lose
// a result that its model has not read, so such a result puts it off until the next request.
func (dt *denialTeller) interrupt() bool {
	if dt.how != agents.TellByCancel || !dt.turns.inPrompt() {
		return false
	}
	t := dt.turns.run
	d := &t.denials
	if !d.step.interrupted && len(d.untold) > 0 && d.followUps < mostFollowUps && !t.unreadResult {
		d.step.denied, d.step.interrupted = true, true
		dt.link.sendCancel()
	}
	return d.step.interrupted
}

// steer gives the reasons as the model begins its reply to a denial, when nothing else is
// open. Any sooner, Claude would move a running call to the background, or keep the steer for later.
func (dt *denialTeller) steer() {
	if dt.how != agents.TellBySteer || !dt.turns.inPrompt() || dt.link.cancelled {
		return
	}
	t := dt.turns.run
	d := &t.denials
	if len(d.untold) == 0 || d.step.steered || slices.ContainsFunc(d.untold, func(d denial) bool { return d.endsTurn }) {
		return
	}
	if dt.requests.any() || dt.subagents.any() || t.calls.any(func(c *call) bool { return !c.ended }) {
		return
	}
	told, followUps := len(d.untold), d.followUps
	d.step.steered = true
	dt.link.sendSteer(d.prompt(), func(declined bool) {
		if !declined && d.followUps == followUps { // Otherwise a follow-up has them.
			d.untold, d.step.steered = d.untold[told:], false
		}
	})
}

// followUp returns a prompt with the reasons that are still untold after a step that
// ended well, or nil. It fails a turn that has had too many such prompts.
func (dt *denialTeller) followUp(t *turn) []acp.ContentBlock {
	d := &t.denials
	switch {
	case len(d.untold) == 0 || t.last.Err != nil || t.last.StopReason != string(acp.StopReasonEndTurn):
		return nil
	case d.followUps == mostFollowUps:
		const text = "the agent was denied again after it had been told %d times why: " +
			"change the rules, or tell it how to go on"
		t.last.Err = &Failure{Cause: contracts.CauseCutOff, Text: fmt.Sprintf(text, mostFollowUps)}
		return nil
	}
	dt.requests.each(&t.speaker, dt.requests.withdraw) // An agent may leave those of the denied call's siblings open.
	reasons := d.prompt()
	d.untold, d.followUps = nil, d.followUps+1
	return reasons
}

func (d *denials) prompt() []acp.ContentBlock {
	var text strings.Builder
	for _, reason := range d.untold {
		text.WriteString(reason.text)
	}
	switch {
	case d.step.interrupted:
		text.WriteString("Your turn was interrupted to tell you this. A call whose result was lost has not run.\n")
	case d.step.aborted: // An agent may kill those that run, and call one aborted that has ended.
		text.WriteString("Any calls that you made together with it may have run, in whole or in part, " +
			"whatever their results say.\n")
	}
	text.WriteString("Follow the reason, and go on with the task if it lets you. " +
		"Do not try a denied call again, or in another way, unless the reason says so.\n")
	block := acp.TextBlock(text.String())
	// The shell agent may be configured under any name, and must never take this for a command.
	_ = block.Text.Meta.Set(shellagent.Resumes, "") // A string always encodes.
	return []acp.ContentBlock{block}
}

// Reminder is enough of an action for the model to know which of its calls is meant.
func Reminder(a contracts.Action) string {
	lines := []string{cmp.Or(a.Command, a.Title)}
	if a.Command == "" {
		lines = append(append(lines, a.Paths...), cmp.Or(a.Plan, string(a.Input)))
	}
	return strings.Join(lines, "\n")
}
