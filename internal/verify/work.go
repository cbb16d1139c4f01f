package verify

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// gateFormat is the first format of commits that promises to save a folder before it goes.
const gateFormat = 2

// custody is what the record shows of the work in a folder, while a node has that.
type custody struct {
	// behind is set if the folder may have any change that no checkpoint has, and
	// omits if the latest checkpoint names files that it lacks.
	behind, omits bool
	// filesOnly is set if it last ran on a release that saved no commits.
	filesOnly bool
	discarded bool
	// saving is the seq of the save.requested that its node has yet to answer.
	saving uint64
	// savedIn is the commit in which the last save ended, and lossIn the last that named a loss.
	savedIn, lossIn int
}

func (c custody) unsaved() bool { return c.behind || c.omits }

// node returns the one that has the folder, if any.
func (w *workspace) node() string {
	for _, t := range w.threads {
		if t.node != "" {
			return t.node
		}
	}
	return ""
}

func (w *workspace) running() bool {
	return slices.ContainsFunc(w.threads, func(t *thread) bool { return t.run != nil && t.run.env != nil })
}

func (w *workspace) inUse() bool {
	return slices.ContainsFunc(w.threads, func(t *thread) bool { return t.env != nil })
}

// enterWork follows what is saved of a folder. It must see a move before the folder has left.
func (j *Journal) enterWork(e *contracts.Event, t *thread) {
	switch w := t.files; data := e.Data.(type) {
	case *contracts.CheckpointTaken:
		w.behind, w.omits = false, data.Omitted != ""
	case *contracts.CheckpointFailed:
		w.behind = true
	case *contracts.EnvironmentReady:
		w.behind, w.filesOnly = w.behind || !data.Checkpoints, !data.Commits
	case *contracts.ThreadQuarantined:
		w.behind = w.behind || t.env != nil && t.env.ready
	case *contracts.WorkspaceLost:
		w.behind, w.omits, w.filesOnly = false, false, false
	case *contracts.ThreadRewound:
		w.behind, w.filesOnly = false, false
	case *contracts.RunStarted:
		w.saving, w.discarded = 0, false
	case *contracts.WorkDiscarded:
		if !j.commanded {
			j.fault(workNeverLost, e, "comes without a command")
		}
		w.discarded = w.node() != ""
	case *contracts.SaveRequested:
		if data.Node != w.node() || w.running() {
			j.fault(workNeverLost, e, "is not for a folder at rest on node %s", data.Node)
		}
		w.saving = e.Seq
	case *contracts.SaveEnded:
		j.endSave(e, w, data)
	case *contracts.ThreadMoved:
		if j.format >= gateFormat {
			j.requireSaved(e, w, data)
		}
	case *contracts.ThreadArchived:
		j.requireNoneUnsaved(e)
	case *contracts.ThreadDeleted:
		if !j.commanded {
			j.requireNoneUnsaved(e)
		}
	case *contracts.ThreadRestored:
		for _, t := range j.threads {
			t.files.saving = 0
		}
	default:
	}
}

func (j *Journal) endSave(e *contracts.Event, w *workspace, data *contracts.SaveEnded) {
	switch {
	case w.saving == 0:
		j.fault(workNeverLost, e, "ends a save that is not pending")
	case data.Unsaved == "" && w.unsaved():
		j.fault(workNeverLost, e, "says that all is saved, and no checkpoint shows that")
	}
	w.saving, w.savedIn = 0, j.commits
	if data.Unsaved == "" {
		w.filesOnly = false
	} else if !w.unsaved() {
		w.savedIn = 0 // It says nothing about the folder.
	}
}

// requireSaved is the gate for a folder that leaves its node.
func (j *Journal) requireSaved(e *contracts.Event, w *workspace, data *contracts.ThreadMoved) {
	if data.Lost != "" {
		w.lossIn = j.commits
	}
	switch lacks := w.unsaved() || w.filesOnly; {
	case lacks && !w.discarded:
		j.fault(workNeverLost, e, "gives up unsaved work that no one has discarded")
	case lacks && w.lossIn != j.commits:
		j.fault(workNeverLost, e, "does not name the work that it gives up")
	case w.savedIn != j.commits && data.Reason != contracts.MovedNodeGone:
		j.fault(workNeverLost, e, "does not come with the end of a save")
	}
}

func (j *Journal) requireNoneUnsaved(e *contracts.Event) {
	if j.format < gateFormat {
		return
	}
	for _, w := range j.workspaces() {
		if !w.named && w.unsaved() && !w.discarded {
			j.fault(workNeverLost, e, "passes over unsaved work on node %s that no one has discarded", w.node())
		}
	}
}

// workspaces returns each of the family's once.
func (j *Journal) workspaces() (all []*workspace) {
	for _, t := range j.threads {
		if t.owns() {
			all = append(all, t.files)
		}
	}
	return all
}

func (t *thread) owns() bool { return t.files.threads[0] == t }
