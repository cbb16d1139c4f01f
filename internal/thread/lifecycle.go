package thread

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// create makes the root thread, if there is none and first is a command that may.
func (d *draft) create(first contracts.Command) *contracts.Refusal {
	if d.Exists() {
		return nil
	}
	var created contracts.ThreadCreated
	var text string
	switch first := first.(type) {
	case *contracts.Send:
		created.Setup, created.Tools, text = first.Setup, first.Tools, first.Text
		created.Plan, created.Approvals = first.Plan != nil && *first.Plan, first.Approvals
	case *contracts.Schedule:
		created.Setup, created.Approvals, text = first.Setup, first.Approvals, first.Text
	default:
		return Missing(d.Ref)
	}
	if created.Agent == "" {
		return contracts.Refuse(contracts.CodeInvalid,
			`thread %s is new, so its first message must name an "agent", such as codex or shell`, d.Ref.Thread)
	}
	chosen := contracts.Settings{}.With(&contracts.Choice{Model: created.Model, Effort: created.Effort})
	created.Model, created.Effort, created.Untitled = chosen.Model, chosen.Effort, created.Title == ""
	created.Pool, created.Title = cmp.Or(created.Pool, contracts.DefaultPool), cmp.Or(created.Title, titleOf(text))
	d.emit(&Thread{}, "", &created)
	return nil
}

func titleOf(text string) string {
	const length = 80
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return contracts.Abridge(strings.Join(strings.Fields(line), " "), length)
}

// Absent is the refusal for a family that does not exist, or no longer does.
func (f *Family) Absent() *contracts.Refusal {
	if f.Deleted {
		return contracts.Refuse(contracts.CodeDeleted,
			"thread %s was deleted, and its name cannot be used again: choose another", f.Ref.Thread)
	}
	return Missing(f.Ref)
}

// openWork says what the family has yet to do, and how to end that. A held queue
// does not count: nothing will come of it.
func (f *Family) openWork() string {
	if work := f.workInHand(); work != "" || len(f.Schedules) == 0 {
		return work
	}
	return "it has schedules: remove them first"
}

// workInHand is openWork but for schedules.
func (f *Family) workInHand() string {
	switch open := find(f.Requests, func(r *Request) bool { return !r.loose() }); {
	case slices.ContainsFunc(f.Threads, (*Thread).quarantined):
		return "it is quarantined: recover it first"
	case len(f.Stops) > 0:
		return "it is stopping: wait for the Stop to settle"
	case open != nil:
		return fmt.Sprintf("request %s is open: answer it, or stop the thread", open.ID)
	case f.Rewinding != nil:
		return fmt.Sprintf("rewind %s is under way: wait for it to end", f.Rewinding.Rewind)
	case f.Redacting != nil:
		return fmt.Sprintf("redaction %s is under way: wait for it to end", f.Redacting.ID)
	case slices.ContainsFunc(f.Threads, func(t *Thread) bool {
		return t.Run != nil || t.Live || t.next() != nil || f.paused(t) || t.resting() || !f.wakeUpAt(t).IsZero()
	}):
		return "it is at work: wait, or stop it first"
	}
	return ""
}

// unfinishedWork is workInHand, or else a result that an agent has yet to hear. Without either,
// the conversation can be changed.
func (f *Family) unfinishedWork() string {
	if work := f.workInHand(); work != "" || !slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.Due }) {
		return work
	}
	return "a task's result waits for its agent: resume the thread, or stop it"
}

// archive may be sent again, to learn that a folder has stayed or to discard its work.
func (d *draft) archive(c *contracts.Archive) *contracts.Refusal {
	if work := d.openWork(); work != "" && !d.Archived {
		return contracts.Refuse(contracts.CodeBusy, "the thread cannot be archived while %s", work)
	}
	if c.Discard {
		d.discardAll()
	}
	if owners := d.ownersAtRisk(); len(owners) > 0 {
		return d.refuseUnsaved(owners)
	}
	if !d.Archived {
		d.cancelLoose("the thread was archived")
		d.emit(d.Threads[0], "", &contracts.ThreadArchived{ActiveAt: d.ActiveAt})
	}
	return nil
}

// discardAll covers each folder that is Belay's to remove.
func (d *draft) discardAll() {
	for _, t := range d.Threads {
		if kept := t.Files.keepsFolders(); t.owns() && !t.inDir() && (kept || d.home(t) != "") {
			d.discard(t, kept)
		}
	}
}

