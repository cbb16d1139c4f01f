package thread

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Stop is an unsettled Stop.
type Stop struct {
	ID    string
	Child string
	Since time.Time
	Busy  bool
	// Threads start nothing until it is decided. They are sorted.
	Threads []string
	// Epochs are the environments that it still waits for.
	Epochs []uint64
	// Proof is the weakest among those released so far.
	Proof contracts.Proof
	// Failure says why one of them was lost.
	Failure string
}

// stopOn returns the first unsettled Stop that covers t.
func (f *Family) stopOn(t *Thread) *Stop {
	return find(f.Stops, func(s *Stop) bool {
		_, covers := slices.BinarySearch(s.Threads, t.Child)
		return covers && !s.decided()
	})
}

func (d *draft) stop(t *Thread, id string, c *contracts.Stop) *contracts.Refusal {
	if c.Run != "" && !givenOut(c.Run, runPrefix, d.Runs) {
		return contracts.Refuse(contracts.CodeNotFound, "the thread has no run %q: leave it out to stop whatever runs", c.Run)
	}
	for _, other := range d.Threads {
		if other != t && other.Run != nil && other.Run.ID == c.Run {
			return contracts.Refuse(contracts.CodeInvalid,
				`run %s belongs to %s: name that as "child", or leave the run out`, c.Run, cmp.Or(other.Child, "the root"))
		}
	}
	inSameProcess := func(c *Thread) bool { return c.Live && c.Epoch == t.Epoch }
	switch latest := cmp.Or(t.activeRun(), t.LastRun); {
	case c.Run != "" && c.Run != latest:
		d.emit(t, "", &contracts.StopRequested{Stop: id, Named: c.Run, Stale: true})
		d.staleRun = c.Run
		return nil
	case len(d.Stops) >= contracts.MaxOpenStops:
		return contracts.Refuse(contracts.CodeBusy,
			"%d Stops wait for this teardown already: wait for Stop %s to settle", len(d.Stops), d.Stops[0].ID)
	case c.Run == "" && t.native() && slices.ContainsFunc(d.subtree(t), inSameProcess):
		return contracts.Refuse(contracts.CodeUnsupported,
			"child %s is a subagent inside its parent's process, and cannot be stopped alone: "+
				"stop the parent, or name a run of the child's own", t.Child)
	}
	d.receipt.Run = t.activeRun()
	d.beginStop(t, true, id, "").Named = c.Run
	return nil
}

// reach returns top and the descendants that a Stop of it reaches, and those of them whose
// run it spares because a person began it. With evenIfPersonal, top's own run is not spared.
func (f *Family) reach(top *Thread, evenIfPersonal bool) (reached, spared []*Thread) {
	reached = []*Thread{top}
	for i := 0; i < len(reached); i++ {
		t := reached[i]
		spare := t.Personal && (t.Run != nil || f.paused(t) || t.resting()) && (t != top || !evenIfPersonal)
		if spare {
			spared = append(spared, t)
		}
		reached = append(reached, slices.DeleteFunc(f.children(t), func(c *Thread) bool { return spare && c.ForPerson })...)
	}
	return reached, spared
}

// beginStop is the only way to stop anything. Every environment that the Stop covers
// starts to close in this one decision, so none can start a child behind its back.
// It returns the event that accepts the Stop.
func (d *draft) beginStop(top *Thread, evenIfPersonal bool, id, reason string) *contracts.StopRequested {
	reached, spared := d.reach(top, evenIfPersonal)
	request := &contracts.StopRequested{Stop: id, Children: idsOf(reached[1:]), Spared: idsOf(spared), Reason: reason}
	run := ""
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
		request.Busy = request.Busy || t.Env != nil || t.Run != nil || d.paused(t) || t.resting()
	}
	d.emit(top, run, request)

	d.dropInstructions(top, slices.Contains(spared, top))
	if !slices.Contains(spared, top) {
		d.hold(top)
		d.halt(top)
	}

	d.actor = "" // On each event of a large family, the name would outgrow the commit.
	for _, t := range reached[1:] {
		d.discardResults([]string{t.Child}, parentStopped)
		d.dropInstructions(t, slices.Contains(spared, t))
		if !slices.Contains(spared, t) {
			d.holdQueued(t)
			d.halt(t)
		}
	}
	return request
}

// dropInstructions removes what its parent has queued for a task, and Belay's word to go
// on after a usage limit, unless that continues a person's run which is spared.
func (d *draft) dropInstructions(t *Thread, spared bool) {
	for _, q := range slices.Clone(t.Queue) {
		if q.instructs() || q.Continues != "" && !spared {
			d.retract(t, q.Message)
		}
	}
}

// holdQueued holds a child that has messages. The others stay open to their parent.
func (d *draft) holdQueued(t *Thread) {
	if t.resting() || find(t.Queue, func(q *Queued) bool { return len(q.Results) == 0 && !q.Unprompted }) != nil {
		d.hold(t)
	}
}

func (d *draft) halt(t *Thread) {
	d.giveUpPause(t, "the thread was stopped")
	d.cancelWhere("the thread was stopped", hostsOf(t))
	if t.Run != nil && !t.claimed() {
		d.endRun(t, contracts.RunEnded{Outcome: contracts.RunStopped}, contracts.ToolInterrupted)
	}
	if t.Env != nil {
		d.close(t, contracts.CloseStop, "")
	}
}

func (f *Family) onStopRequested(top *Thread, at time.Time, data *contracts.StopRequested) {
	s := Stop{ID: data.Stop, Child: top.Child, Since: at, Busy: data.Busy, Epochs: slices.Clone(data.Epochs)}
	for _, child := range append([]string{top.Child}, data.Children...) {
		if !slices.Contains(data.Spared, child) {
			s.Threads = append(s.Threads, child)
		}
		if t := f.thread(child); t.delegated() && t.Live && !data.Stale {
			t.Stopped, t.Silenced = true, t.Silenced || t != top
		}
	}
	for _, child := range s.Threads {
		if env := f.thread(child).Env; env != nil && !data.Stale {
			s.Failure, env.Stopped = cmp.Or(s.Failure, env.Lost), true
		}
	}
	slices.Sort(s.Threads)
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
	case d.staleRun != "":
		settled.Detail = "run " + d.staleRun + " is not the thread's latest"
	case s.Failure != "":
		settled.Outcome, settled.Detail = contracts.StopFailed, s.Failure
	case s.Busy:
		settled.Outcome, settled.Proof = contracts.StopStopped, cmp.Or(s.Proof, contracts.ProofNoProcess)
	}
	d.emit(d.thread(s.Child), "", settled)
	return true
}

// proofsByStrength starts with the weakest.
var proofsByStrength = []contracts.Proof{
	contracts.ProofProcessGroup, contracts.ProofSubreaper, contracts.ProofNamespace,
}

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
