package thread

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Env is an environment, from the claim that makes it until it is known dead.
type Env struct {
	Epoch       uint64
	Node        string
	Incarnation string
	Isolation   contracts.Proof
	StopTimeout time.Duration
	// Opener is the run whose claim made it.
	Opener string

	Ready    bool
	CanSteer bool
	Batches  bool
	// Tokens is how many of them the agent reports.
	Tokens contracts.Coverage
	// Background are the commands whose end will wake the agent.
	Background []string
	// Session becomes the thread's once it has had a prompt. Until then it may
	// lack the earlier conversation.
	Session string

	// Closing is the reason for the teardown, once there is one.
	Closing   contracts.CloseReason
	ClosingAt time.Time
	Error     string
	Cause     contracts.Cause
	// Lost says why the thread is quarantined.
	Lost string
	// Stopped is set once a Stop has covered it, and outlasts a Stop that fails.
	Stopped bool
	// Output is how many bytes the agent and its subagents have put out in this run.
	Output int64
	// Natives are the places in Family.Threads of its subagents, ended ones too.
	Natives []int

	// HeardAt is when the agent last did or was given anything.
	HeardAt time.Time
	// Reports is the number of the last report taken.
	Reports uint64
	// Pending are the orders that the node has not yet passed to the agent.
	Pending []wire.Order
}

func (t *Thread) closing() bool { return t.Env != nil && t.Env.Closing != "" }

func (t *Thread) quarantined() bool { return t.Env != nil && t.Env.Lost != "" }

// close starts the teardown of t's environment. The first reason stands, except
// that a Stop overrides any but a failure.
func (d *draft) close(t *Thread, reason contracts.CloseReason, cause string) {
	d.closeFor(t, contracts.EnvironmentClosing{Reason: reason, Error: cause})
}

func (d *draft) closeFor(t *Thread, why contracts.EnvironmentClosing) {
	env := t.Env
	overrides := why.Reason == contracts.CloseStop && env.Closing != contracts.CloseStop && env.Error == ""
	if t.quarantined() || t.closing() && !overrides {
		return
	}
	why.Epoch = env.Epoch
	d.emit(t, "", &why)
	d.cancelWhere("the agent is being torn down", d.heldBy(t))
	d.dropUnprompted(t)
}

// release ends a teardown: the node has shown that every process is dead.
func (d *draft) release(t *Thread, released wire.Released) {
	env := t.Env
	if t.quarantined() {
		d.emit(t, "", &contracts.ThreadRecovered{Epoch: env.Epoch, Proof: env.Isolation})
		return
	}
	d.endNatives(t)
	if t.claimed() {
		switch env.Closing {
		case contracts.CloseStop:
			d.endRun(t, contracts.RunEnded{Outcome: contracts.RunStopped}, contracts.ToolInterrupted)
		case contracts.CloseRestart:
			d.endRun(t, contracts.RunEnded{Outcome: contracts.RunRestarted}, contracts.ToolInterrupted)
		case contracts.ClosePause:
			d.endRun(t, contracts.RunEnded{Outcome: contracts.RunPaused}, contracts.ToolInterrupted)
		case contracts.CloseShutdown:
			d.endRun(t, t.failure(contracts.RunFailed, env.Error, ""), contracts.ToolInterrupted)
		default:
			d.endRun(t, t.breakdown(released.Stderr), contracts.ToolUnknown)
		}
	}
	d.emit(t, "", &contracts.EnvironmentReleased{Epoch: env.Epoch, Proof: env.Isolation})
}

// abandon gives up on an environment that may still be alive.
func (d *draft) abandon(t *Thread, why string) {
	if t.quarantined() {
		return
	}
	pauses := d.pausesIfLost(t)
	if pauses {
		d.close(t, contracts.ClosePause, "")
	}
	d.quarantine(t, why)
	switch {
	case pauses:
		d.endRun(t, contracts.RunEnded{Outcome: contracts.RunPaused}, contracts.ToolUnknown)
	// A run that is unclaimed has nothing to do with this environment, and waits.
	case t.claimed():
		d.endRun(t, t.failure(contracts.RunAbandoned, why, ""), contracts.ToolUnknown)
	}
}

func (d *draft) quarantine(t *Thread, why string) {
	if t.Env != nil && !t.quarantined() {
		d.emit(t, "", &contracts.ThreadQuarantined{Node: t.Env.Node, Epoch: t.Env.Epoch, Detail: why})
		d.endNatives(t)
	}
}

// breakdown describes the end of a run whose environment failed.
func (t *Thread) breakdown(stderr string) contracts.RunEnded {
	if t.Env.Cause == contracts.CauseUnsupported {
		return contracts.RunEnded{Outcome: contracts.RunFailed, Cause: t.Env.Cause, Error: t.Env.Error}
	}
	end := t.failure(contracts.RunFailed, cmp.Or(t.Env.Error, "the agent's processes ended"), stderr)
	end.Cause = t.Env.Cause
	return end
}

