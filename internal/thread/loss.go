package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// Loss says that something outside the journal knows of commits that the journal lacks.
// Nothing is known of what they held, so agents may have done anything since. A large
// family takes several commits: decide it again until the era has changed.
type Loss struct {
	// From is the state that was found to lack them. To any other, the input means nothing.
	From *Family
	// Era and Epochs are the highest that were seen outside.
	Era, Epochs uint64
	// At is the time of one of the lost commits, if that is known. What the journal has
	// of a later time came after the loss, and is not in doubt.
	At time.Time
	// Strays may include environments that the journal knows.
	Strays []wire.Stray
}

func (Loss) input() {}

const (
	lostCommits = "the store lost the latest records of this thread"
	lossNotice  = "The store lost the latest records of this thread, as it can in a power cut. " +
		"Messages, answers, Stops and output from that time may be missing here, though the agent acted on them. " +
		"The folder still has its work. A message that is queued may have been run already."
	// skipped is how many epochs and requests the lost commits are taken to have had at most.
	// An answer to a lost request must not settle a new one.
	skipped = 1000
)

// Stamp names the state, given the stream sequence of its last commit.
func (f *Family) Stamp(sequence uint64) wire.Stamp {
	stamp := wire.Stamp{Revision: wire.Revision(f.Era, sequence), Seq: f.Seq}
	if f.Seq > 0 {
		stamp.At = f.UpdatedAt.UnixMicro()
	}
	return stamp
}

func (f *Family) afterLoss(in Loss, w World) Decision {
	d := f.draft(w) // The usual beginning could start a run.
	if f != in.From || f.Deleted {
		return d.decision()
	}
	d.expire()
	for _, t := range d.Threads {
		if !d.full() {
			d.distrust(t, in.At)
		}
	}
	if d.full() {
		return d.decision()
	}
	past := func(n uint64) uint64 { return (n/skipped + 1) * skipped }
	loss := &wire.Loss{
		Era: max(f.Era, in.Era) + 1, Epochs: past(max(f.Epochs, in.Epochs)), Asks: past(f.Asks), Untold: !f.Exists(),
	}
	for _, stray := range in.Strays {
		known := slices.ContainsFunc(loss.Strays, func(s wire.Stray) bool { return s.Child == stray.Child })
		if stray.Epoch > f.Epochs && f.thread(stray.Child) != nil && !known {
			loss.Strays = append(loss.Strays, stray)
		}
	}
	d.change.Mark = &wire.Mark{Loss: loss}
	d.mark(*d.change.Mark)
	if loss.Untold {
		return d.decision()
	}
	for _, stray := range loss.Strays {
		t := d.thread(stray.Child)
		if t.Env != nil { // It was released, or the stray would not have been granted.
			d.release(t, wire.Released{})
		}
		d.emit(t, "", &contracts.ThreadQuarantined{Node: stray.Node, Epoch: stray.Epoch, Detail: lostCommits})
	}
	d.tellOfLoss()
	d.endTasks()
	d.settleStops()
	d.advance()
	return d.decision()
}

// distrust gives up t's environment, and keeps whatever may have reached an agent
// already from doing so again by itself.
func (d *draft) distrust(t *Thread, at time.Time) {
	inDoubt := func(q Queued) bool { return at.IsZero() || !q.QueuedAt.After(at) }
	// A run that seems only to wait is not paused: it may have had its answer, and acted.
	d.quarantine(t, lostCommits)
	if t.Run != nil && (t.claimed() || t.Run.Message == "" || slices.ContainsFunc(t.Queue, inDoubt)) {
		d.endRun(t, t.failure(contracts.RunAbandoned, lostCommits, ""), contracts.ToolUnknown)
	}
	d.dropWhere(t, lostCommits, func(Carried) bool { return true })
	due := func(s Schedule) bool { return !s.NextAt.After(d.world.Now) }
	fires := t.Child == "" && slices.ContainsFunc(d.Schedules, due)
	if t.resting() || fires || d.awaitsChildren(t) || slices.ContainsFunc(t.Queue, inDoubt) {
		d.hold(t)
	}
}

// tellOfLoss emits the only agent.notice that a root has outside a run.
func (d *draft) tellOfLoss() { d.emit(d.Threads[0], "", &contracts.AgentNotice{Text: lossNotice}) }

// keepEra puts the era in a tombstone's commit, which has to stand alone.
func (d *draft) keepEra() {
	if d.Era > 0 {
		d.change.Mark = &wire.Mark{Loss: &wire.Loss{Era: d.Era}}
	}
}

func (f *Family) markLoss(loss wire.Loss) {
	f.Era, f.Epochs, f.Asks = loss.Era, max(f.Epochs, loss.Epochs), max(f.Asks, loss.Asks)
	f.Strays, f.Untold = loss.Strays, loss.Untold
}

// adoptStray gives t an environment that only lost commits knew of, so that it can be quarantined.
func (f *Family) adoptStray(t *Thread) {
	s := find(f.Strays, func(s *wire.Stray) bool { return s.Child == t.Child })
	t.Env = &Env{Epoch: s.Epoch, Node: s.Node, Incarnation: s.Incarnation, Isolation: s.Isolation, Ready: true}
	if home := f.home(t); home == "" || home == s.Node { // Its work is there.
		t.Node = s.Node
	}
}

// Restore says that the journal has come from a backup, and that the world which it
// describes is gone. A large family takes several commits: decide it again until
// thread.restored is among the events, with no other input between.
type Restore struct {
	// From is when the backup was taken.
	From time.Time
}

func (Restore) input() {}

const restored = "the thread was restored from a backup"

func (f *Family) restore(in Restore, w World) Decision {
	d := f.draft(w) // The usual beginning would start a continuation for a request that has expired since.
	if !d.Exists() {
		return d.decision()
	}
	d.expire()
	if d.Rewinding != nil {
		d.failRewind(restored)
	}
	for _, t := range d.Threads {
		if !d.full() {
			d.cutOff(t)
		}
	}
	if !d.full() {
		d.endTasks()
		d.settleStops()
	}
	if !d.full() && len(d.Stops) == 0 {
		d.emit(d.Threads[0], "", &contracts.ThreadRestored{From: in.From.UTC()})
		d.advance()
	}
	return d.decision()
}

// cutOff leaves t nothing that could start by itself. Its agent may still be alive in
// the old cluster, and may have acted since on any decision that is carried here.
func (d *draft) cutOff(t *Thread) {
	d.quarantine(t, restored)
	if t.Run != nil {
		end := t.failure(contracts.RunAbandoned, restored, "")
		if t.Run.Message == "" && !t.mayHaveGotPrompt() {
			end.Error = restored // The answers are not kept.
		}
		d.endRun(t, end, contracts.ToolUnknown)
	}
	d.dropWhere(t, restored, func(Carried) bool { return true })
	// A child that is done stays open to its parent, as after a Stop.
	if t.Child == "" || len(t.Queue) > 0 || t.delegated() && t.Live || d.paused(t) || t.resting() || d.awaitsChildren(t) {
		d.hold(t)
	}
}

// awaitsChildren reports whether a child's result can yet wake t.
func (f *Family) awaitsChildren(t *Thread) bool {
	return slices.ContainsFunc(f.children(t), func(c *Thread) bool { return c.Live || c.Due })
}

func (f *Family) onRestored() {
	f.Era++ // So what nodes have seen of the old cluster does not count as a further loss.
	for _, t := range f.Threads {
		t.Restored, t.Files.Save = t.Held, Save{}
	}
}
