package thread

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Save is a save that a node has yet to answer. The zero value is none.
type Save struct {
	// Seq is that of its save.requested.
	Seq uint64
	// Overtaken is set if the folder may have changed since, so that the answer is
	// about an earlier state of it.
	Overtaken bool
}

// hasChore reports whether a save or a rewind of owner's workspace is pending.
func (f *Family) hasChore(owner *Thread) bool { return owner.Files.Save.Seq > 0 || f.rewinds(owner) }

// chore returns what the node of t's workspace is to do now, if t owns it. A node
// does one at a time, and the older goes first.
func (f *Family) chore(t *Thread) *wire.Chore {
	if !t.owns() || !f.hasChore(t) {
		return nil
	}
	chore := &wire.Chore{ID: t.Files.Save.Seq, Node: f.home(t), Workspace: t.Setup.Workspace, Place: f.place(t)}
	if f.rewinds(t) && (chore.ID == 0 || f.Rewinding.Seq < chore.ID) {
		if f.inUse(t) {
			return nil
		}
		chore.ID, chore.Rewind = f.Rewinding.Seq, new(f.Rewinding.Checkpoint)
	}
	return chore
}

// save is the command. It starts a pending save anew, as the node may have looked at
// the folder before the sender mended it.
func (d *draft) save(c *contracts.Save) *contracts.Refusal {
	owners := slices.DeleteFunc(d.housed(), func(owner *Thread) bool {
		return c.Node != "" && (owner.inDir() || d.home(owner) != c.Node)
	})
	for _, t := range d.Threads {
		switch {
		case !slices.Contains(owners, d.thread(t.Owner)):
		case t.quarantined():
			return contracts.Refuse(contracts.CodeBusy, "the thread is quarantined, and its agent may still change the files: start node %s again, or recover the thread", t.Env.Node)
		case t.claimed():
			return contracts.Refuse(contracts.CodeBusy, "run %s is at work in the folder, and is saved when it ends: wait, or stop it first", t.Run.ID)
		}
	}
	for _, owner := range owners {
		if c.Discard && !owner.inDir() {
			d.discard(owner, false)
		}
	}
	for _, owner := range owners {
		d.requestSave(owner)
		d.actor = "" // On each event of a large family, the name would outgrow the commit.
	}
	return nil
}

func (d *draft) requestSave(owner *Thread) {
	d.emit(owner, "", &contracts.SaveRequested{Node: d.home(owner)})
}

// choreDone takes a node's result, unless it is a repeat or the chore has ended otherwise.
func (d *draft) choreDone(t *Thread, node string, done wire.ChoreDone) {
	chore := d.chore(t)
	if chore == nil || chore.ID != done.ID || chore.Node != node {
		return
	}
	if done.Gone && t.inDir() { // Belay cannot make that one again.
		done = wire.ChoreDone{Error: fmt.Sprintf("node %s no longer has the folder %s, or its checkpoints", node, t.Setup.Workspace.Dir)}
	}
	if chore.Rewind != nil {
		d.endRewind(done)
		return
	}
	d.endSave(t, done)
}

func (d *draft) endSave(owner *Thread, done wire.ChoreDone) {
	files := &owner.Files
	switch {
	case slices.ContainsFunc(d.sharers(owner), (*Thread).quarantined):
		d.emit(owner, "", &contracts.SaveEnded{Unsaved: "the thread is quarantined, and its agent may still change the files"})
		return
	case files.Save.Overtaken:
		d.requestSave(owner)
		return
	}
	d.recordFolder(owner, done)
	if done.Saved != nil && done.Saved.Commit != files.Commit {
		// To ask again would get the same answer, for ever.
		d.emit(owner, "", &contracts.CheckpointFailed{Error: fmt.Sprintf("the node read back checkpoint %d, and the latest is %d", done.Saved.Number, files.Number)})
	}
	d.emit(owner, "", &contracts.SaveEnded{Unsaved: files.unsaved()})
	d.justSaved = owner
}

// recordFolder records how a chore found owner's folder.
func (d *draft) recordFolder(owner *Thread, done wire.ChoreDone) {
	switch {
	case done.Gone:
		d.lose(owner)
	case done.Saved == nil:
		d.emit(owner, "", &contracts.CheckpointFailed{Error: choreError(done)})
	default:
		found := *done.Saved
		found.Found = true
		// The journal may not have heard of the checkout, and so knows it by another name.
		if found.Commit == owner.Files.Commit && found.Number <= owner.Files.Number {
			found.Checkpoint = owner.Files.Checkpoint
		}
		if owner.Files.isNews(&found) {
			d.emit(owner, "", &found)
		}
	}
}

func choreError(done wire.ChoreDone) string {
	return contracts.Abridge(cmp.Or(done.Error, "the node gave no reason"), contracts.MaxReason)
}

// applySaves is the part of apply that concerns saves and discards.
func (f *Family) applySaves(t *Thread, e contracts.Event) {
	switch files := f.files(t); data := e.Data.(type) {
	case *contracts.SaveRequested:
		files.Save = Save{Seq: e.Seq}
	case *contracts.SaveEnded:
		files.Save = Save{}
		if data.Unsaved == "" {
			files.Unsaved, files.Omitted, files.FilesOnly = "", "", false
		}
	case *contracts.CheckpointTaken, *contracts.CheckpointFailed, *contracts.EnvironmentReleased, *contracts.ThreadQuarantined:
		files.Save.Overtaken = files.Save.Seq > 0
	case *contracts.WorkDiscarded:
		files.Discarded = f.home(t) != ""
		for i, left := range files.Left {
			if left.Keep && data.Kept {
				files.Left[i].Keep, files.Left[i].Force = false, true
			}
		}
	case *contracts.RunStarted:
		files.Save, files.Discarded = Save{}, false
	case *contracts.ThreadRestored:
		for _, t := range f.Threads {
			t.Files.Save = Save{}
		}
	default:
	}
}
