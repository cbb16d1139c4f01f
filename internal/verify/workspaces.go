package verify

import "github.com/belay-run/belay/contracts"

// workspace is the root's, or that of a task with a checkout of its own.
type workspace struct {
	// threads work in it, the one that it was made for first.
	threads []*thread
	// named is set for a folder that the sender named, whose checkpoints stay on
	// its node and can be lost with that node's data.
	named      bool
	checkpoint contracts.Checkpoint
	custody
}

func (w *workspace) join(t *thread) { t.files, w.threads = w, append(w.threads, t) }

func (j *Journal) enterWorkspace(e *contracts.Event, t *thread) {
	switch w := t.files; data := e.Data.(type) {
	case *contracts.ThreadCreated:
		if w.named = data.Workspace.Dir != ""; data.Fork != nil {
			w.checkpoint = data.Fork.Checkpoint
		}
	case *contracts.RunStarted:
		j.settleOn(e, t, data.Node)
	case *contracts.ThreadMoved:
		j.requireUnused(e, w.threads)
		j.leave(e, t, data.LeftNode)
	case *contracts.ThreadRecovered:
		if data.LeftNode != "" {
			j.leave(e, t, data.LeftNode)
		}
	case *contracts.SetupOutput, *contracts.CheckpointFailed:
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
	default:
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

func (j *Journal) leave(e *contracts.Event, t *thread, node string) {
	switch {
	case t.node != node:
		j.fault(stoppedMeansStopped, e, "leaves node %s, which does not have the thread", node)
	case t.files.named:
		j.fault(stoppedMeansStopped, e, "leaves a folder that only node %s has", node)
	}
	t.node = ""
	if t.files.node() == "" {
		t.files.custody = custody{}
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
