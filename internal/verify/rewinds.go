package verify

import "github.com/belay-run/belay/contracts"

// rewinds follows those of the root.
type rewinds struct {
	// pending was asked for at the seq since.
	pending *contracts.RewindPoint
	since   uint64
	used    map[string]bool
	// ends has the end of each of the root's runs, and undos the moment before each rewind.
	ends, undos map[string]point
}

// point is where a rewind may lead.
type point struct {
	through uint64
	commit  string
}

func newRewinds() rewinds {
	return rewinds{used: map[string]bool{}, ends: map[string]point{}, undos: map[string]point{}}
}

// rewinding reports whether a rewind of t's workspace is pending.
func (j *Journal) rewinding(t *thread) bool {
	return j.rewinds.pending != nil && t.files == j.threads[0].files
}

func (j *Journal) enterRewind(e *contracts.Event, t *thread) {
	switch r := &j.rewinds; data := e.Data.(type) {
	case *contracts.RunEnded:
		if t.parent == nil {
			r.ends[e.Run] = point{e.Seq, t.files.checkpoint.Commit}
		}
	case *contracts.RunDispatched, *contracts.RunStarted:
		if j.rewinding(t) {
			j.fault(workNeverLost, e, "comes during rewind %s", r.pending.Rewind)
		}
	case *contracts.ThreadArchived, *contracts.ThreadRestored:
		if r.pending != nil {
			j.fault(workNeverLost, e, "leaves rewind %s pending", r.pending.Rewind)
		}
	case *contracts.RewindRequested:
		j.requestRewind(e, data.RewindPoint)
	case *contracts.RewindFailed:
		j.endRewind(e, data.Rewind)
	case *contracts.ThreadRewound:
		j.rewind(e, t.files, data)
	default:
	}
}

func (j *Journal) requestRewind(e *contracts.Event, to contracts.RewindPoint) {
	r := &j.rewinds
	target, known := r.ends[to.To]
	if to.Undoes != "" {
		target, known = r.undos[to.Undoes]
	}
	switch {
	case !j.commanded:
		j.fault(workNeverLost, e, "comes without a command")
	case r.pending != nil:
		j.fault(workNeverLost, e, "comes during rewind %s", r.pending.Rewind)
	case r.used[to.Rewind]:
		j.fault(workNeverLost, e, "uses the id %s again", to.Rewind)
	case !known || target != point{to.Through, to.Commit}:
		j.fault(workNeverLost, e, "leads to a point that the thread was never at")
	}
	for _, t := range j.threads {
		if t.run != nil {
			j.fault(workNeverLost, e, "comes before the end of run %s", t.run.id)
		}
	}
	r.pending, r.since, r.used[to.Rewind] = &to, e.Seq, true
}

// endRewind returns the point that was asked for, or nil if the rewind is not pending.
func (j *Journal) endRewind(e *contracts.Event, id string) *contracts.RewindPoint {
	asked := j.rewinds.pending
	if asked == nil || asked.Rewind != id {
		j.fault(workNeverLost, e, "ends rewind %s, which is not pending", id)
		return nil
	}
	j.rewinds.pending = nil
	return asked
}

func (j *Journal) rewind(e *contracts.Event, w *workspace, data *contracts.ThreadRewound) {
	switch asked := j.endRewind(e, data.Rewind); {
	case asked == nil:
	case asked.Through != data.Through || asked.Commit != data.Commit:
		j.fault(workNeverLost, e, "leads elsewhere than was asked for")
	case w.inUse():
		j.fault(workNeverLost, e, "changes the files under an agent")
	case data.Number <= w.checkpoint.Number:
		j.fault(workNeverLost, e, "goes back from checkpoint %d to %d", w.checkpoint.Number, data.Number)
	}
	j.rewinds.undos[data.Rewind] = point{e.Seq - 1, data.Saved.Commit}
	w.checkpoint = data.Checkpoint
}