func (f *Family) refuseUnsaved(owners []*Thread) *contracts.Refusal {
	const named = 3
	var work []string
	for _, owner := range owners[:min(len(owners), named)] {
		folder := "its folder"
		if owner.Child != "" {
			folder = "the checkout of task " + owner.Child
		}
		unsaved := contracts.Abridge(owner.Files.unsaved(), contracts.MaxReason/named)
		work = append(work, fmt.Sprintf("%s on node %s (%s)", folder, f.home(owner), unsaved))
	}
	if len(owners) > named {
		work = append(work, fmt.Sprintf("%d more checkouts", len(owners)-named))
	}
	return contracts.Refuse(contracts.CodeUnsaved,
		"thread %s has unsaved work in %s: mend the cause and save the thread, "+
			"or archive it with discard to give that work up", f.Ref.Thread, strings.Join(work, ", and in "))
}

func (d *draft) unarchive() {
	if d.Archived {
		d.emit(d.Threads[0], "", &contracts.ThreadUnarchived{})
	}
}

// advanceArchive ends an archived family's environments and then gives up its folders.
func (d *draft) advanceArchive() {
	for _, t := range d.Threads {
		if t.Env != nil {
			d.close(t, contracts.CloseArchive, "")
		} else if t.owns() {
			d.giveUp(t, "the thread is archived")
		}
	}
}

// Deletion is an accepted delete. It cannot be called off.
type Deletion struct {
	Command, Actor string
	// Seq is that of its deletion.requested, and of its receipt.
	Seq uint64
}

// delete erases a family that has no process at once. Any other is stopped first, as an
// agent that outlived its thread could never be shown to be dead.
func (d *draft) delete(id string, c *contracts.Delete) *contracts.Refusal {
	atWork := func(t *Thread) bool { return t.Run != nil || t.Live }
	switch {
	case slices.ContainsFunc(d.Threads, (*Thread).quarantined):
		return contracts.Refuse(contracts.CodeBusy,
			"the thread is quarantined, and its agent may be alive: recover it first")
	case d.Deleting != nil:
	case d.stopped():
		d.tombstone(&contracts.ThreadDeleted{})
	case !c.Stop && slices.ContainsFunc(d.Threads, atWork):
		return contracts.Refuse(contracts.CodeBusy,
			"thread %s is at work: wait for it, or have the delete stop it", d.Ref.Thread)
	default:
		d.emit(d.Threads[0], "", &contracts.DeletionRequested{Command: id})
	}
	return nil
}

// stopped reports whether the family has no process, and none is on its way.
func (f *Family) stopped() bool {
	alive := func(t *Thread) bool { return t.Env != nil || t.Run != nil }
	return len(f.Stops) == 0 && !slices.ContainsFunc(f.Threads, alive)
}

// delaysDeletion reports whether a pending delete has yet to stop t.
func (f *Family) delaysDeletion(t *Thread) bool {
	alive := t.Run != nil && !t.claimed() || t.Env != nil && !t.Env.Stopped && !t.quarantined()
	return f.Deleting != nil && alive
}

// stopForDeletion may take several Stops, as one spares what a person has started on a child.
func (d *draft) stopForDeletion() {
	for _, t := range d.Threads {
		if d.delaysDeletion(t) && !d.full() {
			d.beginStop(t, true, d.ownID("stop"), "the thread is being deleted")
		}
	}
}

// finishDeletion waits for a Tick. Readers skip all else in a tombstone's commit, so that
// must not have the agents' last reports, with their usage.
func (d *draft) finishDeletion() {
	if del := d.Deleting; del != nil && d.stopped() {
		d.actor = del.Actor
		receipt := &contracts.Receipt{ID: del.Command, Status: contracts.Accepted, Seq: del.Seq}
		d.tombstone(&contracts.ThreadDeleted{Receipt: receipt})
	}
}

