package verify

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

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
	default:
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
