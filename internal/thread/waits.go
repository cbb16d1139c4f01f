package thread

import (
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
)

// How long a thread waits after a usage limit.
const (
	// firstGuess applies if the agent gives no time, and doubles with each wait. All of
	// them together outlast the five hours that subscriptions commonly count in.
	firstGuess = 15 * time.Minute
	// afterStaleReset applies if the time that it gives has passed, and doubles too.
	afterStaleReset = time.Minute
	// longestRest covers a weekly allowance.
	longestRest = 8 * 24 * time.Hour
)

// resting reports whether t waits out a usage limit.
func (t *Thread) resting() bool { return !t.ResumesAt.IsZero() }

// planResume adds to the end of a run when its thread goes on, or why it does not.
func (d *draft) planResume(t *Thread, end *contracts.RunEnded, reset time.Time) {
	switch {
	case t.resting(): // The agent has begun this turn by itself, during the wait.
		reset = t.ResumesAt
	case reset.IsZero():
		reset = d.now.Add(firstGuess << t.Resumes)
	case !reset.After(d.now):
		reset = d.now.Add(afterStaleReset << t.Resumes)
	}
	const clock = "2006-01-02 15:04 MST"
	switch reset = reset.UTC(); {
	case t.Resumes >= contracts.MaxResumes && !t.resting():
		end.Error += fmt.Sprintf("\nThe thread has waited for it %d times, and waits no more: send a message when there is allowance again.", t.Resumes)
	case reset.Sub(d.now) > longestRest:
		end.Error += "\nIt lasts until " + reset.Format(clock) + ", which is too long to wait: send a message then, or choose another agent."
	default:
		end.ResumesAt = reset
		end.Error += "\nThe thread goes on by itself at " + reset.Format(clock) + "."
	}
}

func (d *draft) goOnWhereDue() {
	for _, t := range d.Threads {
		if t.resting() && !d.now.Before(t.ResumesAt) {
			d.goOn(t)
		}
	}
}

// goOn ends a wait for a usage limit. The agent has the interrupted message in its
// conversation, and may have done a part of it, so that is not sent again.
func (d *draft) goOn(t *Thread) {
	d.emit(t, "", &contracts.MessageQueued{Lane: contracts.LaneNext, Message: contracts.Message{
		ID: d.ownID("resume"), Origin: contracts.OriginSystem, Continues: t.Interrupted,
		Text: "A usage limit interrupted your last turn. Go on from where you were, and do not repeat what is done.",
	}})
}

// applyWaits is the part of apply that concerns waiting on a model, in a run or between two.
func (t *Thread) applyWaits(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.ModelWaiting:
		if e.Run != "" {
			t.Run.Waiting = data
		}
	case *contracts.AgentText, *contracts.AgentThought, *contracts.AgentPlan, *contracts.ToolStarted, *contracts.RequestRaised:
		if t.Run != nil {
			t.Run.Waiting = nil
		}
	case *contracts.RunEnded:
		switch {
		case t.resting(): // A turn that the agent began by itself leaves the wait as it is.
		case !data.ResumesAt.IsZero():
			t.ResumesAt, t.Interrupted, t.Resumes = data.ResumesAt, e.Run, t.Resumes+1
		case data.Outcome != contracts.RunPaused:
			t.Resumes = 0
		}
	case *contracts.RunDispatched:
		if q := t.queued(data.Message); q != nil && !q.Unprompted {
			t.ResumesAt = time.Time{}
		}
	case *contracts.MessageQueued:
		if data.Continues != "" {
			t.ResumesAt = time.Time{}
		}
	case *contracts.QueueHeld, *contracts.QueueResumed:
		t.ResumesAt = time.Time{}
	default:
	}
}
