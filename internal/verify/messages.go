package verify

import (
	"maps"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// place is where a message is.
type place string

const (
	queued    place = "queued"
	delivered place = "delivered"
	removed   place = "removed"
)

type message struct {
	thread *thread
	place  place
	// personal is set if a person sent it.
	personal bool
	// goesOn is set if it carries on with the run before, and refused if the agent lacks what it chose.
	goesOn, unprompted, refused bool
	// run is the one that it was delivered to.
	run string
}

func (j *Journal) enterMessage(e *contracts.Event, t *thread) {
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		j.queue(e, t, data)
	case *contracts.MessageDelivered:
		j.deliver(e, t, data)
	case *contracts.MessageReturned:
		if m := j.move(e, t, data.ID, delivered, queued); m != nil && (t.run == nil || t.run.id != m.run) {
			j.fault(deliveredOnce, e, "takes %q back after the end of run %s", data.ID, m.run)
		}
		t.setLane(data.ID, data.Lane)
		j.moveResults(e, t, data.Results, false)
	case *contracts.MessageEdited:
		j.move(e, t, data.ID, queued, queued)
	case *contracts.MessageMoved:
		j.move(e, t, data.ID, queued, queued)
		if t.setLane(data.ID, data.Lane); data.Lane != "" {
			j.requireWayIn(e, t)
		}
	case *contracts.MessageRemoved:
		m := j.move(e, t, data.ID, queued, removed)
		if !j.commanded && !isOwn(data.ID) && (m == nil || !m.refused) {
			j.fault(deliveredOnce, e, "loses %q, which no command removed", data.ID)
		}
	case *contracts.QueueHeld:
		t.held = true
		// An agent that has begun a turn is at it, whatever the queue does.
		maps.DeleteFunc(t.ahead, func(id string, _ bool) bool { return j.messages[id] == nil || !j.messages[id].unprompted })
	case *contracts.QueueResumed:
		if t.held = false; !j.commanded {
			j.fault(stoppedMeansStopped, e, "releases the hold without a command")
		}
	default:
	}
}

func (j *Journal) queue(e *contracts.Event, t *thread, data *contracts.MessageQueued) {
	if earlier := j.messages[data.ID]; earlier != nil {
		j.fault(deliveredOnce, e, "repeats %q, which is %s", data.ID, earlier.place)
		return
	}
	m := &message{thread: t, place: queued, personal: data.Origin == contracts.OriginUser, goesOn: goesOn(data.Message), unprompted: data.Unprompted}
	j.messages[data.ID] = m
	t.queued++
	t.setLane(data.ID, data.Lane)
	if m.goesOn {
		return
	}
	if data.Lane != "" {
		j.requireWayIn(e, t)
	}
	if t.held && !m.personal {
		j.atCommitEnd(func() {
			// What fell due can share a commit with the command that releases the hold.
			if (!t.held || data.Lane != "") && (!j.commanded || !strings.HasPrefix(data.ID, "belay:")) {
				j.fault(stoppedMeansStopped, e, "takes %q past the hold, though no user sent it", data.ID)
			}
		})
	}
}

func (j *Journal) deliver(e *contracts.Event, t *thread, data *contracts.MessageDelivered) {
	r := j.prompt(e, t)
	switch {
	case r == nil:
	case data.Steer && t.held && !t.ahead[data.ID]:
		j.fault(stoppedMeansStopped, e, "steers with %q past the hold", data.ID)
	case !data.Steer && data.ID != r.message:
		j.fault(deliveredOnce, e, "gives %q to run %s, which is not for it", data.ID, r.id)
	}
	if m := j.move(e, t, data.ID, queued, delivered); m != nil {
		m.run = e.Run
	}
	j.moveResults(e, t, data.Results, true)
}

// move returns the message, or nil if it was not where the event needs it.
func (j *Journal) move(e *contracts.Event, t *thread, id string, from, to place) *message {
	m := j.find(e, t, id, from)
	if m == nil || from == to {
		return m
	}
	if m.place = to; to == queued {
		t.queued++
	} else {
		t.queued--
		delete(t.ahead, id)
	}
	return m
}

func (j *Journal) find(e *contracts.Event, t *thread, id string, at place) *message {
	switch m := j.messages[id]; {
	case m == nil || m.thread != t:
		j.fault(deliveredOnce, e, "names %q, which was never queued there", id)
	case m.place != at:
		j.fault(deliveredOnce, e, "names %q, which is already %s", id, m.place)
	default:
		return m
	}
	return nil
}

func (t *thread) setLane(id string, lane contracts.Lane) {
	if lane == "" {
		delete(t.ahead, id)
		return
	}
	if t.ahead == nil {
		t.ahead = map[string]bool{}
	}
	t.ahead[id] = true
}
