package thread

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Retention says how long a family may go unused. 0 is for ever.
type Retention struct{ ArchiveAfter, DeleteAfter time.Duration }

// Due reports whether a family that was last used at a time is old enough for either.
func (r Retention) Due(activeAt, now time.Time) (archive, remove bool) {
	age := now.Sub(activeAt)
	return r.ArchiveAfter > 0 && age >= r.ArchiveAfter, r.DeleteAfter > 0 && age >= r.DeleteAfter
}

// Absent is the refusal for a family that does not exist, or no longer does.
func (f *Family) Absent() *contracts.Refusal {
	if f.Deleted {
		return contracts.Refuse(contracts.CodeDeleted, "thread %s was deleted, and its name cannot be used again: choose another", f.Ref.Thread)
	}
	return Missing(f.Ref)
}

// whileArchived refuses the commands that could bring an archived family work.
func (f *Family) whileArchived(c contracts.Command) *contracts.Refusal {
	switch c.(type) {
	case *contracts.Archive, *contracts.Unarchive, *contracts.Delete, *contracts.Redact, *contracts.Stop, *contracts.Remove, *contracts.Recover, *contracts.Save:
		return nil
	}
	if !f.Archived {
		return nil
	}
	return contracts.Refuse(contracts.CodeArchived, "thread %s is archived: unarchive it first", f.Ref.Thread)
}

// openWork says what the family has yet to do, and how to end that. A held queue
// does not count: nothing will come of it.
func (f *Family) openWork() string {
	if work := f.workInHand(); work != "" || len(f.Schedules) == 0 {
		return work
	}
	return "it has schedules: remove them first"
}

// workInHand is openWork but for schedules.
func (f *Family) workInHand() string {
	switch {
	case slices.ContainsFunc(f.Threads, (*Thread).quarantined):
		return "it is quarantined: recover it first"
	case len(f.Stops) > 0:
		return "it is stopping: wait for the Stop to settle"
	case len(f.Requests) > 0:
		return fmt.Sprintf("request %s is open: answer it, or stop the thread", f.Requests[0].ID)
	case f.Rewinding != nil:
		return fmt.Sprintf("rewind %s is under way: wait for it to end", f.Rewinding.Rewind)
	case f.Redacting != nil:
		return fmt.Sprintf("redaction %s is under way: wait for it to end", f.Redacting.ID)
	case slices.ContainsFunc(f.Threads, func(t *Thread) bool {
		return t.Run != nil || t.Live || t.next() != nil || f.paused(t) || t.resting() || !f.wakeUpAt(t).IsZero()
	}):
		return "it is at work: wait, or stop it first"
	}
	return ""
}

// unrest is workInHand, or else a result that an agent has yet to hear. Without either,
// the conversation can be changed.
func (f *Family) unrest() string {
	if work := f.workInHand(); work != "" || !slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.Due }) {
		return work
	}
	return "a task's result waits for its agent: resume the thread, or stop it"
}

// archive may be sent again, to learn that a folder has stayed or to discard its work.
func (d *draft) archive(c *contracts.Archive) *contracts.Refusal {
	if work := d.openWork(); work != "" && !d.Archived {
		return contracts.Refuse(contracts.CodeBusy, "the thread cannot be archived while %s", work)
	}
	if c.Discard {
		d.discardAll()
	}
	if owners := d.endangered(); len(owners) > 0 {
		return d.refuseUnsaved(owners)
	}
	if !d.Archived {
		d.emit(d.Threads[0], "", &contracts.ThreadArchived{ActiveAt: d.ActiveAt})
	}
	return nil
}

// discardAll covers each folder that is Belay's to remove.
func (d *draft) discardAll() {
	for _, t := range d.Threads {
		if kept := t.Files.keepsFolders(); t.owns() && !t.inDir() && (kept || d.home(t) != "") {
			d.discard(t, kept)
		}
	}
}

