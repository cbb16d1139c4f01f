package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// View returns the root thread as clients see it. The family must exist.
func (f *Family) View() contracts.Thread { return f.view(f.Threads[0]) }

// ViewOf is View for a child, or for the root if child is empty.
func (f *Family) ViewOf(child string) (contracts.Thread, *contracts.Refusal) {
	t := f.thread(child)
	if t == nil {
		return contracts.Thread{}, f.noChild(child)
	}
	return f.view(t), nil
}

func (f *Family) view(t *Thread) contracts.Thread {
	view := contracts.Thread{
		Summary: contracts.Summary{
			Ref: f.Ref, Setup: t.Setup, Plan: t.Plan, ResumesAt: t.ResumesAt, Status: f.status(t), Seq: f.Seq, Run: t.activeRun(), Node: t.Node, Held: t.Held,
			LastRun: t.LastRun, LastOutcome: t.LastEnd.Outcome,
			Queued: len(t.Queue), Open: len(f.Requests), CreatedAt: f.CreatedAt, UpdatedAt: f.UpdatedAt,
		},
		Child:    t.Child,
		Usage:    f.Usage,
		Offer:    t.Offer,
		Stays:    f.stays(t),
		Folders:  f.folders(),
		Queue:    make([]contracts.Queued, len(t.Queue)),
		Requests: make([]contracts.Request, len(f.Requests)),
		Children: make([]contracts.Child, len(f.Threads)-1),
	}
	switch {
	case t.quarantined():
		view.Detail = t.Env.Lost
	case t.Run == nil:
		view.Detail, view.Cause = t.LastEnd.Error, t.LastEnd.Cause
	case t.Run.Waiting != nil:
		view.Detail, view.Cause = t.Run.Waiting.Detail, t.Run.Waiting.Cause
	}
	if t.expectsWaking() {
		view.Background = t.Env.Background
	}
	for i, c := range f.Threads[1:] {
		view.Children[i] = contracts.Child{
			Child: c.Child, Parent: c.Parent, Kind: c.Kind, Title: c.Setup.Title, Agent: c.Setup.Agent,
			Status: f.status(c), Outcome: c.End.Outcome, Run: c.activeRun(), Held: c.Held, Queued: len(c.Queue), Checkout: c.owns(),
			ResumesAt: c.ResumesAt,
		}
		if c.Live || c.Run != nil {
			view.Working++
		}
	}
	for i, q := range t.Queue {
		view.Queue[i] = contracts.Queued{Message: q.Message, Lane: q.Lane}
	}
	for i, r := range f.Requests {
		view.Requests[i] = r.Request
	}
	return view
}

func (f *Family) folders() (folders []contracts.Folder) {
	for _, owner := range f.housed() {
		folders = append(folders, contracts.Folder{
			Child: owner.Child, Node: f.home(owner), Unsaved: owner.Files.unsaved(), FilesOnly: owner.Files.FilesOnly,
			Saving: f.hasChore(owner), Discarded: owner.Files.Discarded,
		})
	}
	return folders
}

func (t *Thread) activeRun() string {
	if t.Run == nil {
		return ""
	}
	return t.Run.ID
}

func (f *Family) status(t *Thread) contracts.Status {
	switch {
	case t.quarantined():
		return contracts.StatusQuarantined
	case f.stopOn(t) != nil:
		return contracts.StatusStopping
	case f.Archived:
		return contracts.StatusArchived
	case t.native() && t.Live && slices.ContainsFunc(f.Requests, speaker{Thread: t}.asks):
		return contracts.StatusWaiting
	case t.native() && t.Live:
		return contracts.StatusRunning
	case t.Run == nil && f.paused(t):
		return contracts.StatusPaused
	case t.Run == nil && t.resting():
		return contracts.StatusWaiting
	case t.Run == nil && t.next() == nil:
		return contracts.StatusIdle
	case !t.prompted():
		return contracts.StatusStarting
	case f.waitsForPeople(t), t.pausing() && f.paused(t):
		return contracts.StatusWaiting
	}
	return contracts.StatusRunning
}
