package thread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// fork creates the root thread as another was. Only dispatch can read that other.
func (d *draft) fork(in Command, c *contracts.Fork) *contracts.Refusal {
	if d.Exists() {
		return contracts.Refuse(contracts.CodeInvalid, "thread %s exists already: give the fork a new name", d.Ref.Thread)
	}
	if d.emit(&Thread{}, "", in.Forked); strings.TrimSpace(c.Text) == "" {
		return nil
	}
	return d.send(d.Threads[0], in, &contracts.Send{Header: c.Header, Text: c.Text, Mode: contracts.ModeAuto})
}

// Forking returns how a fork begins, at a point. The transcript is for the caller to add.
func (f *Family) Forking(c *contracts.Fork, at Point) (*contracts.ThreadCreated, *contracts.Refusal) {
	t := f.thread(at.Child)
	if f.Redacting != nil {
		return nil, contracts.Refuse(contracts.CodeBusy, "redaction %s of thread %s is under way: fork it when that has ended", f.Redacting.ID, f.Ref.Thread)
	}
	if dir := t.Setup.Workspace.Dir; dir != "" {
		return nil, contracts.Refuse(contracts.CodeUnsupported,
			"thread %s works in the folder %s, whose files stay on its node: only a thread with a repository or the default workspace can be forked", f.Ref.Thread, dir)
	}
	fork := &contracts.ForkPoint{Thread: f.Ref.Thread, Run: at.Run, Checkpoint: at.Files, Unsaved: at.Unsaved}
	s := t.settings().With(&contracts.Choice{Agent: c.Agent, Model: c.Model, Effort: c.Effort, Plan: c.Plan})
	created := &contracts.ThreadCreated{Setup: t.Setup, Plan: s.Plan, Tools: t.Tools, Fork: fork}
	created.Agent, created.Model, created.Effort = s.Agent, s.Model, s.Effort
	created.Title = cmp.Or(c.Title, titleOf(c.Text), created.Title)
	return created, nil
}

// Inherited returns the object with the conversation that a thread began with, if any.
func (f *Family) Inherited(child string) string { return f.thread(child).Inherited }

// Ended returns a run that has ended, and its number. By default, that is the root's latest.
func (f *Family) Ended(run string) (string, uint64, *contracts.Refusal) {
	run = cmp.Or(run, f.Threads[0].LastRun)
	switch {
	case run == "":
		return "", 0, contracts.Refuse(contracts.CodeBusy, "no run of thread %s has ended yet: wait, or stop it", f.Ref.Thread)
	case !givenOut(run, runPrefix, f.Runs):
		return "", 0, contracts.Refuse(contracts.CodeNotFound, "thread %s has no run %q: its runs are r1 to r%d", f.Ref.Thread, run, f.Runs)
	case slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.activeRun() == run }):
		return "", 0, contracts.Refuse(contracts.CodeBusy, "run %s has not ended: wait, or stop it", run)
	}
	return run, numberOf(run, runPrefix), nil
}
