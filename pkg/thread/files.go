package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// Files is what is known of a workspace.
type Files struct {
	contracts.Checkpoint
	// Unsaved says why the folder may have more than the checkpoint.
	Unsaved string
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
}

// files returns the workspace that t works in.
func (f *Family) files(t *Thread) *Files { return &f.thread(t.Owner).Files }

func (t *Thread) owns() bool { return t.Owner == t.Child }

// sharers returns the threads that work in t's workspace, t among them.
func (f *Family) sharers(t *Thread) []*Thread {
	return slices.DeleteFunc(slices.Clone(f.Threads), func(other *Thread) bool { return other.Owner != t.Owner })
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
	return wire.Place{Owner: t.Owner, Generation: files.Generation, Checkpoint: files.Checkpoint, Unsaved: files.Unsaved != "", Start: files.Start}
}

// changes lead from the commit from to the latest checkpoint.
func (f *Family) changes(t *Thread, from string) contracts.Changes {
	files := f.files(t)
	changes := contracts.Changes{From: from, Checkpoint: files.Checkpoint, Unsaved: files.Unsaved}
	if t.Setup.Workspace.Dir != "" {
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

// save records a checkpoint that is news. Threads that share a workspace report
// apart, so one can arrive after its successor.
func (d *draft) save(t *Thread, taken *contracts.CheckpointTaken) {
	files := d.files(t)
	if taken.Number > files.Number || taken.Checkpoint == files.Checkpoint && files.Unsaved != "" {
		d.emit(t, t.claimedRun(), taken)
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
		if data.Base == files.Base && data.Number < files.Number {
			return // A thread that shares the folder has got further.
		}
		if data.Base != files.Base && t.Run != nil {
			t.Run.From = ""
		}
		files.Checkpoint = data.Checkpoint
	case *contracts.WorkspaceLost:
		// The agent's session knows of files that are gone. A transcript says so.
		if files.Unsaved, t.Session = "", ""; t.History > 0 {
			t.History = e.Seq
		}
	case *contracts.CheckpointTaken:
		if files.Checkpoint, files.Unsaved = data.Checkpoint, ""; data.Diff != nil {
			files.Diff = data.Diff
		}
	case *contracts.CheckpointFailed:
		files.Unsaved = "the last checkpoint failed: " + data.Error
	case *contracts.EnvironmentReady:
		if !data.Checkpoints {
			files.Unsaved = "it last ran on a release that takes no checkpoints"
		}
	case *contracts.ThreadQuarantined:
		files.Unsaved = "the agent was lost between runs, and its background processes may have changed files"
		if t.claimed() {
			files.Unsaved = "run " + t.Run.ID + " was abandoned before its checkpoint"
		}
	case *contracts.RunStarted:
		t.Run.From = files.Commit
	case *contracts.ThreadMoved:
		f.leave(t, Left{Node: data.LeftNode})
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
	if t.Node, t.Session = "", ""; f.home(t) != "" {
		return
	}
	files := f.files(t)
	files.Generation, files.Unsaved = files.Generation+1, ""
	left.Before = files.Generation
	others := slices.DeleteFunc(files.Left, func(l Left) bool { return l.Node == left.Node })
	files.Left = append(others[max(0, len(others)-remembered):], left)
}

func (f *Family) discards(t *Thread) (work []wire.Work) {
	for _, left := range t.Files.Left {
		if !left.Keep {
			work = append(work, wire.Work{Seat: wire.Seat{Ref: f.Ref, Child: t.Child}, Node: left.Node, Discard: wire.Discard{Before: left.Before}})
		}
	}
	return work
}
