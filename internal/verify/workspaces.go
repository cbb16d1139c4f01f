package verify

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// workspace is the root's, or that of a task with a checkout of its own.
type workspace struct {
	// threads work in it, the one that it was made for first.
	threads []*thread
	// named is set for a folder that the sender named, whose checkpoints stay on
	// its node and can be lost with that node's data.
	named      bool
	checkpoint contracts.Checkpoint
	saveState
}

func (w *workspace) join(t *thread) { t.files, w.threads = w, append(w.threads, t) }

func (j *Journal) enterWorkspace(e *contracts.Event, t *thread) {
	switch w := t.files; data := e.Data.(type) {
	case *contracts.ThreadCreated:
		w.named = data.Workspace.Dir != ""
		if data.Fork != nil {
			w.checkpoint = data.Fork.Checkpoint
		}
	case *contracts.RunStarted:
		j.settleOn(e, t, data.Node)
	case *contracts.ThreadMoved:
		j.requireUnused(e, w.threads)
		j.leaveNode(e, t, data.LeftNode)
	case *contracts.ThreadRecovered:
		if data.LeftNode != "" {
			j.leaveNode(e, t, data.LeftNode)
		}
	case *contracts.SetupOutput, *contracts.SandboxBlocked, *contracts.CheckpointFailed:
		j.requireReporter(e, t)
	case *contracts.WorkspacePrepared:
		j.requireReporter(e, t)
		j.prepare(e, w, data.Checkpoint)
	case *contracts.CheckpointTaken:
		j.requireReporter(e, t)
		if data.Number <= w.checkpoint.Number && data.Checkpoint != w.checkpoint {
			j.fault(intact, e, "goes back from checkpoint %d to %d", w.checkpoint.Number, data.Number)
		}
		w.checkpoint = data.Checkpoint
	case *contracts.RunEnded:
		if data.Changes != nil && data.Changes.Checkpoint != w.checkpoint {
			j.fault(intact, e, "ends at checkpoint %d, which is not the latest", data.Changes.Number)
		}
	}
}

func (j *Journal) settleOn(e *contracts.Event, t *thread, node string) {
	for _, other := range t.files.threads {
		if other.node != "" && other.node != node {
			j.fault(stoppedMeansStopped, e, "is on node %s, while node %s has the workspace", node, other.node)
			break
		}
	}
	t.node = node
}

func (j *Journal) leaveNode(e *contracts.Event, t *thread, node string) {
	switch {
	case t.node != node:
		j.fault(stoppedMeansStopped, e, "leaves node %s, which does not have the thread", node)
	case t.files.named:
		j.fault(stoppedMeansStopped, e, "leaves a folder that only node %s has", node)
	}
	t.node = ""
	if t.files.node() == "" {
		t.files.saveState = saveState{}
	}
}

// requireUnused keeps a folder from being given up under a process.
func (j *Journal) requireUnused(e *contracts.Event, threads []*thread) {
	for _, t := range threads {
		if t.env != nil {
			j.fault(stoppedMeansStopped, e, "comes before the release of environment %d", t.env.epoch)
		}
	}
}

// requireReporter is for what a node says of the files, in a run, between two,
// or as the result of a save or a rewind.
func (j *Journal) requireReporter(e *contracts.Event, t *thread) {
	if e.Run != "" {
		j.underWay(e, t)
	}
	chore := e.Run == "" && t.owns() && (t.files.saving > 0 || j.rewinding(t))
	if !chore && (t.env == nil || t.env.lost) {
		j.fault(stoppedMeansStopped, e, "comes from an environment that is no longer in use")
	}
}

func (j *Journal) prepare(e *contracts.Event, w *workspace, found contracts.Checkpoint) {
	anew, behind := found.Start() != w.checkpoint.Start(), found.Number < w.checkpoint.Number
	// Threads that share a folder report apart, so one may be overtaken by another.
	overtaken := !anew && len(w.threads) > 1
	if (behind || anew && w.checkpoint.Number > 0) && !overtaken && !w.named {
		j.fault(intact, e, "has lost the files of checkpoint %d", w.checkpoint.Number)
	}
	if anew || !behind {
		w.checkpoint = found
	}
}

