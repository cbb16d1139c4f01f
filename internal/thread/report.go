package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// report takes what a node says of a thread, and gives each item to the rule of its topic.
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
	fails := item.Closing != nil && item.Closing.Reason == contracts.CloseFailure && item.Closing.Cause == ""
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
	case fails && d.lackedHost(t) != nil:
		d.pauseStart(t, item.Closing.Error)
	case item.Closing != nil:
		d.closeFor(t, *item.Closing)
	case item.Remade:
		d.lose(t)
	case item.Prepared != nil:
		d.emit(t, t.claimedRun(), item.Prepared)
	case item.Setup != nil:
		d.emit(t, t.claimedRun(), item.Setup)
	case item.Blocked != nil:
		d.emit(t, t.claimedRun(), item.Blocked)
	case item.Saved != nil:
		d.checkpoint(t, item.Saved)
	case item.Unsaved != nil:
		d.emit(t, t.claimedRun(), item.Unsaved)
	case item.Ready != nil:
		d.emit(t, "", item.Ready)
		d.warnOfLimits(t, item.Ready)
	case item.Connection != nil:
		d.connect(t, *item.Connection)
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
	case item.Kept != nil:
		d.sessionSaved(t, item.Kept)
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
	d.cancelWhere("the agent withdrew it", func(r Request) bool { return r.Wait == wait && d.diesWith(t)(r) })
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
