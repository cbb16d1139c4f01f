package thread

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
)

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
