package thread

import (
	"cmp"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// clearance says whether a folder may be given up.
type clearance uint8

const (
	mustStay  clearance = iota // it is the sender's own, or has work that is known to be unsaved
	needsSave                  // its node must first save it, and read that back
	saved                      // its save has just ended
	orphaned                   // its node is drained and gone, and nothing is known to be unsaved
)

// gate says whether the folder of owner, which is on a node, may be given up. Only
// delete and recover, which are a person's word, do not ask it.
//
// A save opens the gate only in the decision that ends it. Nothing remembers that a
// folder was found safe, so nothing has to notice when it no longer is.
func (d *draft) gate(owner *Thread) clearance {
	switch {
	case owner.inDir() || owner.Files.atRisk():
		return mustStay
	case d.justSaved == owner:
		return saved
	case slices.Contains(d.drained.Gone, d.home(owner)) && owner.Files.stranded() == "":
		return orphaned
	}
	return needsSave
}

// giveUp takes owner's workspace off its node as soon as no one works in it and the
// gate allows, and asks for the save that the gate needs.
func (d *draft) giveUp(owner *Thread, reason string) {
	if d.home(owner) == "" || d.inUse(owner) {
		return
	}
	switch d.gate(owner) {
	case mustStay:
	case needsSave:
		if !d.hasChore(owner) {
			d.requestSave(owner)
		}
	case saved:
		d.moveOff(owner, reason)
	case orphaned:
		d.moveOff(owner, contracts.MovedNodeGone)
	}
}

func (d *draft) moveOff(owner *Thread, reason string) {
	lost := contracts.Abridge(owner.Files.lacks(), contracts.MaxLabel)
	for _, s := range d.sharers(owner) {
		if s.Node != "" {
			d.emit(s, "", &contracts.ThreadMoved{LeftNode: s.Node, Reason: reason, Lost: lost})
			lost = "" // It is said once for the folder.
		}
	}
}

// atRisk reports whether the folder is known to have work that is neither saved nor discarded.
func (files *Files) atRisk() bool { return files.unsaved() != "" && !files.Discarded }

// lacks says what the store is not known to have of the folder.
func (files *Files) lacks() string {
	if files.FilesOnly {
		return cmp.Or(files.unsaved(), contracts.UnsavedCommits)
	}
	return files.unsaved()
}

// stranded says why the folder cannot be given up while its node is gone, if it cannot.
func (files *Files) stranded() string {
	if files.Discarded {
		return ""
	}
	return files.lacks()
}

// Stranded says why a drain does not move a thread whose node is gone. It is empty
// if a drain does, and for a folder that the sender named.
func (f *Family) Stranded(child string) string {
	if t := f.thread(child); !t.inDir() {
		return f.files(t).stranded()
	}
	return ""
}

// endangered returns the owners whose work would be lost with their folders.
func (f *Family) endangered() []*Thread {
	return slices.DeleteFunc(f.housed(), func(owner *Thread) bool { return owner.inDir() || !owner.Files.atRisk() })
}

// discard records a person's word that owner's folder may go with whatever cannot be
// saved. With kept, it covers those that a recover has left behind too.
func (d *draft) discard(owner *Thread, kept bool) {
	d.emit(owner, "", &contracts.WorkDiscarded{Unsaved: contracts.Abridge(owner.Files.unsaved(), contracts.MaxLabel), Kept: kept})
}
