package verify

import "github.com/belay-run/belay/contracts"

func (j *Journal) enterLifecycle(e *contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ThreadArchived:
		j.archived = true
		j.requireNoWork(e)
		for _, t := range j.threads {
			if t.atWork || t.couldStart() || t.quarantined() {
				j.fault(deliveredOnce, e, "puts away work that has yet to be done")
			}
		}
		j.requireCause(e, data.Reason)
	case *contracts.ThreadUnarchived:
		j.archived = false
		j.requireCause(e, "")
	case *contracts.ThreadRestored:
		j.requireAtRest(e)
	case *contracts.ThreadDeleted:
		j.requireUnused(e, j.threads)
		j.requireNoWork(e)
		j.requireCause(e, data.Reason)
		j.bury()
	default:
	}
}

// requireAtRest leaves a restored family nothing that could go on by itself.
func (j *Journal) requireAtRest(e *contracts.Event) {
	for _, t := range j.threads {
		switch {
		case t.run != nil:
			j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
		case t.env != nil && !t.env.lost:
			j.fault(stoppedMeansStopped, e, "leaves environment %d in use", t.env.epoch)
		case t.stops > 0:
			j.fault(stoppedMeansStopped, e, "passes a Stop that has not settled")
		case len(t.ahead) > 0, !t.held && (t.parent == nil || t.queued > 0):
			j.fault(stoppedMeansStopped, e, "does not hold the queue")
		}
	}
	// The old cluster may have used any of them since.
	for _, q := range j.requests {
		q.spent = q.spent || q.outcome != ""
	}
}

func (j *Journal) requireNoWork(e *contracts.Event) {
	for _, t := range j.threads {
		if t.run != nil {
			j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
		}
		if t.stops > 0 {
			j.fault(stoppedMeansStopped, e, "passes a Stop that has not settled")
		}
		for _, q := range t.open {
			j.fault(noRequestStranded, e, "leaves request %s open", q.id)
		}
	}
}

// requireCause wants a command, or else retention, which gives a reason and must
// spare every message that was accepted.
func (j *Journal) requireCause(e *contracts.Event, reason string) {
	if j.commanded {
		return
	}
	if reason == "" {
		j.fault(intact, e, "comes without a command")
	}
	for _, t := range j.threads {
		if t.queued > 0 {
			j.fault(deliveredOnce, e, "gives up a queued message without a command")
		}
	}
}

// bury forgets what a tombstone leaves nothing of.
func (j *Journal) bury() {
	j.deleted, j.threads = true, nil
	clear(j.byName)
	clear(j.stops)
}

// skipsToTombstone reports whether c is all that an erasure has left, or had left
// by the time that it was read. Nothing is then known of what led up to it.
func (j *Journal) skipsToTombstone(c contracts.Commit) bool {
	if len(c.Events) == 0 {
		return false
	}
	_, deletes := c.Events[len(c.Events)-1].Data.(*contracts.ThreadDeleted)
	return deletes && c.Events[0].Seq > j.seq+1
}
