package thread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Rewinding is a rewind that has been accepted, and has not ended.
type Rewinding struct {
	// Seq is that of its rewind.requested.
	Seq uint64
	contracts.RewindPoint
}

// Rewound is a rewind that has happened.
type Rewound struct {
	ID string
	// Seq is that of its thread.rewound, after which the conversation goes on from Through.
	Seq, Through uint64
	// Before is where the thread stood, and where an undo leads.
	Before Point
}

// Point is a moment of a thread that a rewind can lead to, or a fork start from.
type Point struct {
	Child string
	// Run is the last in the conversation, and Through the seq of its last event.
	Run     string
	Through uint64
	Files   contracts.Checkpoint
	// Unsaved says what Files may lack.
	Unsaved string
	Session *contracts.SavedSession
}

// PointOf returns the end of a run, given its run.ended.
func PointOf(end contracts.Event) Point {
	point := Point{Child: end.Child, Run: end.Run, Through: end.Seq, Session: end.Data.(*contracts.RunEnded).Saved}
	if changes := end.Data.(*contracts.RunEnded).Changes; changes != nil {
		point.Files, point.Unsaved = changes.Checkpoint, changes.Unsaved
	}
	return point
}

// Conversation returns the parts of the journal that were a thread's conversation
// just after the event through, in order. Only the root's can have gaps.
func (f *Family) Conversation(child string, through uint64) (spans []wire.Span) {
	for _, r := range slices.Backward(f.Rewinds) {
		if child != "" || r.Seq > through {
			continue
		}
		if r.Seq < through {
			spans = append(spans, wire.Span{After: r.Seq, Through: through})
		}
		through = r.Through
	}
	spans = append(spans, wire.Span{Through: through})
	slices.Reverse(spans)
	return spans
}

// rewinds reports whether t works in a workspace that is about to be rewound.
func (f *Family) rewinds(t *Thread) bool { return f.Rewinding != nil && t.Owner == "" }

// MayRewind returns the reason why the family cannot be rewound now, to any point.
func (f *Family) MayRewind() *contracts.Refusal {
	if no := f.whileRetired(contracts.VerbRewind); no != nil {
		return no
	}
	switch work := f.unfinishedWork(); {
	case work != "":
		return contracts.Refuse(contracts.CodeBusy, "the thread cannot be rewound while %s", work)
	case len(f.Rewinds) >= contracts.MaxRewinds:
		return contracts.Refuse(contracts.CodeTooLarge,
			"the thread has been rewound %d times, which is the most: fork it at the run that you want", len(f.Rewinds))
	}
	return nil
}

// RewindTo returns where a rewind to the end of a run leads.
func (f *Family) RewindTo(end Point) (contracts.RewindPoint, *contracts.Refusal) {
	if end.Child != "" {
		return contracts.RewindPoint{}, contracts.Refuse(contracts.CodeInvalid,
			"run %s belongs to child %s, and only the root can be rewound: name one of the root's runs, or fork this one",
			end.Run, end.Child)
	}
	target, no := f.target(end)
	target.To = end.Run
	return target, no
}

// Undoing returns where the undo of a rewind leads. By default, that is the latest.
func (f *Family) Undoing(rewind string) (contracts.RewindPoint, *contracts.Refusal) {
	if len(f.Rewinds) == 0 {
		return contracts.RewindPoint{}, contracts.Refuse(contracts.CodeNotFound,
			"thread %s has not been rewound, so there is nothing to undo: name a run to go back to", f.Ref.Thread)
	}
	latest := f.Rewinds[len(f.Rewinds)-1].ID
	undone := f.rewound(cmp.Or(rewind, latest))
	if undone == nil {
		return contracts.RewindPoint{}, contracts.Refuse(contracts.CodeNotFound,
			"thread %s has no rewind %q that took place: its latest is %s, and its timeline has the others", f.Ref.Thread,
			rewind, latest)
	}
	target, no := f.target(undone.Before)
	target.Undoes = undone.ID
	return target, no
}

