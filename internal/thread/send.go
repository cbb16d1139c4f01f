package thread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// create makes the root thread, if there is none and first is a command that may.
func (d *draft) create(first contracts.Command) *contracts.Refusal {
	if d.Exists() {
		return nil
	}
	var created contracts.ThreadCreated
	var text string
	switch first := first.(type) {
	case *contracts.Send:
		created.Setup, created.Tools, text = first.Setup, first.Tools, first.Text
		created.Plan = first.Plan != nil && *first.Plan
	case *contracts.Schedule:
		created.Setup, text = first.Setup, first.Text
	default:
		return Missing(d.Ref)
	}
	if created.Agent == "" {
		return contracts.Refuse(contracts.CodeInvalid,
			`thread %s is new, so its first message must name an "agent", such as codex or shell`, d.Ref.Thread)
	}
	chosen := contracts.Settings{}.With(&contracts.Choice{Model: created.Model, Effort: created.Effort})
	created.Model, created.Effort, created.Untitled = chosen.Model, chosen.Effort, created.Title == ""
	created.Pool, created.Title = cmp.Or(created.Pool, contracts.DefaultPool), cmp.Or(created.Title, titleOf(text))
	d.emit(&Thread{}, "", &created)
	return nil
}

func titleOf(text string) string {
	const length = 80
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return contracts.Abridge(strings.Join(strings.Fields(line), " "), length)
}

func (d *draft) send(t *Thread, in Command, c *contracts.Send) *contracts.Refusal {
	message := contracts.Message{ID: in.ID, Text: c.Text, Attachments: c.Attachments, Origin: c.Origin, Traceparent: in.Traceparent}
	// The choice of the message that creates a thread is in thread.created.
	if d.Seq > 1 || len(d.change.Events) == 0 {
		message.Choice = c.Choice()
	}
	if no := cmp.Or(t.keepsPlace(c.Setup), t.keepsTools(c.Tools), t.hasRoom(1, sizeOf(message)), t.isOffered(message)); no != nil {
		return no
	}
	mode := c.Mode
	switch {
	case mode != contracts.ModeAuto:
	// A person may well have got round a usage limit, as by choosing another agent. Their
	// message takes the place of the one that would have gone on.
	case c.Origin == contracts.OriginUser && t.resting() && t.Run == nil && !t.quarantined():
		mode = contracts.ModeSteer
	case t.changedBy(message):
		mode = contracts.ModeQueue
	}
	lane, no := d.admit(t, mode, c.Origin)
	if no != nil {
		return no
	}
	d.receipt.Message = in.ID
	d.emit(t, "", &contracts.MessageQueued{Message: message, Lane: lane})
	if t.Held && c.Origin == contracts.OriginUser && (c.Mode == contracts.ModeAuto || c.Mode == contracts.ModeQueue) {
		d.emit(t, "", &contracts.QueueResumed{})
	}
	return nil
}

func (d *draft) promote(t *Thread, c *contracts.Promote) *contracts.Refusal {
	q := t.queued(c.Message)
	if q == nil || q.Unprompted {
		return notQueued(c.Message)
	}
	lane, no := d.admit(t, contracts.ModeSteer, c.Origin)
	switch {
	case no != nil:
		return no
	case lane == "":
		return contracts.Refuse(contracts.CodeBusy, "the queue is held, and only a user can promote through a hold")
	}
	d.receipt.Message = q.ID
	if t.starts(q.ID) {
		d.credit(q.ID, t.Run.ID)
		return nil
	}
	d.emit(t, "", &contracts.MessageMoved{Message: q.Message, Lane: lane})
	return nil
}

// admit is the one gate for a message that would go ahead of the queue. It
// returns the message's lane, or none if it waits for its turn.
func (d *draft) admit(t *Thread, mode contracts.Mode, origin contracts.Origin) (contracts.Lane, *contracts.Refusal) {
	user := origin == contracts.OriginUser
	switch {
	case mode == contracts.ModeQueue:
		return "", nil
	case mode == contracts.ModeAuto:
		// On a child, a person's message is a run of its own, not a part of the task.
		if user && (t.Child == "" || t.Personal) && len(t.Queue) == 0 && t.prompted() && !t.closing() && t.steerable() {
			return contracts.LaneSteer, nil
		}
		return "", nil
	case t.quarantined():
		return "", contracts.Refuse(contracts.CodeQuarantined,
			"the thread is quarantined (%s): queue the message instead, or recover the thread", t.Env.Lost)
	case d.stopOn(t) != nil:
		return "", contracts.Refuse(contracts.CodeRunStopping,
			"the thread is stopping: queue the message instead, or wait for the Stop to settle")
	case t.Held && !user:
		return "", nil
	case mode == contracts.ModeRestart:
		return contracts.LaneRestart, nil
	}
	return contracts.LaneSteer, nil
}

// keepsPlace refuses a message that asks for another pool or workspace than the thread has.
func (t *Thread) keepsPlace(asked contracts.Setup) *contracts.Refusal {
	for _, field := range []struct{ name, has, asked string }{
		{"pool", t.Setup.Pool, asked.Pool},
		{"workspace", t.Setup.Workspace.Dir, asked.Workspace.Dir},
		{"repository", t.Setup.Workspace.Repo, asked.Workspace.Repo},
		{"ref", t.Setup.Workspace.Ref, asked.Workspace.Ref},
	} {
		if field.asked != "" && field.asked != field.has {
			return contracts.Refuse(contracts.CodeInvalid, "the thread's %s is %s and cannot change to %s: leave it out, or start a new thread",
				field.name, cmp.Or(field.has, "the default"), field.asked)
		}
	}
	return nil
}

func (t *Thread) keepsTools(asked []contracts.Tool) *contracts.Refusal {
	if len(asked) > 0 && !slices.Equal(asked, t.Tools) {
		return contracts.Refuse(contracts.CodeInvalid, "the thread's tools cannot change: leave them out, or start a new thread")
	}
	return nil
}
