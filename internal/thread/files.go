package thread

import (
	"cmp"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Files is what is known of a workspace.
type Files struct {
	contracts.Checkpoint
	// Unsaved says why the folder may have any change that the checkpoint lacks.
	Unsaved string
	// Omitted names the files that the checkpoint lacks, though it has all others.
	Omitted string
	// FilesOnly is set while the folder may have commits that no checkpoint has, as it
	// last ran on a release that did not save them.
	FilesOnly bool
	// Discarded is set while a work.discarded holds.
	Discarded bool
	Save      Save
	// A task's own checkout began with the commit Start, and Diff leads on from there.
	Start string
	Diff  *contracts.Patch

	Generation uint64
	// Left are the latest folders that it has had, one for each node.
	Left []Left
}

// Left stands for a node's folders of the generations below Before.
type Left struct {
	Node   string
	Before uint64
	// Keep is set if they may hold work that no checkpoint has.
	Keep bool
	// Force is set if a person has given that work up.
	Force bool
}

// unsaved names the work that is known to be in the folder alone.
func (files *Files) unsaved() string {
	if files.Unsaved != "" && files.Omitted != "" {
		return files.Unsaved + "; the one before lacks " + files.Omitted
	}
	return cmp.Or(files.Unsaved, files.omission())
}

func (files *Files) omission() string {
	if files.Omitted == "" {
		return ""
	}
	return "the last checkpoint is incomplete: " + files.Omitted
}

// files returns the workspace that t works in.
func (f *Family) files(t *Thread) *Files { return &f.thread(t.Owner).Files }

func (t *Thread) owns() bool { return t.Owner == t.Child }

// sharers returns the threads that work in t's workspace, t among them.
func (f *Family) sharers(t *Thread) []*Thread {
	return slices.DeleteFunc(slices.Clone(f.Threads), func(other *Thread) bool { return other.Owner != t.Owner })
}

// inUse reports whether an environment exists in t's workspace.
func (f *Family) inUse(t *Thread) bool {
	return slices.ContainsFunc(f.Threads, func(other *Thread) bool { return other.Env != nil && other.Owner == t.Owner })
}

// housed returns the owners of the workspaces that are on nodes.
func (f *Family) housed() []*Thread {
	onNode := map[string]bool{}
	for _, t := range f.Threads {
		onNode[t.Owner] = onNode[t.Owner] || t.Node != ""
	}
	return slices.DeleteFunc(slices.Clone(f.Threads), func(t *Thread) bool { return !onNode[t.Child] })
}

// home is the node with t's workspace, once it has one. Whichever of the threads
// that share it runs first chooses for all.
func (f *Family) home(t *Thread) string {
	if t.Node != "" {
		return t.Node
	}
	for _, other := range f.Threads {
		if other.Owner == t.Owner && other.Node != "" {
			return other.Node
		}
	}
	return ""
}

func (f *Family) place(t *Thread) wire.Place {
	files := f.files(t)
	return wire.Place{Owner: t.Owner, Generation: files.Generation, Checkpoint: files.Checkpoint, Unsaved: files.unsaved() != "", Start: files.Start}
}

// changes lead from the commit from to the latest checkpoint.
func (f *Family) changes(t *Thread, from string) contracts.Changes {
	files := f.files(t)
	changes := contracts.Changes{From: from, Checkpoint: files.Checkpoint, Unsaved: files.unsaved()}
	if t.inDir() {
		changes.Node = f.home(t)
	}
	return changes
}

// Changes returns all that has changed in a thread's workspace.
func (f *Family) Changes(child string) (contracts.Changes, *contracts.Refusal) {
	t := f.thread(child)
	if t == nil {
		return contracts.Changes{}, f.noChild(child)
	}
	return f.changes(t, f.files(t).Start), nil
}

// isNews reports whether taken changes what is known. Threads that share a workspace
// report apart, so a checkpoint can arrive after its successor.
func (files *Files) isNews(taken *contracts.CheckpointTaken) bool {
	return taken.Number > files.Number || taken.Checkpoint == files.Checkpoint && (files.Unsaved != "" || taken.Omitted != files.Omitted)
}

// checkpoint records one that t's environment has taken.
func (d *draft) checkpoint(t *Thread, taken *contracts.CheckpointTaken) {
	switch files := d.files(t); {
	case files.isNews(taken):
		d.emit(t, t.claimedRun(), taken)
	// A sharer has reported it since the run began. It is still where the run starts from.
	case taken.Found && taken.Checkpoint == files.Checkpoint && t.claimed() && t.Run.From != taken.Commit:
		d.emit(t, t.Run.ID, &contracts.CheckpointTaken{Checkpoint: taken.Checkpoint, Found: true, Omitted: taken.Omitted})
	}
}

func (t *Thread) claimedRun() string {
	if !t.claimed() {
		return ""
	}
	return t.Run.ID
}

// applyFiles is the part of apply that concerns workspaces.
func (f *Family) applyFiles(t *Thread, e contracts.Event) {
	switch files := f.files(t); data := e.Data.(type) {
	case *contracts.WorkspacePrepared:
		same := data.Start() == files.Checkpoint.Start()
		if same && data.Number < files.Number {
			return // A thread that shares the folder has got further.
		}
		if !same && t.Run != nil {
			t.Run.From = ""
		}
		files.Checkpoint = data.Checkpoint
	case *contracts.WorkspaceLost:
		files.Unsaved, files.Omitted, files.FilesOnly = "", "", false
		t.retell(e.Seq)
	case *contracts.CheckpointTaken:
		files.Checkpoint, files.Unsaved, files.Omitted = data.Checkpoint, "", data.Omitted
		files.Diff = cmp.Or(data.Diff, files.Diff)
		if data.Found && e.Run != "" {
			t.Run.From = data.Commit
		}
	case *contracts.CheckpointFailed:
		files.Unsaved = "the last checkpoint failed: " + data.Error
	case *contracts.EnvironmentReady:
		files.FilesOnly = !data.Commits
		if !data.Checkpoints {
			files.Unsaved = "it last ran on a release that takes no checkpoints"
		}
	case *contracts.ThreadQuarantined:
		switch {
		case !t.Env.Ready: // Its agent was given no prompt, and so has done no work.
		case t.claimed() && t.pausing():
			files.Unsaved = "run " + t.Run.ID + " lost its node before its checkpoint"
		case t.claimed():
			files.Unsaved = "run " + t.Run.ID + " was abandoned before its checkpoint"
		default:
			files.Unsaved = "the agent was lost between runs, and its background processes may have changed files"
		}
	case *contracts.RunStarted:
		t.Run.From = files.Commit
	case *contracts.ThreadMoved:
		if data.Lost != "" {
			t.retell(e.Seq)
		}
		f.leave(t, Left{Node: data.LeftNode, Force: files.Discarded})
	case *contracts.ThreadRecovered:
		if data.LeftNode != "" {
			f.leave(t, Left{Node: data.LeftNode, Keep: true})
		}
	default:
	}
}

// leave takes t off its node. The workspace goes with the last of its threads.
func (f *Family) leave(t *Thread, left Left) {
	const remembered = 16
	t.Node, t.Session, t.Former = "", "", Former{}
	if f.home(t) != "" {
		return
	}
	files := f.files(t)
	left.Before = files.Generation + 1
	// A node removes all generations below a number, which would take a kept one too.
	if slices.ContainsFunc(files.Left, func(l Left) bool { return l.Node == left.Node && l.Keep }) {
		left.Keep, left.Force = true, false
	}
	others := slices.DeleteFunc(files.Left, func(l Left) bool { return l.Node == left.Node })
	*files = Files{
		Checkpoint: files.Checkpoint, Start: files.Start, Diff: files.Diff,
		Generation: left.Before, Left: append(others[max(0, len(others)-remembered):], left),
	}
}

func (files *Files) keepsFolders() bool {
	return slices.ContainsFunc(files.Left, func(l Left) bool { return l.Keep })
}

func (f *Family) discards(t *Thread) (work []wire.Work) {
	for _, left := range t.Files.Left {
		if !left.Keep {
			discard := wire.Discard{Before: left.Before, Force: left.Force}
			work = append(work, wire.Work{Seat: wire.Seat{Ref: f.Ref, Child: t.Child}, Node: left.Node, Discard: discard})
		}
	}
	return work
}