// failure describes the end of a run whose agent was lost, and what became of
// its message.
func (t *Thread) failure(outcome contracts.RunOutcome, cause, stderr string) contracts.RunEnded {
	message := "The message is still queued."
	switch {
	case t.mayHaveGotPrompt():
		message = "The agent may not have read its last message, which is not sent again."
	case t.Run.Message == "":
		message = "The answers are kept: resume the thread to try again."
	}
	text := cause + "\n" + message
	if stderr != "" {
		text += "\nThe end of its stderr:\n" + stderr
	}
	return contracts.RunEnded{Outcome: outcome, Error: text}
}

// abandonLost gives up on the environments whose node has died, or is late with a teardown.
func (d *draft) abandonLost() {
	for _, t := range d.Threads {
		if t.Env == nil {
			continue
		}
		why := d.world.ended(t.Env.host())
		if why == "" && !d.world.OutOfTouch && t.closing() && !d.world.Now.Before(t.Env.deadline()) {
			why = fmt.Sprintf("node %s did not finish the teardown in %s", t.Env.Node, t.Env.StopTimeout)
		}
		if why != "" && !d.full() {
			d.abandon(t, why)
		}
	}
}

// pauseLost does ahead of the Tick what that would do to the runs that only wait.
func (d *draft) pauseLost() {
	for _, t := range d.Threads {
		if d.pausesIfLost(t) && !d.full() {
			if why := d.world.ended(t.Env.host()); why != "" {
				d.abandon(t, why)
			}
		}
	}
}

// pausesIfLost is stricter than onlyWaits, as a lost node may have passed on any order
// that it was sent.
func (f *Family) pausesIfLost(t *Thread) bool { return f.onlyWaits(t) && len(t.Env.Pending) == 0 }

func (e *Env) deadline() time.Time { return e.ClosingAt.Add(e.StopTimeout) }

func (e *Env) host() Host { return Host{e.Node, e.Incarnation} }

func (d *draft) report(r Report) {
	t := d.thread(r.Child)
	switch {
	case t == nil:
		return
	case r.Chore != nil:
		d.choreDone(t, r.Node, *r.Chore)
		return
	case r.Claim != nil:
		d.claim(t, r)
		return
	case t.Env == nil || t.Env.Epoch != r.Epoch || t.Env.Node != r.Node:
		return // It speaks of an environment that is history.
	case r.Number <= t.Env.Reports:
		return // It is a repeat, or only asks for orders.
	}
	d.change.Mark = &wire.Mark{Child: r.Child, Epoch: r.Epoch, Number: r.Number, Done: r.Done}
	d.mark(*d.change.Mark)
	d.pauseIfImpatient(t)
	for _, item := range r.Items {
		if t.Env != nil {
			d.item(t, item)
		}
	}
}

func (d *draft) item(t *Thread, item wire.Item) {
	shutsDown := item.Closing != nil && item.Closing.Reason == contracts.CloseShutdown
	switch {
	case item.Released != nil:
		d.release(t, *item.Released)
	case t.quarantined():
		// Nothing but proof of its death is wanted from this environment.
	case item.Unproven != "":
		d.abandon(t, item.Unproven)
	case shutsDown && d.waitsForPeople(t) && len(d.natives(t)) == 0,
		item.Closing != nil && item.Fenced && d.onlyWaits(t):
		d.close(t, contracts.ClosePause, "") // The answer can come when the node is back.
	case item.Closing != nil:
		d.closeFor(t, *item.Closing)
	case item.Remade:
		d.lose(t)
	case item.Prepared != nil:
		d.emit(t, t.claimedRun(), item.Prepared)
	case item.Setup != nil:
		d.emit(t, t.claimedRun(), item.Setup)
	case item.Saved != nil:
		d.checkpoint(t, item.Saved)
	case item.Unsaved != nil:
		d.emit(t, t.claimedRun(), item.Unsaved)
	case item.Ready != nil:
		d.emit(t, "", item.Ready)
		d.warnOfLimits(t, item.Ready)
	case item.Withdrawn != 0:
		d.withdraw(t, item.Withdrawn)
	case item.Sub != "":
		d.nativeItem(t, item)
	case item.Offered != nil:
		d.offered(t, item.Offered)
	case item.Chose != nil:
		d.chose(t, item.Chose)
	case item.Title != "":
		d.entitle(t, item.Title)
	case item.Session != nil:
		d.emit(t, "", item.Session)
	case item.Background != nil:
		d.emit(t, "", item.Background)
	case item.Began:
		d.began(t)
	case item.Joined:
		d.dropUnprompted(t)
	case item.Usage != nil && !t.prompted():
		d.emit(t, "", item.Usage)
	// Between turns, the rest is dropped, so that run.ended stays the last word on a run.
	case !t.prompted():
	case item.Fetched != nil:
		d.fetched(t, item.Fetched)
	case item.Task != nil:
		d.taskCall(t, *item.Task)
	case item.Declined != nil:
		d.giveBack(t, *item.Declined)
	case item.Finished != nil:
		d.finish(t, *item.Finished)
	default:
		d.output(t.speaker(), item)
	}
}

