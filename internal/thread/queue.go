package thread

import "github.com/belay-run/belay/contracts"

func (d *draft) edit(t *Thread, c *contracts.Edit) *contracts.Refusal {
	q := t.queued(c.Message)
	if q == nil || q.Unprompted {
		return notQueued(c.Message)
	}
	if growth := len(c.Text) - len(q.Text); growth > 0 {
		if no := t.hasRoom(0, growth); no != nil {
			return no
		}
	}
	edited := q.Message
	edited.Text = c.Text
	d.receipt.Message = q.ID
	d.emit(t, "", &contracts.MessageEdited{Message: edited})
	return nil
}

func (d *draft) reorder(t *Thread, c *contracts.Move) *contracts.Refusal {
	q, no := t.movable(c.Message)
	if no == nil && c.Before != "" {
		_, no = t.movable(c.Before)
	}
	if no != nil {
		return no
	}
	d.receipt.Message = q.ID
	if c.Before != q.ID {
		d.emit(t, "", &contracts.MessageMoved{Message: q.Message, Before: c.Before})
	}
	return nil
}

func (d *draft) remove(t *Thread, c *contracts.Remove) *contracts.Refusal {
	q, no := t.movable(c.Message)
	if no != nil {
		return no
	}
	d.receipt.Message = q.ID
	removed := q.Message
	d.emit(t, "", &contracts.MessageRemoved{Message: removed})
	d.discardResults(removed.Results, "its wake-up was removed")
	return nil
}

// movable returns a queued message that no run depends on.
func (t *Thread) movable(id string) (*Queued, *contracts.Refusal) {
	q := t.queued(id)
	switch {
	case q == nil || q.Unprompted:
		return nil, notQueued(id)
	case t.starts(id):
		return nil, contracts.Refuse(contracts.CodeBusy, "run %s is starting with message %s: stop the thread first", t.Run.ID, id)
	}
	return q, nil
}

func notQueued(id string) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound, "message %q is not in the queue: it was delivered or removed, or never sent", id)
}

// hasRoom refuses to let the queue outgrow its limits. Messages on their way to
// the agent count, because they may come back.
func (t *Thread) hasRoom(messages, bytes int) *contracts.Refusal {
	count := func(m *contracts.Message) {
		if m != nil {
			messages, bytes = messages+1, bytes+sizeOf(*m)
		}
	}
	for _, q := range t.Queue {
		count(&q.Message)
	}
	if t.Env != nil {
		for _, o := range t.Env.Pending {
			count(messageOf(o))
		}
	}
	if messages > contracts.MaxQueue || bytes > contracts.MaxQueueBytes {
		return contracts.Refuse(contracts.CodeQueueFull, "a queue holds %d messages and %d KiB: remove a message, or wait for one to run",
			contracts.MaxQueue, contracts.MaxQueueBytes>>10)
	}
	return nil
}

// sizeOf includes the event around m, because one commit may return a whole queue.
func sizeOf(m contracts.Message) int {
	const event = 128
	size := event + len(m.ID) + len(m.Text) + len(m.Traceparent)
	if c := m.Choice; c != nil {
		size += event + len(c.Agent) + len(c.Model) + len(c.Effort)
	}
	for _, a := range m.Attachments {
		const fieldNames = 32
		size += fieldNames + len(a.Object) + len(a.Name) + len(a.MediaType)
	}
	return size
}

// hold keeps everything that is queued from starting, lined up or not.
func (d *draft) hold(t *Thread) {
	if !t.Held || t.resting() || find(t.Queue, func(q *Queued) bool { return q.Lane != "" }) != nil {
		d.emit(t, "", &contracts.QueueHeld{})
	}
}

func (d *draft) resume(t *Thread) {
	if t.resting() {
		d.goOn(t)
	}
	if t.Held {
		d.emit(t, "", &contracts.QueueResumed{})
	}
}

// giveBack returns a message that the agent has not read to the head of the queue.
func (d *draft) giveBack(t *Thread, m contracts.Message) {
	if !t.Env.Stopped {
		d.emit(t, t.Run.ID, &contracts.MessageReturned{Message: m, Lane: contracts.LaneNext})
		return
	}
	d.emit(t, t.Run.ID, &contracts.MessageReturned{Message: m})
	d.discardResults(m.Results, parentStopped)
	if t.Child != "" {
		d.dropInstructions(t, false)
		d.holdQueued(t)
	}
}

// retract removes a message that no person sent. One commit may do so for a whole
// family, so the text is not repeated in full.
func (d *draft) retract(t *Thread, m contracts.Message) {
	m.Text = titleOf(m.Text)
	d.emit(t, "", &contracts.MessageRemoved{Message: m})
}
