package verify

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// rest is a thread's wait for a usage limit.
type rest struct {
	// run is the one that the limit ended. It is empty while the thread does not wait.
	run   string
	until time.Time
	// inARow counts the waits since a run last ended otherwise.
	inARow int
}

// enterTurn judges what Belay says of how a turn ended, and the turns that no one sent.
func (j *Journal) enterTurn(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.RunEnded:
		j.judgeEnd(e, t, data)
	case *contracts.MessageQueued:
		j.judgeOwnTurn(e, t, data.Message)
	case *contracts.RunDispatched:
		if m := j.messages[data.Message]; m != nil && !m.unprompted {
			t.rest.run = ""
		}
	case *contracts.QueueHeld, *contracts.QueueResumed:
		t.rest.run = ""
	case *contracts.ThreadConfigured:
		// An agent takes its settings when it starts, and only it can change them after that.
		if data.Reason == "" && t.env != nil {
			j.fault(deliveredOnce, e, "has settings that environment %d was not started with", t.env.epoch)
		}
	default:
	}
}

func (j *Journal) judgeEnd(e *contracts.Event, t *thread, end *contracts.RunEnded) {
	switch end.StopReason {
	case "max_tokens", "max_turn_requests", "refusal", "cancelled":
		if end.Outcome == contracts.RunCompleted && j.format > 1 {
			j.fault(runEndsOnce, e, "calls a turn completed that ended with %s", end.StopReason)
		}
	}
	switch {
	case end.Outcome == contracts.RunPaused, t.rest.run != "":
	case end.ResumesAt.IsZero():
		t.rest = rest{}
	case t.rest.inARow >= contracts.MaxResumes:
		j.fault(deliveredOnce, e, "goes on after %d usage limits in a row", t.rest.inARow+1)
	default:
		t.rest = rest{run: e.Run, until: end.ResumesAt, inARow: t.rest.inARow + 1}
	}
}

func (j *Journal) judgeOwnTurn(e *contracts.Event, t *thread, m contracts.Message) {
	switch {
	case m.Unprompted && (t.env == nil || t.env.closing != "" || t.env.lost):
		j.fault(stoppedMeansStopped, e, "has a turn of an agent that is not in use")
	case m.Continues == "":
	case m.Continues != t.rest.run:
		j.fault(deliveredOnce, e, "goes on with run %s, which the thread does not wait for", m.Continues)
	case e.Time.Before(t.rest.until) && !j.commanded:
		j.fault(deliveredOnce, e, "goes on before the usage limit has ended")
	default:
		t.rest.run = ""
	}
}

// goesOn reports whether a message carries on with the run before it. A hold that this
// run has passed does not keep it back.
func goesOn(m contracts.Message) bool { return m.Unprompted || m.Continues != "" }
