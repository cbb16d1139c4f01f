package thread

import (
	"cmp"
	"fmt"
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

// ownersOnNodes returns the owners of the workspaces that are on nodes.
func (f *Family) ownersOnNodes() []*Thread {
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
	return wire.Place{
		Owner: t.Owner, Generation: files.Generation, Checkpoint: files.Checkpoint, Unsaved: files.unsaved() != "",
		Start: files.Start,
	}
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
	return taken.Number > files.Number ||
		taken.Checkpoint == files.Checkpoint && (files.Unsaved != "" || taken.Omitted != files.Omitted)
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
	// Such a folder stays on its node, and so do its sessions. Its caches need not.
	if f.Archived && t.owns() && t.inDir() && f.home(t) != "" && !f.inUse(t) {
		discard := wire.Discard{Archived: f.Epochs}
		work = append(work, wire.Work{Seat: wire.Seat{Ref: f.Ref, Child: t.Child}, Node: f.home(t), Discard: discard})
	}
	return work
}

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
	owners := slices.DeleteFunc(d.ownersOnNodes(), func(owner *Thread) bool {
		return c.Node != "" && (owner.inDir() || d.home(owner) != c.Node)
	})
	for _, t := range d.Threads {
		switch {
		case !slices.Contains(owners, d.thread(t.Owner)):
		case t.quarantined():
			return contracts.Refuse(contracts.CodeBusy,
				"the thread is quarantined, and its agent may still change the files: start node %s again, or recover the thread",
				t.Env.Node)
		case t.claimed():
			return contracts.Refuse(contracts.CodeBusy,
				"run %s is at work in the folder, and is saved when it ends: wait, or stop it first", t.Run.ID)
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
		done = wire.ChoreDone{
			Error: fmt.Sprintf("node %s no longer has the folder %s, or its checkpoints", node, t.Setup.Workspace.Dir),
		}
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
		d.emit(owner, "", &contracts.SaveEnded{
			Unsaved: "the thread is quarantined, and its agent may still change the files",
		})
		return
	case files.Save.Overtaken:
		d.requestSave(owner)
		return
	}
	d.recordFolder(owner, done)
	if done.Saved != nil && done.Saved.Commit != files.Commit {
		// To ask again would get the same answer, for ever.
		d.emit(owner, "", &contracts.CheckpointFailed{
			Error: fmt.Sprintf("the node read back checkpoint %d, and the latest is %d", done.Saved.Number, files.Number),
		})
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

// clearance says whether a folder may be given up.
type clearance uint8

const (
	mustStay  clearance = iota // it is the sender's own, or has work that is known to be unsaved
	needsSave                  // its node must first save it, and read that back
	saved                      // its save has just ended
	orphaned                   // its node is drained and gone, and nothing is known to be unsaved
)

// clearanceOf says whether the folder of owner, which is on a node, may be given up. Only
// delete and recover, which are a person's word, do not ask it.
//
// A save opens the gate only in the decision that ends it. Nothing remembers that a
// folder was found safe, so nothing has to notice when it no longer is.
func (d *draft) clearanceOf(owner *Thread) clearance {
	switch {
	case owner.inDir() || owner.Files.atRisk():
		return mustStay
	case d.justSaved == owner:
		return saved
	case d.world.drainedAndGone(d.home(owner)) && owner.Files.stranded() == "":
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
	switch d.clearanceOf(owner) {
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

// ownersAtRisk returns the owners whose work would be lost with their folders.
func (f *Family) ownersAtRisk() []*Thread {
	return slices.DeleteFunc(f.ownersOnNodes(), func(owner *Thread) bool { return owner.inDir() || !owner.Files.atRisk() })
}

// discard records a person's word that owner's folder may go with whatever cannot be
// saved. With kept, it covers those that a recover has left behind too.
func (d *draft) discard(owner *Thread, kept bool) {
	d.emit(owner, "", &contracts.WorkDiscarded{
		Unsaved: contracts.Abridge(owner.Files.unsaved(), contracts.MaxLabel), Kept: kept,
	})
}

const nodeDrained = "the node is drained"

// stays says why t's workspace cannot leave its node without loss, if it cannot.
func (f *Family) stays(t *Thread) string {
	switch {
	case f.home(t) == "":
		return ""
	case t.inDir():
		return fmt.Sprintf("its workspace is the folder %s on node %s", t.Setup.Workspace.Dir, f.home(t))
	}
	return f.files(t).unsaved()
}

// advanceDrains empties drained nodes without cutting a run short. A thread moves only
// when it has to run, so one that sleeps through a node's repair keeps its folder.
func (d *draft) advanceDrains() {
	if len(d.world.Drained.Nodes) == 0 {
		return
	}
	for _, t := range d.Threads {
		switch {
		case t.Env == nil && t.Run == nil, !d.world.drained(d.home(t)):
		case t.Env == nil:
			d.giveUp(d.thread(t.Owner), nodeDrained)
		case !t.claimed() && len(d.natives(t)) == 0 && t.unprompted() == nil:
			d.close(t, contracts.CloseDrain, "")
		}
	}
}

// avoids reports whether a new environment for t is to be made elsewhere than on node.
func (d *draft) avoids(t *Thread, node string) bool {
	return d.world.drained(node) && (d.home(t) == "" || d.clearanceOf(d.thread(t.Owner)) != mustStay) &&
		!slices.ContainsFunc(d.sharers(t), func(s *Thread) bool { return s.Env != nil && (!s.closing() || s.quarantined()) })
}

// recover lifts the quarantines of top and its descendants, and takes them off a
// node that is gone.
func (d *draft) recover(top *Thread) *contracts.Refusal {
	no := contracts.Refuse(contracts.CodeInvalid,
		"the thread is not quarantined and cannot leave its node, so there is nothing to recover")
	gone := d.goneNodes()
	for _, t := range d.subtree(top) {
		recovered := &contracts.ThreadRecovered{Proof: contracts.ProofOperator}
		// A folder that the sender named exists on that node alone.
		if slices.Contains(gone, t.Node) && !t.inDir() {
			recovered.LeftNode = t.Node
			if t == top || t.owns() {
				recovered.Lost = d.files(t).loss(t.Node, t.Saved != nil)
			}
		}
		if t.quarantined() {
			recovered.Epoch = t.Env.Epoch
		}
		if t.quarantined() || t.Env == nil && recovered.LeftNode != "" {
			d.emit(t, "", recovered)
			no = nil
		}
	}
	return no
}

// goneNodes are for a recover. That is a person's word, so it does not wait to be sure of a
// node's silence. They include a node that is back under its name, but with another data folder.
func (d *draft) goneNodes() (gone []string) {
	for _, t := range d.Threads {
		incarnation, read := d.world.Nodes[t.Node]
		if read && (incarnation == "" || t.quarantined() && !wire.SameFolder(incarnation, t.Env.Incarnation)) {
			gone = append(gone, t.Node)
		}
	}
	return gone
}

func (files *Files) loss(node string, sessionSaved bool) string {
	text := "Ignored files and the agent's session stay behind on node " + node + "."
	if sessionSaved && files.lacks() == "" {
		text = "Ignored files stay behind on node " + node + "."
	}
	if files.lacks() == "" {
		return text + " The last checkpoint has all other files, and the agent's commits."
	}
	return text + " So does all that no checkpoint has: " + contracts.Abridge(files.lacks(), contracts.MaxLabel) + "."
}

// lose tells t, and the thread whose workspace it shares, what went with a folder that
// its node no longer has, if any work is known to have.
func (d *draft) lose(t *Thread) {
	owner, node := d.thread(t.Owner), d.home(t)
	if owner.Files.unsaved() == "" {
		return
	}
	text := "Node " + node + " no longer had the folder. Ignored files are lost. " +
		"So is all that no checkpoint has: " + contracts.Abridge(owner.Files.unsaved(), contracts.MaxLabel) + "."
	lost := &contracts.WorkspaceLost{Node: node, Lost: text}
	d.emit(t, t.claimedRun(), lost)
	if owner != t {
		d.emit(owner, "", lost)
	}
}

func (files *Files) onPrepared(t *Thread, data *contracts.WorkspacePrepared) {
	same := data.Start() == files.Checkpoint.Start()
	if same && data.Number < files.Number {
		return // A thread that shares the folder has got further.
	}
	if !same && t.Run != nil {
		t.Run.From = ""
	}
	files.Checkpoint = data.Checkpoint
}

func (files *Files) onCheckpoint(t *Thread, e contracts.Event, data *contracts.CheckpointTaken) {
	files.Checkpoint, files.Unsaved, files.Omitted = data.Checkpoint, "", data.Omitted
	files.Diff = cmp.Or(data.Diff, files.Diff)
	files.mayHaveChanged()
	if data.Found && e.Run != "" {
		t.Run.From = data.Commit
	}
}

func (files *Files) onSaveEnded(data *contracts.SaveEnded) {
	files.Save = Save{}
	if data.Unsaved == "" {
		files.lacksNothing()
	}
}

// lacksNothing notes that the folder has no work which the checkpoint lacks.
func (files *Files) lacksNothing() { files.Unsaved, files.Omitted, files.FilesOnly = "", "", false }

// mayHaveChanged notes that the answer to a pending save could be about an earlier state.
func (files *Files) mayHaveChanged() { files.Save.Overtaken = files.Save.Seq > 0 }

func (f *Family) onDiscarded(t *Thread, data *contracts.WorkDiscarded) {
	files := f.files(t)
	files.Discarded = f.home(t) != ""
	for i, left := range files.Left {
		if left.Keep && data.Kept {
			files.Left[i].Keep, files.Left[i].Force = false, true
		}
	}
}

func (f *Family) onMoved(t *Thread, e contracts.Event, data *contracts.ThreadMoved) {
	if data.Lost != "" {
		t.retell(e.Seq)
	}
	f.takeOffNode(t, Left{Node: data.LeftNode, Force: f.files(t).Discarded})
}

// takeOffNode takes t off its node. The workspace goes with the last of its threads.
func (f *Family) takeOffNode(t *Thread, left Left) {
	const remembered = 16
	t.Node, t.Session, t.PriorSession = "", "", PriorSession{}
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
