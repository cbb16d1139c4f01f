package verify

import (
	"slices"
	"time"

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
			if t.limit.run != "" {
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
	} else if !t.personal || t.run == nil && !t.paused() && !t.parked && t.limit.run == "" {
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
	s.busy = s.busy || t.run != nil || t.env != nil || t.paused() || t.limit.run != ""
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
			requested = data
			if data.Stale {
				j.judgeStaleStop(data.Stop, c.Events[i+1:])
				return
			}
		case *contracts.MessageRemoved:
			if requested != nil && !isOwn(data.ID) {
				j.fault(deliveredOnce, e, "loses %q to a Stop", data.ID)
			}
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

type environment struct {
	epoch             uint64
	node, incarnation string
	stopTimeout       time.Duration
	// ready is set once its agent could be given work.
	ready bool
	// closing is the latest reason for its teardown, which began at closed.
	closing contracts.CloseReason
	closed  moment
	// pausing stays set when a pause gives way to a stronger reason.
	pausing bool
	// stopped is set once a Stop covers it.
	stopped bool
	// lost is set if it was quarantined.
	lost     bool
	released bool
	natives  []*thread
}

// occupy returns the environment that a run starts in.
func (j *Journal) occupy(e *contracts.Event, t *thread, data *contracts.RunStarted) *environment {
	switch env := t.env; {
	case env == nil:
		if data.Epoch <= j.epochs {
			j.fault(stoppedMeansStopped, e, "uses the stale epoch %d", data.Epoch)
		}
	case env.epoch != data.Epoch || env.node != data.Node || env.incarnation != data.Incarnation:
		j.fault(stoppedMeansStopped, e, "comes before the release of environment %d", env.epoch)
	case env.closing != "":
		j.fault(stoppedMeansStopped, e, "enters environment %d during its teardown", env.epoch)
		return env
	default:
		return env
	}
	j.epochs = max(j.epochs, data.Epoch)
	t.env = &environment{
		epoch: data.Epoch, node: data.Node, incarnation: data.Incarnation,
		stopTimeout: time.Duration(data.StopTimeoutMS) * time.Millisecond,
	}
	return t.env
}

func (j *Journal) enterEnvironment(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.EnvironmentReady:
		if env := j.environment(e, t, data.Epoch); env != nil {
			env.ready = true
		}
	case *contracts.EnvironmentClosing:
		t.parked = t.parked || data.Reason == contracts.ClosePause
		if env := j.environment(e, t, data.Epoch); env != nil {
			j.close(e, env, data.Reason)
		}
	case *contracts.EnvironmentReleased:
		if env := j.environment(e, t, data.Epoch); env != nil {
			j.release(e, t, env)
		}
	case *contracts.ThreadQuarantined:
		if env := j.environment(e, t, data.Epoch); env != nil {
			env.lost = true
			j.requireVacant(e, t, env)
		}
	case *contracts.ThreadRecovered:
		j.recover(e, t, data)
	}
}

// environment returns the thread's environment, or nil if it has another epoch.
func (j *Journal) environment(e *contracts.Event, t *thread, epoch uint64) *environment {
	if t.env == nil || t.env.epoch != epoch {
		j.fault(stoppedMeansStopped, e, "names the stale epoch %d", epoch)
		return nil
	}
	return t.env
}

func (j *Journal) close(e *contracts.Event, env *environment, reason contracts.CloseReason) {
	if reason == contracts.CloseStop && !env.stopped {
		j.fault(stoppedMeansStopped, e, "stops environment %d, which no Stop covers", env.epoch)
	}
	if env.closing == "" {
		env.closed = momentOf(e)
	}
	env.closing, env.pausing = reason, env.pausing || reason == contracts.ClosePause
}

func (j *Journal) recover(e *contracts.Event, t *thread, data *contracts.ThreadRecovered) {
	if data.Proof == contracts.ProofOperator && !j.commanded {
		j.fault(stoppedMeansStopped, e, "has an operator's word without a command")
	}
	// A thread without an environment is only leaving its node.
	if t.env == nil && data.LeftNode != "" {
		return
	}
	if env := j.environment(e, t, data.Epoch); env != nil {
		j.release(e, t, env)
	}
}

func (j *Journal) release(e *contracts.Event, t *thread, env *environment) {
	t.env, env.released = nil, true
	j.requireVacant(e, t, env)
}

// requireVacant lets no run and no subagent outlive its process.
func (j *Journal) requireVacant(e *contracts.Event, t *thread, env *environment) {
	j.atCommitEnd(func() {
		if t.run != nil && t.run.env == env {
			j.fault(runEndsOnce, e, "leaves run %s open", t.run.id)
		}
		for _, child := range env.natives {
			if child.atWork && child.host == env {
				j.fault(runEndsOnce, e, "leaves child %s at work", child.name)
			}
		}
	})
}

// requireWayIn is the gate for whatever starts or steers a run.
func (j *Journal) requireWayIn(e *contracts.Event, t *thread) {
	switch {
	case j.archived:
		j.fault(stoppedMeansStopped, e, "comes while the thread is archived")
	case t.stops > 0:
		j.fault(stoppedMeansStopped, e, "passes a Stop that has not settled")
	case t.quarantined():
		j.fault(stoppedMeansStopped, e, "passes the quarantine of environment %d", t.env.epoch)
	}
}

// admitStray lets the commit that tells of a loss quarantine an environment whose start was lost.
func (j *Journal) admitStray(e *contracts.Event, t *thread) {
	data, quarantines := e.Data.(*contracts.ThreadQuarantined)
	if !quarantines || t.env != nil || !j.tellsOfLoss {
		return
	}
	if data.Epoch <= j.epochs {
		j.fault(stoppedMeansStopped, e, "uses the stale epoch %d", data.Epoch)
	}
	j.atCommitEnd(func() { j.epochs = max(j.epochs, data.Epoch) })
	t.env = &environment{epoch: data.Epoch, node: data.Node, ready: true}
	if home := t.files.node(); home == "" || home == data.Node {
		t.node = data.Node
	}
}
