package thread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

func (t *Thread) settings() contracts.Settings {
	s := t.Setup.Settings(t.Plan)
	s.Approvals = t.Approvals
	return s
}

// sameProcess reports whether one process serves both settings. An agent knows nothing of approvals.
func sameProcess(a, b contracts.Settings) bool {
	a.Approvals = b.Approvals
	return a == b
}

// changedBy reports whether m asks for settings that take a new process.
func (t *Thread) changedBy(m contracts.Message) bool {
	return !sameProcess(t.settings().With(m.Choice), t.settings())
}

// approvals is how much every thread of the family asks.
func (f *Family) approvals() contracts.Approvals {
	return cmp.Or(f.Threads[0].Approvals, contracts.ApprovalsAsk)
}

// choiceFor returns what a message chooses for t. That to a child may only repeat the root's approvals.
func (f *Family) choiceFor(t *Thread, c contracts.Send) (*contracts.Choice, *contracts.Refusal) {
	if t.Child != "" && c.Approvals != "" {
		if c.Approvals != f.approvals() {
			return nil, contracts.Refuse(contracts.CodeInvalid,
				"%s works under the approvals of thread %s, which are %s: leave them out, or send them to the thread itself",
				t.Child, f.Ref.Thread, f.approvals())
		}
		c.Approvals = ""
	}
	return c.Choice(), nil
}

// configure is the only way for a thread's settings to change.
func (d *draft) configure(t *Thread, s contracts.Settings, reason string) {
	if s != t.settings() {
		d.emit(t, "", &contracts.ThreadConfigured{Settings: s, Reason: reason})
	}
}

// chose follows a change that the agent has made.
func (d *draft) chose(t *Thread, c *contracts.Choice) {
	next, reason := t.settings().With(c), "the agent changed them"
	next.Approvals = t.Approvals
	if t.Plan && !next.Plan {
		reason = "plan mode has ended"
	}
	d.configure(t, next, reason)
}

// planApproved reports whether t's plan was allowed during a pause. The agent goes on
// outside plan mode, and is not asked to propose it again: a model would word it anew.
func (t *Thread) planApproved() bool {
	approved := func(c Carried) bool { return c.Action.Plan != "" && c.Result == contracts.RequestAllowed }
	return t.Plan && slices.ContainsFunc(t.Carried, approved)
}

// isOffered refuses a message that t's agent has said it cannot take. Only a live agent's
// word counts, as its program or its settings may change between two starts. What
// passes here is judged by the node, when the message runs.
func (t *Thread) isOffered(m contracts.Message) *contracts.Refusal {
	now, wanted := t.settings(), t.settings().With(m.Choice)
	unsettled := find(t.Queue, func(q *Queued) bool { return t.changedBy(q.Message) }) != nil
	if t.Offer == nil || t.Env == nil || !t.Env.Ready || t.closing() || unsettled || wanted.Agent != now.Agent {
		return nil
	}
	if wanted.Model == now.Model {
		wanted.Model = "" // It is in use, whatever the agent calls it.
	} else {
		wanted.Effort = "" // Another model has other efforts.
	}
	if wanted.Effort == now.Effort {
		wanted.Effort = ""
	}
	if err := cmp.Or(t.Offer.Bars(m.Text), t.Offer.Lacks(wanted)); err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "%v", err)
	}
	return nil
}

// fallback are the settings that t goes back to if its agent lacks those that it has.
// It never asks less for that.
func (t *Thread) fallback() contracts.Settings {
	s := cmp.Or(t.Worked, contracts.Settings{Agent: t.Setup.Agent})
	s.Approvals = t.Approvals.AtMost(s.Approvals)
	return s
}

// refusedMessage says what becomes of the message of a run whose agent lacks t's settings.
func (t *Thread) refusedMessage() string {
	if t.queued(t.Run.Message) != nil && sameProcess(t.settings(), t.fallback()) {
		return "The message is still queued. To get past it, send another choice with the mode steer."
	}
	return "The message has not run, and is not kept: send it again with another choice."
}

// refuseChoice undoes a message that chose what the agent lacks. Left in the queue,
// it would fail again before any message that corrects it.
func (d *draft) refuseChoice(t *Thread, message string) {
	if sameProcess(t.settings(), t.fallback()) {
		return // They have worked before, so it is the agent or its node that has changed.
	}
	if q := t.queued(message); q != nil {
		removed := q.Message
		d.emit(t, "", &contracts.MessageRemoved{Message: removed})
		d.discardResults(removed.Results, "its wake-up was removed")
	}
	// The next message was written for plan mode, and must not run outside it.
	next := find(t.Queue, func(q *Queued) bool { return !strings.HasPrefix(q.ID, contracts.OwnPrefix) })
	if t.Plan && !t.fallback().Plan && next != nil {
		edited, choice := next.Message, *cmp.Or(next.Choice, new(contracts.Choice))
		choice.Plan = cmp.Or(choice.Plan, new(true))
		edited.Choice = &choice
		d.emit(t, "", &contracts.MessageEdited{Message: edited})
	}
	d.configure(t, t.fallback(), "the agent lacks those that were chosen")
}

// offered leaves out what a new process only repeats.
func (d *draft) offered(t *Thread, offered *contracts.AgentOffered) {
	if t.Offer == nil || !t.Offer.Equal(offered.Offer) {
		d.emit(t, "", offered)
	}
}

func (d *draft) entitle(t *Thread, title string) {
	title = titleOf(title)
	if t.Untitled && title != "" && title != t.Setup.Title {
		d.emit(t, "", &contracts.ThreadTitled{Title: title})
	}
}

// PriorSession is the session of the agent that last worked on a thread, while another has yet to.
type PriorSession struct {
	Session string
	Saved   *contracts.SavedSession
	Cost    float64
	Tokens  contracts.Usage
}

// changeAgent leaves the next agent a transcript, unless the thread only goes back to the
// one that last worked on it.
func (t *Thread) changeAgent(next string) {
	if t.Setup.Agent == t.Worked.Agent {
		t.PriorSession = PriorSession{t.Session, t.Saved, t.Cost, t.Tokens}
	}
	t.Session, t.Saved, t.Offer = "", nil, nil
	if next == t.Worked.Agent {
		t.Session, t.Cost, t.Tokens = t.PriorSession.Session, t.PriorSession.Cost, t.PriorSession.Tokens
		t.Saved, t.PriorSession = t.PriorSession.Saved, PriorSession{}
	}
}

func (t *Thread) onConfigured(data *contracts.ThreadConfigured) {
	if data.Agent != t.Setup.Agent {
		t.changeAgent(data.Agent)
	}
	t.Setup.Agent, t.Setup.Model, t.Setup.Effort, t.Plan = data.Agent, data.Model, data.Effort, data.Plan
	t.Approvals = data.Approvals
}
