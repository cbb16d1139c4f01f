package thread

import "github.com/belay-run/belay/contracts"

// View returns the root thread as clients see it. The family must exist.
func (f *Family) View() contracts.Thread {
	root := f.Threads[0]
	view := contracts.Thread{
		Summary: contracts.Summary{
			Ref: f.Ref, Setup: root.Setup, Status: f.status(root), Seq: f.Seq, Node: root.Node, Held: root.Held,
			LastRun: root.LastRun, LastOutcome: root.LastEnd.Outcome,
			Queued: len(root.Queue), Open: len(f.Requests), CreatedAt: f.CreatedAt, UpdatedAt: f.UpdatedAt,
		},
		Queue:    make([]contracts.Queued, len(root.Queue)),
		Requests: make([]contracts.Request, len(f.Requests)),
		Children: []contracts.Child{},
	}
	if root.Run != nil {
		view.Run = root.Run.ID
	} else {
		view.Detail = root.LastEnd.Error
	}
	if root.quarantined() {
		view.Detail = root.Env.Lost
	}
	for i, q := range root.Queue {
		view.Queue[i] = contracts.Queued{Message: q.Message, Lane: q.Lane}
	}
	for i, r := range f.Requests {
		view.Requests[i] = r.Request
	}
	return view
}

func (f *Family) status(t *Thread) contracts.Status {
	switch {
	case t.quarantined():
		return contracts.StatusQuarantined
	case f.stopOn(t) != nil:
		return contracts.StatusStopping
	case t.Run == nil && f.paused(t):
		return contracts.StatusPaused
	case t.Run == nil && t.next() == nil:
		return contracts.StatusIdle
	case !t.prompted():
		return contracts.StatusStarting
	case find(f.Requests, func(r *Request) bool { return r.Child == t.Child && (r.Wait != 0 || t.pausing()) }) != nil:
		return contracts.StatusWaiting
	}
	return contracts.StatusRunning
}
