package contracts

import (
	"cmp"
	"path"
	"regexp"
	"strings"
	"unicode"
)

// Workspace is where the agent works. The default is an empty folder that the node keeps.
type Workspace struct {
	// Dir is a folder on the node, under one of its workspace_roots.
	Dir string `json:"dir,omitempty"`
	// Repo is checked out for the thread alone, if the node allows it. It is an https, http, ssh, git or file URL,
	// `user@host:path`, or an absolute path on the node. It may have no password, as every viewer sees it.
	Repo string `json:"repo,omitempty"`
	// Ref is a branch, a tag, a commit or a name such as `refs/pull/7/head`. The default is the default branch.
	Ref string `json:"ref,omitempty"`
}

func (w *Workspace) check() *Refusal {
	w.Repo, w.Ref = strings.TrimSpace(w.Repo), strings.TrimSpace(w.Ref)
	switch {
	case w.Dir != "" && w.Repo+w.Ref != "":
		return Refuse(CodeInvalid,
			`the workspace has "dir", and "repo" or "ref" too: give a folder to work in, or a repository to check out`)
	case w.Repo != "":
		return firstOf(CheckRepo("workspace.repo", w.Repo), checkRef(w.Ref))
	case w.Ref != "":
		return Refuse(CodeInvalid, `workspace.ref needs a "repo": give the repository's URL too`)
	case w.Dir == "":
		return nil
	case !path.IsAbs(w.Dir) || len(w.Dir) > MaxPath || strings.ContainsRune(w.Dir, 0):
		return Refuse(CodeInvalid, "workspace.dir is %q: give an absolute path on the node", w.Dir)
	}
	w.Dir = path.Clean(w.Dir)
	return nil
}

// host is a name or an address, with a user before it or none. Neither can begin
// with the dash that would make it an option to ssh.
const host = `(\w[\w.+-]*@)?(\w[\w.-]*|\[[\da-fA-F:.]+\])`

var (
	// repoForm leaves out git's remote helpers, such as ext::, which run commands.
	repoForm = regexp.MustCompile(`^(/|file:///|(https?|ssh|git)://` + host + `(:\d+)?/[^-]|` + host + `:/?[^:/\s-])`)
	// credentials has any user in a web address, as that is where tokens go. It does
	// not parse the URL, since a password that would break the parser is still one.
	credentials = regexp.MustCompile(`(?i)https?://([^/]*|[^/\[]*:\d*[^\d/].*)@|^(\w+://)?[^/@:]*:[^/@]*@`)
	// windowsPath would pass for a path on a host with a one-letter name.
	windowsPath = regexp.MustCompile(`^[A-Za-z]:[/\\]`)
	// refFault is what git forbids in a name, or would read as an option or an expression.
	refFault = regexp.MustCompile(`^[-+/.]|[\s~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^@$`)
)

// CheckRepo refuses what is no repository's URL or absolute path. What names the field.
func CheckRepo(what, repo string) *Refusal {
	switch {
	// The journal keeps the URL, and shows it to every viewer.
	case credentials.MatchString(repo):
		return Refuse(CodeInvalid,
			"%s has a user or a password in it: leave them out, as the node uses its own credentials", what)
	case len(repo) > MaxPath || hasUnseen(repo) || !repoForm.MatchString(repo) || windowsPath.MatchString(repo):
		return Refuse(CodeInvalid, "%s is %q: give a URL such as https://example.com/team/app.git or "+
			"git@example.com:team/app.git, or an absolute path on the node", what, Abridge(repo, MaxLabel))
	}
	return nil
}

func checkRef(ref string) *Refusal {
	if no := checkLabel("workspace.ref", ref); no != nil || !refFault.MatchString(ref) && !hasUnseen(ref) {
		return no
	}
	return Refuse(CodeInvalid,
		"workspace.ref is %q: give a branch, a tag or a commit's id, or leave it out for the default branch", ref)
}

