package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

func (d *draft) stop(t *Thread, id string, c *contracts.Stop) *contracts.Refusal {
	if c.Run != "" && !issued(c.Run, runPrefix, d.Runs) {
		return contracts.Refuse(contracts.CodeNotFound, "the thread has no run %q: leave it out to stop whatever runs", c.Run)
	}
	active := ""
	if t.Run != nil {
		active = t.Run.ID
	}
	if latest := t.latestRun(); c.Run != "" && c.Run != latest {
		d.emit(t, "", &contracts.StopRequested{Stop: id})
		d.emit(t, "", &contracts.StopSettled{Stop: id, Outcome: contracts.StopNotRunning, Detail: "run " + latest + " came after " + c.Run})
		return nil
	}

	if len(d.Stops) >= contracts.MaxOpenStops {
		return contracts.Refuse(contracts.CodeBusy, "%d Stops wait for this teardown already: wait for Stop %s to settle", len(d.Stops), d.Stops[0].ID)
	}

	request := &contracts.StopRequested{Stop: id}
	if t.Env != nil {
		request.Epochs = []uint64{t.Env.Epoch}
	}
	d.receipt.Run = active
	d.emit(t, active, request)
	d.hold(t)
	busy := t.Run != nil || d.paused(t)
	d.giveUpPause(t, "the thread was stopped")

	if t.Run != nil && !t.claimed() {
		d.endRun(t, contracts.RunEnded{Outcome: contracts.RunStopped}, contracts.ToolInterrupted)
	}
	switch {
	case t.quarantined():
		d.emit(t, "", &contracts.StopSettled{Stop: id, Outcome: contracts.StopFailed, Detail: t.Env.Lost})
	case t.Env != nil:
		d.close(t, contracts.CloseStop, "")
	case busy:
		d.emit(t, "", &contracts.StopSettled{Stop: id, Outcome: contracts.StopStopped, Proof: contracts.ProofNoProcess})
	default:
		d.emit(t, "", &contracts.StopSettled{Stop: id, Outcome: contracts.StopNotRunning})
	}
	return nil
}

func (t *Thread) latestRun() string {
	if t.Run != nil {
		return t.Run.ID
	}
	return t.LastRun
}

// settledAtOnce keeps a commit within a message. A Tick settles the rest.
const settledAtOnce = 64

// decided reports whether all of the Stop's environments are released, or one is lost.
func (s Stop) decided() bool { return len(s.Epochs) == 0 || s.Failure != "" }

func (d *draft) settleStops() {
	for range settledAtOnce {
		s := find(d.Stops, func(s *Stop) bool { return s.decided() })
		if s == nil {
			return
		}
		settled := &contracts.StopSettled{Stop: s.ID, Outcome: contracts.StopStopped, Proof: s.Proof}
		if s.Failure != "" {
			settled = &contracts.StopSettled{Stop: s.ID, Outcome: contracts.StopFailed, Detail: s.Failure}
		}
		d.emit(d.thread(s.Child), "", settled)
	}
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