func (d *draft) withdraw(t *Thread, wait uint64) {
	d.cancelWhere("the agent withdrew it", func(r Request) bool { return r.Wait == wait && d.hostOf(r) == t })
	if t.prompted() && slices.ContainsFunc(t.Run.Awaits, func(a contracts.TaskAwaited) bool { return a.Wait == wait }) {
		d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: wait, Error: "the agent gave up the wait"})
	}
}

func (d *draft) output(s speaker, item wire.Item) {
	switch {
	case item.Text != nil:
		d.emit(s.Thread, s.run, item.Text)
	case item.Thought != nil:
		d.emit(s.Thread, s.run, item.Thought)
	case item.Notice != nil:
		d.emit(s.Thread, s.run, item.Notice)
	case item.Plan != nil:
		d.emit(s.Thread, s.run, item.Plan)
	case item.Waiting != nil:
		d.emit(s.Thread, s.run, item.Waiting)
	case item.Usage != nil:
		d.emit(s.Thread, s.run, item.Usage)
	case item.ToolStarted != nil:
		d.startCall(s, item.ToolStarted)
	case item.ToolUpdated != nil && s.call(s.run, item.ToolUpdated.Call) != nil:
		d.emit(s.Thread, s.run, item.ToolUpdated)
	case item.ToolEnded != nil && s.call(s.run, item.ToolEnded.Call) != nil:
		d.endCall(s, *item.ToolEnded, item.ToolEnded.AfterCancel)
	case item.Asked != nil:
		d.raise(s, *item.Asked)
	}
}

func (f *Family) onReady(t *Thread, data *contracts.EnvironmentReady) {
	t.Workspace = data.Workspace
	t.Env.Ready, t.Env.Session, t.Env.Tokens = true, data.Session, data.Tokens
	t.Env.CanSteer, t.Env.Batches = data.CanSteer, data.BatchApprovals
	if data.Restored != "resume" && data.Restored != "load" { // A new session counts from zero.
		t.Cost, t.Tokens = 0, contracts.Usage{}
	}

	// A node of an earlier release saves less, and keeps no list of its agents' sessions.
	files := f.files(t)
	files.FilesOnly = !data.Commits
	if !data.Checkpoints {
		files.Unsaved = "it last ran on a release that takes no checkpoints"
	}
	if !data.Commits && contracts.CheckName("session", data.Session) == nil {
		f.Footprint.Sessions = latest(f.Footprint.Sessions, data.Session)
	}
}

func (t *Thread) onSessionChanged(data *contracts.SessionChanged) {
	t.Session, t.Env.Session = data.Session, data.Session
	if data.Cleared {
		t.Cost, t.Tokens = 0, contracts.Usage{}
	}
}

func (f *Family) onClosing(t *Thread, e contracts.Event, data *contracts.EnvironmentClosing) {
	if t.Env.Closing == "" {
		t.Env.ClosingAt = e.Time
	}
	t.Env.Closing, t.Env.Error, t.Env.Cause = data.Reason, data.Error, data.Cause
	if t.pausing() && t.Run != nil {
		t.Run.HeldBack = f.holdsBack(t)
		f.detach(t)
	}
}

func (f *Family) onReleased(t *Thread, data *contracts.EnvironmentReleased) {
	t.Env = nil
	if t.Child != "" { // The offers of hundreds of children would outgrow a snapshot.
		t.Offer = nil
	}
	f.files(t).mayHaveChanged()
	for i := range f.Stops {
		f.Stops[i].release(data.Epoch, data.Proof)
	}
}

func (f *Family) onQuarantined(t *Thread, data *contracts.ThreadQuarantined) {
	if t.Env == nil {
		f.adoptStray(t)
	}
	t.Env.Lost = data.Detail
	files := f.files(t)
	files.mayHaveChanged()
	switch {
	case !t.Env.Ready: // Its agent was given no prompt, and so has done no work.
	case t.claimed() && t.pausing():
		files.Unsaved = "run " + t.Run.ID + " lost its node before its checkpoint"
	case t.claimed():
		files.Unsaved = "run " + t.Run.ID + " was abandoned before its checkpoint"
	default:
		files.Unsaved = "the agent was lost between runs, and its background processes may have changed files"
	}
	for i := range f.Stops {
		if s := &f.Stops[i]; slices.Contains(s.Epochs, data.Epoch) {
			s.Failure = data.Detail
		}
	}
}

func (f *Family) onRecovered(t *Thread, e contracts.Event, data *contracts.ThreadRecovered) {
	t.Env = nil
	if data.LeftNode != "" {
		f.takeOffNode(t, Left{Node: data.LeftNode, Keep: true})
	}
	if data.Lost != "" && t.History > 0 { // The agent is to hear what was lost, as part of its conversation.
		t.History = e.Seq
	}
}