// hasUnseen finds what comes along unnoticed from a web page, and would bind a thread
// for good to a name that only looks right.
func hasUnseen(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

// Checkpoint names a workspace at one moment: its files, and what its git has. The
// zero value is an empty folder, or a repository that has not been checked out yet.
type Checkpoint struct {
	// Base is the git commit that diffs and exports start from, if there is one. In a
	// checkout it is the merge base with the branch that the thread began from, so it
	// follows a rebase or a merge.
	Base string `json:"base,omitempty"`
	// Began is the commit that the workspace began with. It is set if Base is another.
	Began string `json:"began,omitempty"`
	// Commit is empty while the workspace is as it began. It is stored as the object `<thread>/checkpoints/<commit>`.
	Commit string `json:"commit,omitempty"`
	// Number rises with each checkpoint and each rewind.
	Number uint64 `json:"number,omitempty"`
}

// Start returns the commit that the workspace began with, which never changes.
func (c Checkpoint) Start() string { return cmp.Or(c.Began, c.Base) }

// CheckpointObject names a checkpoint in the project's BlobBucket.
func CheckpointObject(thread, commit string) string { return thread + "/checkpoints/" + commit }

// WorkspacePrepared says that a node has made a folder: a checkout, the files of
// a checkpoint, or both. For a `dir` workspace, it has noted what is there.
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
	// Text is the first MaxResult of the patch. If that is not all, Cut is set.
	Text string `json:"text"`
	Cut  bool   `json:"cut,omitempty"`
	// Whole holds all of the patch, unless that is larger than MaxAttachment.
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

// Changes answers VerbChanges. It names two checkpoints, between which the files changed.
type Changes struct {
	// From is the commit of the earlier checkpoint. The next four fields are of the later one.
	From string `json:"from,omitempty"`
	Checkpoint
	// Unsaved says why the workspace may have changed further.
	Unsaved string `json:"unsaved,omitempty"`
	// Node is set for a `dir` workspace, whose checkpoints stay on that node.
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

// SaveRequested asks a node to save a folder. A Save causes it, and so does an archive
// or a drain before the folder is given up. It ends with a SaveEnded, or when a run
// starts in the folder, the folder leaves the node, or the thread is restored from a
// backup. A later SaveRequested takes its place.
type SaveRequested struct {
	event
	Node string `json:"node"`
}

// SaveEnded is the node's answer to a SaveRequested.
type SaveEnded struct {
	event
	// Unsaved is empty if all of the folder's work is in the store, and was read back.
	Unsaved string `json:"unsaved,omitempty"`
}

// WorkDiscarded is a person's word that a folder may be given up with whatever cannot
// be saved. It holds until the next run starts there.
type WorkDiscarded struct {
	event
	// Unsaved is what was known not to be saved at the time.
	Unsaved string `json:"unsaved,omitempty"`
	// Kept is set if it also covers the folders that a Recover left behind on their nodes.
	Kept bool `json:"kept,omitempty"`
}

// Folder is a workspace that a node has.
type Folder struct {
	// Child is set for a task's own checkout.
	Child string `json:"child,omitempty"`
	Node  string `json:"node"`
	// Unsaved names the work that is in the folder alone.
	Unsaved string `json:"unsaved,omitempty"`
	// FilesOnly is set until a folder that last ran on an earlier release has been saved.
	// Its checkpoints lack the agent's commits.
	FilesOnly bool `json:"files_only,omitempty"`
	// Saving is set while a save or a rewind waits for the node.
	Saving bool `json:"saving,omitempty"`
	// Away is set if the folder waits for its node, to be saved, rewound or given up,
	// and that node is not alive. Only dispatch can tell.
	Away bool `json:"away,omitempty"`
	// Discarded is set while a WorkDiscarded holds.
	Discarded bool `json:"discarded,omitempty"`
}

// UnsavedCommits says what the store lacks of a Folder that is FilesOnly.
const UnsavedCommits = "it last ran on a release whose checkpoints lack the agent's commits, branches and stashes"

// RewindPoint is where a rewind leads.
type RewindPoint struct {
	// Rewind names the rewind itself: w1, w2, …
	Rewind string `json:"rewind"`
	// To is the run to whose end it leads, or else Undoes is the rewind that it undoes.
	To     string `json:"to,omitempty"`
	Undoes string `json:"undoes,omitempty"`
	// Through is the seq of the last event of the conversation at that point.
	Through uint64 `json:"through"`
	Checkpoint
	// Unsaved says what the files of that point may lack.
	Unsaved string `json:"unsaved,omitempty"`
	// Session is the agent's at that point, if it was saved.
	Session *SavedSession `json:"saved_session,omitempty"`
}

// RewindRequested accepts a Rewind. No run starts in the workspace until it has ended.
type RewindRequested struct {
	event
	RewindPoint
}

// ThreadRewound says that the files and the conversation are those of an earlier point.
// The next run's agent resumes the session of that point, or else gets a transcript.
type ThreadRewound struct {
	event
	RewindPoint
	// Saved is the workspace as the rewind found it.
	Saved Checkpoint `json:"saved"`
}

// RewindFailed ends a rewind that did not happen. Nothing has changed, unless Error says so.
type RewindFailed struct {
	event
	Rewind string `json:"rewind"`
	Error  string `json:"error"`
}
