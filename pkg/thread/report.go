package thread

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

func (d *draft) report(r Report) {
	t := d.thread(r.Child)
	switch {
	case t == nil:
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
	for _, item := range r.Items {
		if t.Env != nil {
			d.item(t, item)
		}
	}
}

// claim gives the run to the node, if the node and the state agree on whether an
// environment exists.
func (d *draft) claim(t *Thread, r Report) {
	if t.Run == nil || t.Run.ID != r.Claim.Run || t.claimed() || t.closing() || t.quarantined() {
		return
	}
	epoch := d.Epochs + 1
	switch {
	case t.Env == nil && r.Epoch == 0 && (t.Node == "" || t.Node == r.Node):
	case t.Env != nil && r.Epoch == t.Env.Epoch && r.Node == t.Env.Node && r.Incarnation == t.Env.Incarnation:
		epoch = r.Epoch
	default:
		return
	}
	d.emit(t, t.Run.ID, &contracts.RunStarted{
		Message: t.Run.Message, Node: r.Node, Incarnation: r.Incarnation, Epoch: epoch,
		Isolation: r.Claim.Isolation, StopTimeoutMS: r.Claim.StopTimeout.Milliseconds(),
	})
}

func (d *draft) item(t *Thread, item wire.Item) {
	switch {
	case item.Released != nil:
		d.release(t, *item.Released)
	case t.quarantined():
		// Nothing but proof of its death is wanted from this environment.
	case item.Unproven != "":
		d.abandon(t, item.Unproven)
	case item.Closing != nil && item.Closing.Reason == contracts.CloseShutdown && d.waitsForPeople(t):
		d.close(t, contracts.ClosePause, "") // The answer can come when the node is back.
	case item.Closing != nil:
		d.close(t, item.Closing.Reason, item.Closing.Error)
	case item.Ready != nil:
		d.emit(t, "", item.Ready)
	case t.prompted():
		d.output(t, item)
	}
}

// output takes what an agent does during its turn. Between turns that is
// dropped, so that run.ended stays the last word on a run.
func (d *draft) output(t *Thread, item wire.Item) {
	run := t.Run.ID
	switch {
	case item.Text != nil:
		d.emit(t, run, item.Text)
	case item.Thought != nil:
		d.emit(t, run, item.Thought)
	case item.Notice != nil:
		d.emit(t, run, item.Notice)
	case item.Plan != nil:
		d.emit(t, run, item.Plan)
	case item.Usage != nil:
		d.emit(t, run, item.Usage)
	case item.ToolStarted != nil:
		d.startCall(t, item.ToolStarted)
	case item.ToolUpdated != nil && t.call(item.ToolUpdated.Call) != nil:
		d.emit(t, run, item.ToolUpdated)
	case item.ToolEnded != nil && t.call(item.ToolEnded.Call) != nil:
		d.endCall(t, *item.ToolEnded, item.ToolEnded.AfterCancel)
	case item.Asked != nil:
		d.raise(t, *item.Asked)
	case item.Withdrawn != 0:
		d.cancelWhere(t, "the agent withdrew it", func(r Request) bool { return r.Wait == item.Withdrawn })
	case item.Declined != nil:
		d.giveBack(t, *item.Declined)
	case item.Finished != nil:
		d.finish(t, *item.Finished)
	}
}