func (f *Family) rewound(id string) *Rewound {
	return find(f.Rewinds, func(r *Rewound) bool { return r.ID == id })
}

func (f *Family) target(p Point) (contracts.RewindPoint, *contracts.Refusal) {
	root := f.Threads[0]
	if p.Files.Start() == "" && p.Files.Commit == "" { // Nothing had been checked out yet.
		p.Files.Base = root.Files.Checkpoint.Start()
	}
	if root.inDir() && p.Files.Start() != root.Files.Checkpoint.Start() {
		return contracts.RewindPoint{}, contracts.Refuse(contracts.CodeDamaged,
			"the node has lost the checkpoints that the folder %s had at that point, and has begun new ones: "+
				"go back to a later run", root.Setup.Workspace.Dir)
	}
	return contracts.RewindPoint{Through: p.Through, Checkpoint: p.Files, Unsaved: p.Unsaved, Session: p.Session}, nil
}

func (d *draft) rewind(target contracts.RewindPoint) *contracts.Refusal {
	if no := d.MayRewind(); no != nil {
		return no
	}
	d.cancelLoose("the thread was rewound")
	target.Rewind = numbered(rewindPrefix, d.RewindsAsked+1)
	d.emit(d.Threads[0], "", &contracts.RewindRequested{RewindPoint: target})
	return nil
}

// advanceRewind clears the way for a pending rewind's chore, or ends the rewind if no
// node is going to do that.
func (d *draft) advanceRewind() {
	if d.Rewinding == nil {
		return
	}
	root := d.Threads[0]
	for _, t := range d.sharers(root) {
		if t.quarantined() {
			d.failRewind("an agent could not be shown to be dead: " + t.Env.Lost)
			return
		}
		if t.Env != nil {
			d.close(t, contracts.CloseRewind, "")
		}
	}
	if d.world.drainedAndGone(d.home(root)) {
		d.giveUp(root, nodeDrained)
	}
	if d.home(root) == "" {
		d.completeRewind(root.Files.Checkpoint, d.Rewinding.Checkpoint, "")
	}
}

func (d *draft) endRewind(done wire.ChoreDone) {
	root := d.Threads[0]
	d.recordFolder(root, done)
	switch {
	case done.Gone: // The next run makes the folder from the checkpoint.
		d.completeRewind(root.Files.Checkpoint, d.Rewinding.Checkpoint, "")
	case done.Saved == nil:
		d.failRewind("the files as they are now could not be saved: " + choreError(done))
	case done.Rewound == nil:
		d.failRewind(choreError(done))
	default:
		d.completeRewind(done.Saved.Checkpoint, *done.Rewound, done.Inexact)
	}
}

func (d *draft) completeRewind(saved, files contracts.Checkpoint, inexact string) {
	root, point := d.Threads[0], d.Rewinding.RewindPoint
	point.Checkpoint = files
	point.Number = max(files.Number, root.Files.Number+1)
	if inexact != "" {
		point.Unsaved = strings.TrimPrefix(point.Unsaved+"; "+contracts.Abridge(inexact, contracts.MaxReason), "; ")
	}
	d.emit(root, "", &contracts.ThreadRewound{RewindPoint: point, Saved: saved})
}

// failRewind holds the messages that wait, as they were written for the rewound thread.
func (d *draft) failRewind(why string) {
	root := d.Threads[0]
	d.emit(root, "", &contracts.RewindFailed{Rewind: d.Rewinding.Rewind, Error: why})
	for _, t := range d.sharers(root) {
		if t.next() != nil {
			d.hold(t)
		}
	}
}

