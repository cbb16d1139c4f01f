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

// denials are the reasons that a turn's model has yet to hear. An answer to a request
// cannot carry them, so they go in a steer or in a prompt of their own.
type denials struct {
	untold    []denial
	followUps int

	// The rest is about the latest step. Denied counts requests that expired too.
	denied bool
	// cancelled is set if Belay has cancelled it, and aborted once it has ended as cancelled.
	cancelled, aborted bool
	// steered is set from a steer until the agent has taken it.
	steered bool
}

type denial struct {
	text string
	// endsTurn is set if the agent will not go on after it, so that a steer would be lost.
	endsTurn bool
}

func (d *denials) beginStep() { *d = denials{untold: d.untold, followUps: d.followUps} }

// noteDenial sees the outcome of a request just before the agent does. No agent takes
// words for a subagent, so its parent hears the reason.
func (a *Agent) noteDenial(v *voice, o wire.Outcome) {
	t := a.current()
	if t == nil || o.Result != contracts.RequestDenied && o.Result != contracts.RequestExpired {
		return
	}
	d := &t.denials
	d.denied = d.denied || v.key == ""
	if o.Told || o.Result == contracts.RequestExpired || strings.TrimSpace(o.Reason) == "" || a.launch.Denials == agents.TellNothing {
		return
	}
	what := "This call of yours was denied, and has not run:"
	switch {
	case o.Kind == contracts.KindQuestion:
		what = "This question was declined:"
	case v.key != "":
		what = "This call of a subagent of yours was denied, and has not run:"
	}
	told := denial{endsTurn: o.Action.Plan != "", text: fmt.Sprintf("%s\n%s\nThe reason given:\n%s\n\n",
		what, transcript.Quote(contracts.Abridge(Reminder(o.Action), transcript.Output)), transcript.Quote(o.Reason))}
	if len(d.untold) < mostUntold && !slices.Contains(d.untold, told) {
		d.untold = append(d.untold, told)
	}
	a.cancelForReasons()
}

// cancelForReasons cancels a turn that would go on without the reasons, and reports
// whether it has been cancelled for that. It is called while the agent waits for an
// answer, the one moment at which Gemini keeps the turn in its history. Even then it
// would lose the results that its model has not read, so those put it off until the
// next request.
func (a *Agent) cancelForReasons() bool {
	t := a.turn
	if t == nil || t.step != promptStep || a.launch.Denials != agents.TellByCancel {
		return false
	}
	if d := &t.denials; !d.cancelled && len(d.untold) > 0 && d.followUps < mostFollowUps && !t.freshResult {
		d.denied, d.cancelled = true, true
		a.conn.Notify(acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: a.session})
	}
	return t.denials.cancelled
}

// steerWithReasons interrupts the model as it begins its reply to a denial. Any sooner,
// Claude would move a running call to the background, or keep the steer for later.
func (a *Agent) steerWithReasons() {
	t := a.turn
	if t == nil || len(t.denials.untold) == 0 || t.step != promptStep || a.cancelled || a.launch.Denials != agents.TellBySteer {
		return
	}
	d := &t.denials
	if d.steered || len(a.waits) > 0 || slices.ContainsFunc(d.untold, func(d denial) bool { return d.endsTurn }) || len(a.working) > 0 {
		return
	}
	for _, c := range t.calls {
		if !c.ended {
			return
		}
	}
	told, followUps := len(d.untold), d.followUps
	d.steered = true
	a.inject(d.words(), func(declined bool) {
		if !declined && d.followUps == followUps { // Otherwise a follow-up has them.
			d.untold, d.steered = d.untold[told:], false
		}
	})
}

// followUp gives the reasons in another prompt after a step that ended well, and
// reports whether it has.
func (a *Agent) followUp(t *turn) bool {
	d := &t.denials
	switch {
	case len(d.untold) == 0 || t.last.Err != nil || t.last.StopReason != string(acp.StopReasonEndTurn):
		return false
	case d.followUps == mostFollowUps:
		t.last.Err = &Failure{Cause: contracts.CauseCutOff, Text: fmt.Sprintf(
			"the agent was denied again after it had been told %d times why: change the rules, or tell it how to go on", mostFollowUps)}
		return false
	}
	a.giveUpAll(&t.voice) // Codex leaves the requests of the denied call's siblings open.
	words := d.words()
	d.untold, d.followUps = nil, d.followUps+1
	a.write(t, words)
	return true
}

func (d *denials) words() []acp.ContentBlock {
	var text strings.Builder
	for _, told := range d.untold {
		text.WriteString(told.text)
	}
	switch {
	case d.cancelled:
		text.WriteString("Your turn was interrupted to tell you this. A call whose result was lost has not run.\n")
	case d.aborted: // Codex kills those that run, and may call one aborted that has ended.
		text.WriteString("Any calls that you made together with it may have run, in whole or in part, whatever their results say.\n")
	}
	text.WriteString("Follow the reason, and go on with the task if it lets you. Do not try a denied call again, or in another way, unless the reason says so.\n")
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
