package verify

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// stop has what a Stop covers. That is worked out here, and not taken from the
// Stop's own lists, which would be wrong together with the code that made them.
type stop struct {
	requested moment
	settled   bool
	threads   []*thread
	envs      []*environment
	// busy is set if it found a run, an environment or a request.
	busy bool
}

func (j *Journal) enterStop(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.StopRequested:
		j.requestStop(e, t, data)
	case *contracts.StopSettled:
		switch s := j.stops[data.Stop]; {
		case s == nil:
			j.fault(stoppedMeansStopped, e, "names %q, which was never requested", data.Stop)
		case s.settled:
			j.fault(stoppedMeansStopped, e, "settles %q a second time", data.Stop)
		default:
			j.settleStop(e, s, data)
		}
	default:
	}
}

func (j *Journal) requestStop(e *contracts.Event, t *thread, data *contracts.StopRequested) {
	if j.stops[data.Stop] != nil {
		j.fault(sameReceipt, e, "repeats %q", data.Stop)
		return
	}
	s := &stop{requested: momentOf(e)}
	j.stops[data.Stop] = s
	switch earlier := data.Named != t.latest; {
	case data.Named == "":
	case earlier && !data.Stale:
		j.fault(stoppedMeansStopped, e, "names run %s, and hits the later run %s", data.Named, t.latest)
	case !earlier && data.Stale:
		j.fault(stoppedMeansStopped, e, "passes over run %s, though no later one exists", data.Named)
	}
	if data.Stale {
		return
	}
	j.cover(e, s, t, data.Spared)
	covered := s.threads
	switch {
	case !slices.Contains(data.Spared, t.name):
		j.requireHold(e, t)
	case !isOwn(data.Stop): // A parent may stop its task, but not a person's run on it.
		j.fault(stoppedMeansStopped, e, "spares the thread that it was sent to")
	}
	j.atCommitEnd(func() {
		for _, env := range s.envs {
			if env.closing == "" && !env.lost && !env.released {
				j.fault(stoppedMeansStopped, e, "starts no teardown of environment %d", env.epoch)
			}
		}
		for _, t := range covered {
			if t.rest.run != "" {
				j.fault(stoppedMeansStopped, e, "leaves %q to go on after a usage limit", t.name)
			}
		}
		if !s.settled {
			j.requireNoRequests(e, s)
		}
	})
}

func (j *Journal) cover(e *contracts.Event, s *stop, t *thread, spared []string) {
	spare := slices.Contains(spared, t.name)
	if !spare {
		s.take(t)
	} else if !t.personal || t.run == nil && !t.paused() && !t.parked && t.rest.run == "" {
		j.fault(stoppedMeansStopped, e, "spares %q, which has no run of a person's", t.name)
	}
	for _, child := range t.children {
		if !spare || !child.forPerson {
			j.cover(e, s, child, spared)
		}
	}
}

func (s *stop) take(t *thread) {
	t.stops++
	clear(t.ahead)
	s.threads = append(s.threads, t)
	s.busy = s.busy || t.run != nil || t.env != nil || t.paused() || t.rest.run != ""
	if t.run != nil {
		t.run.stopped = true
	}
	if t.env != nil {
		t.env.stopped = true
		s.envs = append(s.envs, t.env)
	}
}

func (j *Journal) settleStop(e *contracts.Event, s *stop, data *contracts.StopSettled) {
	switch data.Outcome {
	case contracts.StopStopped:
		j.requireStopped(e, s)
		if data.Proof == "" || data.Proof == contracts.ProofNoProcess && len(s.envs) > 0 {
			j.fault(stoppedMeansStopped, e, "has no proof that the processes are dead")
		}
	case contracts.StopNotRunning:
		if s.busy {
			j.fault(stoppedMeansStopped, e, "says not_running, though there was something to stop")
		}
	case contracts.StopFailed:
		if !slices.ContainsFunc(s.envs, func(env *environment) bool { return env.lost }) {
			j.fault(stoppedMeansStopped, e, "fails without a quarantine")
		}
	}
	j.requireNoRequests(e, s)
	for _, t := range s.threads {
		t.stops--
	}
	*s = stop{settled: true}
}

func (j *Journal) requireStopped(e *contracts.Event, s *stop) {
	for _, env := range s.envs {
		if !env.released {
			j.fault(stoppedMeansStopped, e, "comes before the release of environment %d on node %s", env.epoch, env.node)
		}
	}
	for _, t := range s.threads {
		if t.run != nil {
			j.fault(stoppedMeansStopped, e, "comes before the end of run %s", t.run.id)
		}
	}
}

// requireNoRequests covers a subagent with its host, whatever is spared above it.
func (j *Journal) requireNoRequests(e *contracts.Event, s *stop) {
	cancelled := func(t *thread, native bool) {
		for _, q := range t.open {
			if q.native() == native {
				j.fault(noRequestStranded, e, "leaves request %s open", q.id)
			}
		}
	}
	for _, t := range s.threads {
		cancelled(t, false)
	}
	for _, env := range s.envs {
		for _, child := range env.natives {
			cancelled(child, true)
		}
	}
}

// judgeStopCommit keeps a Stop command from touching more than it may.
func (j *Journal) judgeStopCommit(c contracts.Commit) {
	var requested *contracts.StopRequested
	for i := range c.Events {
		e := &c.Events[i]
		switch data := e.Data.(type) {
		case *contracts.StopRequested:
			if isOwn(data.Stop) {
				continue
			}
			if requested = data; data.Stale {
				j.judgeStaleStop(data.Stop, c.Events[i+1:])
				return
			}
		case *contracts.MessageRemoved:
			if requested != nil && !isOwn(data.ID) {
				j.fault(deliveredOnce, e, "loses %q to a Stop", data.ID)
			}
		default:
		}
	}
}

// judgeStaleStop allows a Stop for an earlier run nothing but its outcome, and what had
// fallen due. That comes before the outcome, and in a journal of format 1 after it.
func (j *Journal) judgeStaleStop(stop string, rest []contracts.Event) {
	others := slices.DeleteFunc(slices.Clone(rest), func(e contracts.Event) bool {
		settled, ok := e.Data.(*contracts.StopSettled)
		return ok && settled.Stop == stop
	})
	if change := firstChange(others); change != nil {
		j.fault(stoppedMeansStopped, change, "is a change by %q, a Stop for an earlier run", stop)
	}
}