// gateFormat is the first format of commits that promises to save a folder before it goes.
const gateFormat = 2

// saveState is what the record shows of the work in a folder, while a node has that.
type saveState struct {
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

func (c saveState) unsaved() bool { return c.behind || c.omits }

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
		if !j.commanded && !j.deleting {
			j.requireNoneUnsaved(e)
		}
	case *contracts.ThreadRestored:
		for _, t := range j.threads {
			t.files.saving = 0
		}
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

// rewinds follows those of the root.
type rewinds struct {
	// pending was asked for at the seq since.
	pending *contracts.RewindPoint
	since   uint64
	used    map[string]bool
	// ends has the end of each of the root's runs, and undos the moment before each rewind.
	ends, undos map[string]point
}

// point is where a rewind may lead.
type point struct {
	through uint64
	commit  string
}

// rewinding reports whether a rewind of t's workspace is pending.
func (j *Journal) rewinding(t *thread) bool {
	return j.rewinds.pending != nil && t.files == j.threads[0].files
}

func (j *Journal) enterRewind(e *contracts.Event, t *thread) {
	switch r := &j.rewinds; data := e.Data.(type) {
	case *contracts.RunEnded:
		if t.parent == nil {
			r.ends[e.Run] = point{e.Seq, t.files.checkpoint.Commit}
		}
	case *contracts.RunDispatched, *contracts.RunStarted:
		if j.rewinding(t) {
			j.fault(workNeverLost, e, "comes during rewind %s", r.pending.Rewind)
		}
	case *contracts.ThreadArchived, *contracts.ThreadRestored:
		if r.pending != nil {
			j.fault(workNeverLost, e, "leaves rewind %s pending", r.pending.Rewind)
		}
	case *contracts.RewindRequested:
		j.requestRewind(e, data.RewindPoint)
	case *contracts.RewindFailed:
		j.endRewind(e, data.Rewind)
	case *contracts.ThreadRewound:
		j.rewind(e, t.files, data)
	}
}

func (j *Journal) requestRewind(e *contracts.Event, to contracts.RewindPoint) {
	r := &j.rewinds
	target, known := r.ends[to.To]
	if to.Undoes != "" {
		target, known = r.undos[to.Undoes]
	}
	switch {
	case !j.commanded:
		j.fault(workNeverLost, e, "comes without a command")
	case r.pending != nil:
		j.fault(workNeverLost, e, "comes during rewind %s", r.pending.Rewind)
	case r.used[to.Rewind]:
		j.fault(workNeverLost, e, "uses the id %s again", to.Rewind)
	case !known || target != point{to.Through, to.Commit}:
		j.fault(workNeverLost, e, "leads to a point that the thread was never at")
	}
	for _, t := range j.threads {
		if t.run != nil {
			j.fault(workNeverLost, e, "comes before the end of run %s", t.run.id)
		}
	}
	r.pending, r.since, r.used[to.Rewind] = &to, e.Seq, true
}

// endRewind returns the point that was asked for, or nil if the rewind is not pending.
func (j *Journal) endRewind(e *contracts.Event, id string) *contracts.RewindPoint {
	asked := j.rewinds.pending
	if asked == nil || asked.Rewind != id {
		j.fault(workNeverLost, e, "ends rewind %s, which is not pending", id)
		return nil
	}
	j.rewinds.pending = nil
	return asked
}

func (j *Journal) rewind(e *contracts.Event, w *workspace, data *contracts.ThreadRewound) {
	switch asked := j.endRewind(e, data.Rewind); {
	case asked == nil:
	case asked.Through != data.Through || asked.Commit != data.Commit:
		j.fault(workNeverLost, e, "leads elsewhere than was asked for")
	case w.inUse():
		j.fault(workNeverLost, e, "changes the files under an agent")
	case data.Number <= w.checkpoint.Number:
		j.fault(workNeverLost, e, "goes back from checkpoint %d to %d", w.checkpoint.Number, data.Number)
	}
	j.rewinds.undos[data.Rewind] = point{e.Seq - 1, data.Saved.Commit}
	w.checkpoint = data.Checkpoint
}
