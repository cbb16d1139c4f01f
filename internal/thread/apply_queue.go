package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// applyQueue is the part of apply that concerns messages and the hold.
func (t *Thread) applyQueue(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.MessageQueued:
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane, QueuedAt: e.Time}, "")
	case *contracts.MessageReturned:
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane, Returned: true}, "")
		if data.ID == t.Run.Message {
			t.Run.Phase = Claimed
		}
		t.Env.Pending = slices.DeleteFunc(t.Env.Pending, func(o wire.Order) bool {
			m := messageOf(o)
			return m != nil && m.ID == data.ID
		})
	case *contracts.MessageMoved:
		t.dequeue(data.ID)
		t.enqueue(Queued{Message: data.Message, Lane: data.Lane}, data.Before)
	case *contracts.MessageEdited:
		t.queued(data.ID).Message = data.Message
	case *contracts.MessageRemoved:
		t.dequeue(data.ID)
	case *contracts.MessageDelivered:
		t.dequeue(data.ID)
		t.Run.Phase = Prompted
		order := wire.Order{Seq: e.Seq, Prompt: &data.Message}
		if data.Steer {
			order = wire.Order{Seq: e.Seq, Steer: &data.Message}
			t.Run.Steered = true
		}
		t.Env.Pending = append(t.Env.Pending, order)
	case *contracts.QueueHeld:
		t.Held = true
		for i := range t.Queue {
			t.Queue[i].Lane = ""
		}
	case *contracts.QueueResumed:
		t.Held, t.Restored = false, false
	}
}

func (t *Thread) dequeue(id string) {
	t.Queue = slices.DeleteFunc(t.Queue, func(q Queued) bool { return q.ID == id })
}

// enqueue places q before the message named, or else by rank, behind its equals.
func (t *Thread) enqueue(q Queued, before string) {
	rank := func(q Queued) int {
		switch {
		case t.starts(q.ID):
			return 0
		case q.Lane == contracts.LaneSteer, q.Lane == contracts.LaneRestart:
			return 1
		case q.Continues != "":
			return 2
		case q.Returned:
			return 3
		}
		return 4
	}
	at := slices.IndexFunc(t.Queue, func(other Queued) bool {
		return other.ID == before || before == "" && rank(other) > rank(q)
	})
	if at < 0 {
		at = len(t.Queue)
	}
	t.Queue = slices.Insert(t.Queue, at, q)
}
