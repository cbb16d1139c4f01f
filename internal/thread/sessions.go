package thread

import "github.com/belay-run/belay/contracts"

// A node saves its agent's session with the checkpoints. The thread keeps such a copy only while
// it has the whole conversation, as an agent that resumed an older one would not know of the gap.

// sessionSaved takes a copy of the session that is, or is about to be, t's.
func (d *draft) sessionSaved(t *Thread, saved *contracts.SessionSaved) {
	current, known := t.Session, t.Saved
	if t.gotPrompt() {
		current, known = t.Env.Session, t.Run.Saved
	}
	if saved.Session == current && current != "" && len(current) <= contracts.MaxLabel &&
		contracts.IsSessionCopy(saved.Copy) && (known == nil || known.Copy != saved.Copy) {
		d.emit(t, "", saved)
	}
}

func (t *Thread) onSessionSaved(data *contracts.SessionSaved) {
	if t.gotPrompt() {
		t.Run.Saved = t.savedAs(data, t.settings())
	} else {
		t.Saved = t.savedAs(data, t.Worked)
	}
}

func (t *Thread) savedAs(data *contracts.SessionSaved, s contracts.Settings) *contracts.SavedSession {
	return &contracts.SavedSession{
		Session: data.Session, Copy: data.Copy, Agent: s.Agent, Model: s.Model, Effort: s.Effort,
		Tokens: t.Tokens, Cost: t.Cost,
	}
}

// goOnFrom has t's next agent start from the copy of an earlier point, if that is its own.
func (t *Thread) goOnFrom(saved *contracts.SavedSession) {
	if saved != nil && saved.Agent == t.Setup.Agent {
		t.Saved, t.Tokens, t.Cost = saved, saved.Tokens, saved.Cost
	}
}

// reverts reports whether t has taken back a model or an effort that its session may still have.
func (t *Thread) reverts() bool {
	model, effort := t.Worked.Model, t.Worked.Effort
	if t.Session == "" && t.Saved != nil {
		model, effort = t.Saved.Model, t.Saved.Effort
	}
	return model != "" && t.Setup.Model == "" || effort != "" && t.Setup.Effort == ""
}
