package thread

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

func (d *draft) stop(t *Thread, id string, c *contracts.Stop) *contracts.Refusal {
	if c.Run != "" && !issued(c.Run, runPrefix, d.Runs) {
		return contracts.Refuse(contracts.CodeNotFound, "the thread has no run %q: leave it out to stop whatever runs", c.Run)
	}
	for _, other := range d.Threads {
		if other != t && other.Run != nil && other.Run.ID == c.Run {
			return contracts.Refuse(contracts.CodeInvalid, `run %s belongs to %s: name that as "child", or leave the run out`, c.Run, cmp.Or(other.Child, "the root"))
		}
	}
	switch latest := cmp.Or(t.activeRun(), t.LastRun); {
	case c.Run != "" && c.Run != latest:
		d.emit(t, "", &contracts.StopRequested{Stop: id, Stale: true})
		d.emit(t, "", &contracts.StopSettled{Stop: id, Outcome: contracts.StopNotRunning, Detail: "run " + c.Run + " is not the thread's latest"})
		return nil
	case len(d.Stops) >= contracts.MaxOpenStops:
		return contracts.Refuse(contracts.CodeBusy, "%d Stops wait for this teardown already: wait for Stop %s to settle", len(d.Stops), d.Stops[0].ID)
	case c.Run == "" && slices.ContainsFunc(d.subtree(t), func(c *Thread) bool { return t.native() && c.Live && c.Epoch == t.Epoch }):
		return contracts.Refuse(contracts.CodeUnsupported,
			"child %s is a subagent inside its parent's process, and cannot be stopped alone: stop the parent, or name a run of the child's own", t.Child)
	}
	d.receipt.Run = t.activeRun()
	d.cover(t, true, id, "")
	return nil
}

// reach returns top and the descendants that a Stop of it reaches, and those of
// them whose run it spares. Unless whole is set, that may be top's own.
func (f *Family) reach(top *Thread, whole bool) (reached, spared []*Thread) {
	reached = []*Thread{top}
	for i := 0; i < len(reached); i++ {
		t := reached[i]
		spare := t.Personal && (t.Run != nil || f.paused(t)) && (t != top || !whole)
		if spare {
			spared = append(spared, t)
		}
		reached = append(reached, slices.DeleteFunc(f.children(t), func(c *Thread) bool { return spare && c.ForPerson })...)
	}
	return reached, spared
}

// cover is the only way to stop anything. Every environment that the Stop covers
// starts to close in this one decision, so none can start a child behind its back.
func (d *draft) cover(top *Thread, whole bool, id, reason string) {
	reached, spared := d.reach(top, whole)
	request, run := &contracts.StopRequested{Stop: id, Children: idsOf(reached[1:]), Spared: idsOf(spared), Reason: reason}, ""
	for _, t := range reached {
		if slices.Contains(spared, t) {
			continue
		}
		if t == top {
			run = t.activeRun()
		}
		if t.Env != nil {
			request.Epochs = append(request.Epochs, t.Env.Epoch)
		}
		request.Busy = request.Busy || t.Env != nil || t.Run != nil || d.paused(t)
	}
	d.emit(top, run, request)

	for _, t := range reached {
		if t != top {
			d.discard([]string{t.Child}, "its parent was stopped")
		}
		for _, q := range slices.Clone(t.Queue) {
			if t.delegated() && q.Origin == contracts.OriginAgent && len(q.Results) == 0 {
				d.emit(t, "", &contracts.MessageRemoved{Message: q.Message})
			}
		}
		if !slices.Contains(spared, t) {
			d.halt(t, t == top)
		}
	}
}

func (d *draft) halt(t *Thread, top bool) {
	// What a person has queued on a child is theirs, like a run that they started.
	if top || find(t.Queue, func(q *Queued) bool { return q.Origin != contracts.OriginUser && len(q.Results) == 0 }) != nil {
		d.hold(t)
	}
	d.giveUpPause(t, "the thread was stopped")
	if t.Run != nil && !t.claimed() {
		d.endRun(t, contracts.RunEnded{Outcome: contracts.RunStopped}, contracts.ToolInterrupted)
	}
	if t.Env != nil {
		d.close(t, contracts.CloseStop, "")
	}
}

func (f *Family) stopRequested(top *Thread, at time.Time, data *contracts.StopRequested) {
	s := Stop{ID: data.Stop, Child: top.Child, Since: at, Busy: data.Busy, Epochs: slices.Clone(data.Epochs)}
	for _, child := range append([]string{top.Child}, data.Children...) {
		if !slices.Contains(data.Spared, child) {
			s.Threads = append(s.Threads, child)
		}
		if t := f.thread(child); t.delegated() && t.Live && !data.Stale {
			t.Stopped, t.Silenced = true, t.Silenced || t != top
		}
	}
	for _, epoch := range s.Epochs {
		s.Failure = cmp.Or(s.Failure, f.host(epoch).Env.Lost)
	}
	f.Stops = append(f.Stops, s)
}

// settledAtOnce keeps a commit within a message. A Tick settles the rest.
const settledAtOnce = 64

// decided reports whether all of the Stop's environments are released, or one is lost.
func (s Stop) decided() bool { return len(s.Epochs) == 0 || s.Failure != "" }

func (d *draft) settleStops() {
	for range settledAtOnce {
		if !d.settleStop(func(*Stop) bool { return true }) {
			return
		}
	}
}

// settleStop settles the first decided Stop that matches, and reports whether there was one.
func (d *draft) settleStop(match func(*Stop) bool) bool {
	s := find(d.Stops, func(s *Stop) bool { return s.decided() && match(s) })
	if s == nil {
		return false
	}
	settled := &contracts.StopSettled{Stop: s.ID, Outcome: contracts.StopNotRunning}
	switch {
	case s.Failure != "":
		settled.Outcome, settled.Detail = contracts.StopFailed, s.Failure
	case s.Busy:
		settled.Outcome, settled.Proof = contracts.StopStopped, cmp.Or(s.Proof, contracts.ProofNoProcess)
	}
	d.emit(d.thread(s.Child), "", settled)
	return true
}

// proofsByStrength starts with the weakest.
var proofsByStrength = []contracts.Proof{contracts.ProofProcessGroup, contracts.ProofSubreaper, contracts.ProofNamespace}

func (s *Stop) release(epoch uint64, proof contracts.Proof) {
	i := slices.Index(s.Epochs, epoch)
	if i < 0 {
		return
	}
	s.Epochs = slices.Delete(s.Epochs, i, i+1)
	if s.Proof == "" || slices.Index(proofsByStrength, proof) < slices.Index(proofsByStrength, s.Proof) {
		s.Proof = proof
	}
}