func (f *Family) onRewound(t *Thread, e contracts.Event, data *contracts.ThreadRewound) {
	omitted := contracts.Abridge(t.Files.omission(), contracts.MaxLabel)
	before := Point{Run: t.LastRun, Through: e.Seq - 1, Files: data.Saved, Unsaved: omitted, Session: t.Saved}
	if f.RewoundTo != nil {
		before.Run = f.RewoundTo.Run
	}
	f.RewoundTo = &Point{
		Run: data.To, Through: e.Seq, Files: data.Checkpoint, Unsaved: data.Unsaved, Session: data.Session,
	}
	if undone := f.rewound(data.Undoes); undone != nil {
		f.RewoundTo.Run = undone.Before.Run
	}
	f.Rewinding = nil
	rewound := Rewound{ID: data.Rewind, Seq: e.Seq, Through: data.Through, Before: before}
	f.Rewinds = append(slices.Clip(f.Rewinds), rewound)
	t.Files.Checkpoint, t.Files.Unsaved, t.Files.FilesOnly = data.Checkpoint, "", false
	t.retell(e.Seq)
	t.goOnFrom(data.Session)
}

// fork creates the root thread as another was. Only dispatch can read that other.
func (d *draft) fork(in Command, c *contracts.Fork) *contracts.Refusal {
	if d.Exists() {
		return contracts.Refuse(contracts.CodeInvalid, "thread %s exists already: give the fork a new name", d.Ref.Thread)
	}
	d.emit(&Thread{}, "", in.Forked)
	if strings.TrimSpace(c.Text) == "" {
		return nil
	}
	return d.send(d.Threads[0], in, &contracts.Send{Header: c.Header, Text: c.Text, Mode: contracts.ModeAuto})
}

// Forking returns how a fork begins, at a point. The transcript is for the caller to add.
func (f *Family) Forking(c *contracts.Fork, at Point) (*contracts.ThreadCreated, *contracts.Refusal) {
	t := f.thread(at.Child)
	if f.Redacting != nil {
		return nil, contracts.Refuse(contracts.CodeBusy,
			"redaction %s of thread %s is under way: fork it when that has ended", f.Redacting.ID, f.Ref.Thread)
	}
	if dir := t.Setup.Workspace.Dir; dir != "" {
		return nil, contracts.Refuse(contracts.CodeUnsupported,
			"thread %s works in the folder %s, whose files stay on its node: "+
				"only a thread with a repository or the default workspace can be forked", f.Ref.Thread, dir)
	}
	fork := &contracts.ForkPoint{Thread: f.Ref.Thread, Run: at.Run, Checkpoint: at.Files, Unsaved: at.Unsaved}
	s := t.settings().With(&contracts.Choice{Agent: c.Agent, Model: c.Model, Effort: c.Effort, Plan: c.Plan})
	if at.Session != nil && at.Session.Agent == s.Agent {
		fork.Saved = at.Session
	}
	created := &contracts.ThreadCreated{Setup: t.Setup, Plan: s.Plan, Tools: t.Tools, Fork: fork}
	created.Agent, created.Model, created.Effort = s.Agent, s.Model, s.Effort
	created.Title = cmp.Or(c.Title, titleOf(c.Text), created.Title)
	created.Approvals = cmp.Or(c.Approvals, f.Threads[0].Approvals)
	return created, nil
}

// Inherited returns the object with the conversation that a thread began with, if any.
func (f *Family) Inherited(child string) string { return f.thread(child).Inherited }

// Ended returns a run that has ended, and its number. By default, that is the root's latest.
func (f *Family) Ended(run string) (string, uint64, *contracts.Refusal) {
	run = cmp.Or(run, f.Threads[0].LastRun)
	switch {
	case run == "":
		return "", 0, contracts.Refuse(contracts.CodeBusy,
			"no run of thread %s has ended yet: wait, or stop it", f.Ref.Thread)
	case !givenOut(run, runPrefix, f.Runs):
		return "", 0, contracts.Refuse(contracts.CodeNotFound,
			"thread %s has no run %q: its runs are r1 to r%d", f.Ref.Thread, run, f.Runs)
	case slices.ContainsFunc(f.Threads, func(t *Thread) bool { return t.activeRun() == run }):
		return "", 0, contracts.Refuse(contracts.CodeBusy, "run %s has not ended: wait, or stop it", run)
	}
	return run, numberOf(run, runPrefix), nil
}
