package execution

import (
	"slices"

	"github.com/belay-run/belay/internal/wire"
)

// held are the items of runs that stay in progress with an environment. Only the seat's
// worker uses them.
//
// The opener's stays until the teardown is reported. That run can have several: one for the
// pool, one on standby, and one that was handed back to a drained node. The item of any other
// run comes late, or from a dispatch that issues one for each run. It stays until that run is
// over, as nothing else would bring the run back if the environment closed before its claim.
type held struct {
	opener wire.Work
	jobs   []*job
}

func holding(opener *job) *held { return &held{opener: opener.Work, jobs: []*job{opener}} }

// add takes an item that is delivered again in place of its earlier delivery.
func (h *held) add(j *job) {
	j.placed()
	i := slices.IndexFunc(h.jobs, func(old *job) bool { return old.Subject() == j.Subject() })
	if i < 0 {
		h.jobs = append(h.jobs, j)
		return
	}
	h.jobs[i].letGo()
	h.jobs[i] = j
}

// ackServed acks the items of other runs that are over.
func (h *held) ackServed(orders wire.Orders) {
	h.jobs = slices.DeleteFunc(h.jobs, func(j *job) bool {
		served := j.Run != h.opener.Run && orders.Outlives(j.Work)
		if served {
			j.finish(true)
		}
		return served
	})
}

// release follows the teardown. It gives back the items that are still needed, which is
// all of them unless dispatch has heard that every process is dead.
func (h *held) release(orders wire.Orders, heard bool) {
	for _, j := range h.jobs {
		j.finish(heard && orders.Outlives(j.Work))
	}
	h.jobs = nil
}
