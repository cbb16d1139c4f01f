package thread

import (
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Restore says that the journal has come from a backup, and that the world which it
// describes is gone. A large family takes several commits: decide it again until
// thread.restored is among the events, with no other input between.
type Restore struct {
	// From is when the backup was taken.
	From time.Time
}

func (Restore) input() {}

const restored = "the thread was restored from a backup"

func (f *Family) restore(in Restore, now time.Time) Decision {
	// The usual draft would start a continuation for a request that has expired since.
	d := &draft{Family: f.clone(), now: now.UTC()}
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
	if t.Env != nil && !t.quarantined() {
		d.emit(t, "", &contracts.ThreadQuarantined{Node: t.Env.Node, Epoch: t.Env.Epoch, Detail: restored})
		d.endNatives(t)
	}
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
