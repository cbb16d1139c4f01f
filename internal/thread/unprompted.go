package thread

import (
	"fmt"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// An agent can begin a turn by itself, as when a background command ends. Its node
// keeps what it says, and dispatch queues a message to stand for the turn. That runs
// like any other, so the turn can be approved, stopped and saved like any other.

func (t *Thread) unprompted() *Queued {
	return find(t.Queue, func(q *Queued) bool { return q.Unprompted })
}

// expectsWaking reports whether t's agent has a command whose end will start a turn.
func (t *Thread) expectsWaking() bool {
	return t.Env != nil && !t.closing() && !t.quarantined() && len(t.Env.Background) > 0
}

func (d *draft) began(t *Thread) {
	if t.closing() || t.unprompted() != nil {
		return
	}
	// No hold keeps back an agent that wakes itself, so only a Stop can end a row of these.
	if d.Spent.Wakeups >= d.Limits.Wakeups && d.stopOn(t) == nil {
		d.cover(t, true, d.ownID("limit"), fmt.Sprintf("agents have woken %d times since the last message from outside (limits.wakeups)", d.Spent.Wakeups))
		return
	}
	d.emit(t, "", &contracts.MessageQueued{Lane: contracts.LaneNext, Message: contracts.Message{
		ID: d.ownID("turn"), Text: "The agent began this turn by itself.", Origin: contracts.OriginAgent, Unprompted: true,
	}})
}

// dropUnprompted removes the message for a turn that is gone with its process, or that
// another run has taken. If a node has claimed its run, the teardown ends that first.
func (d *draft) dropUnprompted(t *Thread) {
	q := t.unprompted()
	if q == nil || t.starts(q.ID) && t.claimed() {
		return
	}
	message := q.Message
	if t.starts(q.ID) {
		end := contracts.RunEnded{Outcome: contracts.RunFailed, Error: "the agent began a turn by itself, and its process ended before that could run"}
		d.endRun(t, end, contracts.ToolUnknown)
	}
	d.retract(t, message)
}

// orphaned is the end of a task's work if its process goes while a command is to wake it.
func (e *Env) orphaned() contracts.RunEnded {
	commands := contracts.Abridge(strings.Join(e.Background, "; "), contracts.MaxReason/2)
	return contracts.RunEnded{Outcome: contracts.RunFailed, Error: "its process ended before what it ran in the background, so no one saw how that went: " + commands}
}