// tombstone ends the journal with an event that says where the family's remains are.
func (d *draft) tombstone(end *contracts.ThreadDeleted) {
	end.Nodes, end.Children, end.Sessions = d.Nodes(), len(d.Threads)-1, d.Footprint.Sessions
	for _, t := range d.Threads {
		end.Generations = max(end.Generations, t.Files.Generation+1)
		for _, left := range t.Files.Left {
			end.Nodes = including(end.Nodes, left.Node)
		}
	}
	for _, node := range d.Footprint.Nodes {
		end.Nodes = including(end.Nodes, node)
	}
	d.cancelWhere("the thread was deleted", func(Request) bool { return true })
	d.keepEra()
	d.emit(d.Threads[0], "", end)
}

// retain spares a family with a queued message, held or not: that was accepted. It
// also spares one with unsaved work, which only a person may give up.
func (d *draft) retain() {
	r := d.world.Retention
	archive, remove := r.Due(d.ActiveAt, d.Archived, d.world.Now)
	inUse := func(t *Thread) bool { return t.Env != nil || len(t.Queue) > 0 }
	switch {
	case !archive && !remove, !d.Exists():
	case d.openWork() != "", len(d.ownersAtRisk()) > 0, slices.ContainsFunc(d.Threads, inUse):
	case remove:
		reason := fmt.Sprintf("it went unused for retention.delete_after, %s", r.DeleteAfter)
		d.tombstone(&contracts.ThreadDeleted{Reason: reason})
	default:
		reason := fmt.Sprintf("it went unused for retention.archive_after, %s", r.ArchiveAfter)
		d.cancelLoose("the thread was archived")
		d.emit(d.Threads[0], "", &contracts.ThreadArchived{ActiveAt: d.ActiveAt, Reason: reason})
	}
}

func (f *Family) onCreated(e contracts.Event, data *contracts.ThreadCreated) {
	f.CreatedAt = e.Time
	root := &Thread{Setup: data.Setup, Plan: data.Plan, Untitled: data.Untitled, Tools: data.Tools}
	root.Approvals = data.Approvals
	if data.Fork != nil {
		root.Files.Checkpoint, root.Inherited = data.Fork.Checkpoint, data.Fork.Transcript
		root.goOnFrom(data.Fork.Saved)
	}
	f.Threads = append(f.Threads, root)
}

// countsAsUse reports whether an event makes its family young again, for retention.
func countsAsUse(data contracts.Payload) bool {
	switch data.(type) {
	case *contracts.ThreadArchived, *contracts.ThreadMoved, *contracts.ThreadSlept, *contracts.CommandRefused,
		*contracts.WorkDiscarded, *contracts.RedactionRequested, *contracts.ThreadRedacted:
		return false
	// A save can cause any of these. Where a run does, its other events count.
	case *contracts.SaveRequested, *contracts.SaveEnded, *contracts.CheckpointTaken, *contracts.CheckpointFailed,
		*contracts.WorkspaceLost:
		return false
	// What a Stop ends or holds has events of its own.
	case *contracts.StopRequested, *contracts.StopSettled:
		return false
	default:
		return true
	}
}

// A redaction leaves the texts in this state. Whoever applies a thread.redacted must
// build the state again from the journal, which no longer has them.

// Selection is what a redact covers, as a reading of the journal has found.
type Selection struct {
	contracts.Redaction
	// Messages and Schedules are the ids of those among it.
	Messages, Schedules []string
	// Through is the last event that was read.
	Through uint64
}

// Redacted says that a redaction's texts are gone from the store.
type Redacted struct{ Redaction string }

func (Redacted) input() {}

// MayRedact returns the reason why nothing of the family can be redacted now.
func (f *Family) MayRedact() *contracts.Refusal {
	if work := f.unfinishedWork(); work != "" {
		return contracts.Refuse(contracts.CodeBusy, "nothing can be redacted while %s", work)
	}
	return nil
}

func (d *draft) redact(s Selection) *contracts.Refusal {
	if no := d.MayRedact(); no != nil {
		return no
	}
	if s.Through != d.Seq {
		return contracts.Refuse(contracts.CodeBusy,
			"the thread has gone on while it was searched: send the command again, with a new id")
	}
	if due := find(d.Schedules, func(due *Schedule) bool { return slices.Contains(s.Schedules, due.ID) }); due != nil {
		return contracts.Refuse(contracts.CodeBusy,
			"schedule %q would go on sending that text: remove the schedule first", due.ID)
	}
	for _, t := range d.Threads {
		for _, id := range s.Messages {
			if q := t.queued(id); q != nil {
				d.emit(t, "", &contracts.MessageRemoved{
					Message: contracts.Message{ID: id, Text: contracts.Erased, Origin: q.Origin},
				})
			}
		}
	}
	d.cancelLoose("the thread was redacted")
	s.ID = numbered(redactionPrefix, d.Redactions+1)
	d.emit(d.Threads[0], "", &contracts.RedactionRequested{Redaction: s.Redaction})
	return nil
}

