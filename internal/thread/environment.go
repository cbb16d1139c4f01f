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
	d.cancelWhere("the agent is being torn down", d.diesWith(t))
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
	d.emit(t, "", &contracts.EnvironmentReleased{Epoch: env.Epoch, Proof: env.Isolation, Ended: listed(released.Ended)})
}

// listed bounds the command lines of the processes that a teardown has ended.
func listed(commands []string) (list []string) {
	const most = 16
	for i, command := range commands {
		if i == most-1 && len(commands) > most {
			return append(list, fmt.Sprintf("and %d more", len(commands)-i))
		}
		list = append(list, contracts.Abridge(command, contracts.MaxLabel))
	}
	return list
}

// walled reports whether t's environment is known to have a whole sandbox.
func (t *Thread) walled() bool { return t.Env.Ready && t.Sandbox != nil && t.Sandbox.Whole() }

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

func (f *Family) onReady(t *Thread, data *contracts.EnvironmentReady) {
	t.Workspace, t.Sandbox = data.Workspace, nil
	if len(data.Walls) > 0 || data.Unwalled != "" { // A node of an earlier release says nothing of it.
		t.Sandbox = &data.Sandbox
	}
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
	t.Session, t.Env.Session, t.Saved = data.Session, data.Session, nil
	if t.Run != nil {
		t.Run.Saved = nil
	}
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
		f.parkHosts(t)
	} else {
		f.loosenHosts(t)
	}
}

func (f *Family) onReleased(t *Thread, data *contracts.EnvironmentReleased) {
	t.Env = nil
	if t.Child != "" { // The offers of hundreds of children would outgrow a snapshot.
		t.Offer, t.Sandbox = nil, nil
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
		if f.files(t).lacks() != "" { // Only a transcript tells the agent what was lost.
			t.Saved = nil
		}
		f.takeOffNode(t, Left{Node: data.LeftNode, Keep: true})
	}
	if data.Lost != "" && t.History > 0 { // The agent is to hear what was lost, as part of its conversation.
		t.History = e.Seq
	}
}