func (f *Family) refuseUnsaved(owners []*Thread) *contracts.Refusal {
	const named = 3
	var work []string
	for _, owner := range owners[:min(len(owners), named)] {
		folder := "its folder"
		if owner.Child != "" {
			folder = "the checkout of task " + owner.Child
		}
		work = append(work, fmt.Sprintf("%s on node %s (%s)", folder, f.home(owner), contracts.Abridge(owner.Files.unsaved(), contracts.MaxReason/named)))
	}
	if len(owners) > named {
		work = append(work, fmt.Sprintf("%d more checkouts", len(owners)-named))
	}
	return contracts.Refuse(contracts.CodeUnsaved,
		"thread %s has unsaved work in %s: mend the cause and save the thread, or archive it with discard to give that work up", f.Ref.Thread, strings.Join(work, ", and in "))
}

func (d *draft) unarchive() {
	if d.Archived {
		d.emit(d.Threads[0], "", &contracts.ThreadUnarchived{})
	}
}

// putAway ends an archived family's environments and then gives up its folders.
func (d *draft) putAway() {
	for _, t := range d.Threads {
		if t.Env != nil {
			d.close(t, contracts.CloseArchive, "")
		} else if t.owns() {
			d.giveUp(t, "the thread is archived")
		}
	}
}

func (d *draft) delete(reason string) *contracts.Refusal {
	tombstone := &contracts.ThreadDeleted{Reason: reason, Nodes: d.Nodes(), Children: len(d.Threads) - 1, Sessions: d.Traces.Sessions}
	for _, t := range d.Threads {
		switch {
		case t.quarantined():
			return contracts.Refuse(contracts.CodeBusy, "the thread is quarantined, and its agent may be alive: recover it first")
		case t.Env != nil || t.Run != nil || len(d.Stops) > 0:
			return contracts.Refuse(contracts.CodeBusy, "the thread has a run or a live agent: stop it, and delete it once the Stop has settled")
		}
		tombstone.Generations = max(tombstone.Generations, t.Files.Generation+1)
		for _, left := range t.Files.Left {
			if !slices.Contains(tombstone.Nodes, left.Node) {
				tombstone.Nodes = append(tombstone.Nodes, left.Node)
			}
		}
	}
	for _, node := range d.Traces.Nodes {
		if !slices.Contains(tombstone.Nodes, node) {
			tombstone.Nodes = append(tombstone.Nodes, node)
		}
	}
	d.cancelWhere("the thread was deleted", func(Request) bool { return true })
	d.keepEra()
	d.emit(d.Threads[0], "", tombstone)
	return nil
}

// retain spares a family with a queued message, held or not: that was accepted. It
// also spares one with unsaved work, which only a person may give up.
func (d *draft) retain(r Retention) {
	archive, remove := r.Due(d.ActiveAt, d.now)
	if !archive && !remove || !d.Exists() || d.openWork() != "" || len(d.endangered()) > 0 ||
		slices.ContainsFunc(d.Threads, func(t *Thread) bool { return t.Env != nil || len(t.Queue) > 0 }) {
		return
	}
	if remove {
		_ = d.delete(fmt.Sprintf("it went unused for retention.delete_after, %s", r.DeleteAfter)) // Nothing is left to refuse it for.
	} else if !d.Archived {
		reason := fmt.Sprintf("it went unused for retention.archive_after, %s", r.ArchiveAfter)
		d.emit(d.Threads[0], "", &contracts.ThreadArchived{ActiveAt: d.ActiveAt, Reason: reason})
	}
}

// applyLifecycle is the part of apply that concerns the family as a whole.
func (f *Family) applyLifecycle(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ThreadArchived:
		f.Archived = true
	case *contracts.ThreadUnarchived:
		f.Archived, f.ActiveAt = false, e.Time
	case *contracts.ThreadDeleted:
		*f = Family{Ref: f.Ref, Seq: e.Seq, UpdatedAt: e.Time, Era: f.Era, Deleted: true, Tombstone: *data}
	case *contracts.ThreadMoved, *contracts.ThreadSlept, *contracts.CommandRefused, *contracts.WorkDiscarded:
	case *contracts.RedactionRequested, *contracts.ThreadRedacted:
	// A save can cause any of these. Where a run does, its other events count.
	case *contracts.SaveRequested, *contracts.SaveEnded, *contracts.CheckpointTaken, *contracts.CheckpointFailed, *contracts.WorkspaceLost:
	case *contracts.StopRequested, *contracts.StopSettled: // What a Stop ends or holds has events of its own.
	default:
		if !f.Archived {
			f.ActiveAt = e.Time
		}
	}
}
