package contracts

import "cmp"

// Checkpoint names a workspace at one moment: its files, and what its git has. The
// zero value is an empty folder, or a repository that has not been checked out yet.
type Checkpoint struct {
	// Base is the git commit that diffs and exports start from, if there is one. In a
	// checkout it is the merge base with the branch that the thread began from, so it
	// follows a rebase or a merge.
	Base string `json:"base,omitempty"`
	// Began is the commit that the workspace began with. It is set if Base is another.
	Began string `json:"began,omitempty"`
	// Commit is empty while the workspace is as it began. CheckpointObject holds it.
	Commit string `json:"commit,omitempty"`
	// Number rises with each checkpoint and each rewind.
	Number uint64 `json:"number,omitempty"`
}

// Start returns the commit that the workspace began with, which never changes.
func (c Checkpoint) Start() string { return cmp.Or(c.Began, c.Base) }

// CheckpointObject names a checkpoint in the project's BlobBucket.
func CheckpointObject(thread, commit string) string { return thread + "/checkpoints/" + commit }

// WorkspacePrepared says that a node has made a folder: a checkout, the files of
// a checkpoint, or both. For a Workspace with Dir, it has noted what is there.
type WorkspacePrepared struct {
	event
	Checkpoint
	// Inexact names what could not be made as the checkpoint has it, with the reasons.
	Inexact string `json:"inexact,omitempty"`
}

// WorkspaceLost says that a node no longer had a folder with changes that no
// checkpoint has. The thread goes on from the last checkpoint, with a transcript.
type WorkspaceLost struct {
	event
	Node string `json:"node"`
	// Lost says what went with the folder.
	Lost string `json:"lost"`
}

// SetupOutput is a part of what a repository's setup command printed. The first
// has the command instead.
type SetupOutput struct {
	event
	Command string `json:"command,omitempty"`
	Text    string `json:"text,omitempty"`
}

// CheckpointTaken says that the workspace has changed, and is saved. It comes
// before the end of its run, if it has one.
type CheckpointTaken struct {
	event
	Checkpoint
	// Files, Added and Removed count files and lines since the checkpoint before.
	Files   int `json:"files"`
	Added   int `json:"added"`
	Removed int `json:"removed"`
	// Size is the number of bytes that were stored.
	Size int64 `json:"size"`
	// Diff is set for a task with a checkout of its own.
	Diff *Patch `json:"diff,omitempty"`
	// Found is set if the run's agent had no prompt yet. The changes are then those of
	// a setup command or of a person, and do not count as the run's.
	Found bool `json:"found,omitempty"`
	// Omitted names what git would keep and the checkpoint lacks, with the reasons.
	Omitted string `json:"omitted,omitempty"`
}

// CheckpointFailed says that the files are not saved. The next checkpoint covers them.
type CheckpointFailed struct {
	event
	Error string `json:"error"`
}

// Patch is all that a task changed in its own checkout, for git apply.
type Patch struct {
	// Text has at most MaxResult bytes. If that is not all, Cut is set.
	Text string `json:"text"`
	Cut  bool   `json:"cut,omitempty"`
	// Whole is nil if the patch is larger than MaxAttachment.
	Whole *Blob `json:"whole,omitempty"`
	// File is where the parent's node has put Whole. Only the parent's agent sees it.
	File string `json:"file,omitempty"`
}

// ChangesQuery is the body of VerbChanges.
type ChangesQuery struct {
	Child string `json:"child,omitempty"`
	// Run, which must have ended, narrows the answer to what changed during it.
	Run string `json:"run,omitempty"`
}

func (q *ChangesQuery) foldIDs() {
	fold(&q.Child)
	fold(&q.Run)
}

// Changes answers VerbChanges. They lead from one checkpoint to a later one.
type Changes struct {
	// From is the earlier one's Commit, and Checkpoint the later one.
	From string `json:"from,omitempty"`
	Checkpoint
	// Unsaved says why the workspace may have changed further.
	Unsaved string `json:"unsaved,omitempty"`
	// Node is set for a Workspace with Dir, whose checkpoints stay on that node.
	Node string `json:"node,omitempty"`
}

// Empty reports whether no checkpoint lies between the two ends. If one does, the
// files can still be the same, as after a commit.
func (c Changes) Empty() bool { return c.From == c.Commit }

// FileChange is the size of one file's change.
type FileChange struct {
	Path    string `json:"path"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Binary  bool   `json:"binary,omitempty"`
}

// PartQuery is the body of VerbCheckpoint, which reads a checkpoint that stays on its node.
type PartQuery struct {
	Commit string `json:"commit"`
	Offset uint64 `json:"offset,omitempty"`
}

// Part answers VerbCheckpoint. Past the end, it is empty.
type Part struct {
	Data []byte `json:"data"`
}