// erases refuses a message with an attachment that the pending redaction is about to remove.
func (f *Family) erases(attachments []contracts.Attachment) *contracts.Refusal {
	for _, a := range attachments {
		if f.Redacting != nil && slices.Contains(f.Redacting.Objects, a.Object) {
			return contracts.Refuse(contracts.CodeBusy,
				"redaction %s is erasing the file %s: attach it again when that has ended", f.Redacting.ID, a.Object)
		}
	}
	return nil
}

// advanceRedaction ends the agents, which know the texts and could repeat them.
func (d *draft) advanceRedaction() {
	for _, t := range d.Threads {
		if t.Env != nil {
			d.close(t, contracts.CloseRestart, "")
		}
	}
}

// erasable returns the pending redaction, once no agent can add to the journal.
func (f *Family) erasable() *contracts.Redaction {
	if slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.Env != nil && !t.quarantined() }) {
		return nil
	}
	return f.Redacting
}

func (d *draft) endRedaction(in Redacted) {
	if r := d.erasable(); r != nil && r.ID == in.Redaction {
		d.emit(d.Threads[0], "", &contracts.ThreadRedacted{Redaction: *r})
	}
}

func (f *Family) onRedacted(data *contracts.ThreadRedacted) {
	f.Redacted = append(slices.Clip(f.Redacted), data.Redaction)
	f.Redacting = nil
	for _, t := range f.Threads {
		t.retell(t.History)
	}
	f.Footprint.Tainted = f.Footprint.Nodes
	f.Footprint.Redacted = wire.Forget{
		Redaction: data.ID, Through: f.Epochs, Children: len(f.Threads) - 1,
		Sessions:    strings.Join(f.Footprint.Sessions, " "),
		Attachments: withDigests(f.Footprint.Redacted.Attachments, data.Objects),
	}
}

// maxFootprint bounds each list in Footprint, as they go into a tombstone or a work item.
const maxFootprint = 256

// Footprint is what it takes to have the nodes forget a conversation. No list is changed in place.
type Footprint struct {
	// Nodes are those that have had a run, the latest last.
	Nodes []string
	// Sessions are those of a release whose nodes kept no list of their own.
	Sessions []string
	// Redacted covers all redactions so far.
	Redacted wire.Forget
	// Tainted are the Nodes at the last of those.
	Tainted []string
}

// latest returns list with item at its end.
func latest(list []string, item string) []string {
	if len(list) > 0 && list[len(list)-1] == item {
		return list
	}
	others := slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == item })
	return append(others[max(0, len(others)+1-maxFootprint):], item)
}

// withDigests adds objects to a [wire.Forget]'s Attachments.
func withDigests(attachments string, objects []string) string {
	const sha256Length = 64
	digests := strings.Fields(attachments)
	for _, object := range objects {
		_, digest, _ := strings.Cut(object, "/")
		if len(digest) != sha256Length || strings.Trim(digest, "0123456789abcdef") != "" {
			return wire.AllAttachments // Its name does not tell its content.
		}
		digests = append(digests, digest[:wire.DigestLength])
	}
	if attachments == wire.AllAttachments || len(digests) > maxFootprint {
		return wire.AllAttachments
	}
	return strings.Join(digests, " ")
}

// remains asks the nodes to remove all that they have of a deleted family, or what a
// redacted one must no longer have there.
func (f *Family) remains() (work []wire.Work) {
	seat := wire.Seat{Ref: f.Ref}
	for _, node := range f.Footprint.Tainted {
		work = append(work, wire.Work{Seat: seat, Node: node, Forget: f.Footprint.Redacted})
	}
	discard := wire.Discard{Deleted: true, Before: f.Tombstone.Generations, Children: f.Tombstone.Children}
	for _, node := range f.Tombstone.Nodes {
		work = append(work, wire.Work{
			Seat: seat, Node: node, Discard: discard, Forget: wire.Forget{Sessions: strings.Join(f.Tombstone.Sessions, " ")},
		})
	}
	return work
}
