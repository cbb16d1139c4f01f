package thread

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func (d *draft) send(t *Thread, in Command, c *contracts.Send) *contracts.Refusal {
	message := contracts.Message{
		ID: in.ID, Text: c.Text, Attachments: c.Attachments, Origin: c.Origin, Traceparent: in.Traceparent,
	}
	choice, no := d.choiceFor(t, *c)
	// The choice of the message that creates a thread is in thread.created.
	if d.Seq > 1 || len(d.change.Events) == 0 {
		message.Choice = choice
	}
	no = cmp.Or(no, t.keepsPlace(c.Setup), t.keepsTools(c.Tools), t.hasRoom(1, sizeOf(message)), t.isOffered(message))
	if no != nil {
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
			return contracts.Refuse(contracts.CodeInvalid,
				"the thread's %s is %s and cannot change to %s: leave it out, or start a new thread",
				field.name, cmp.Or(field.has, "the default"), field.asked)
		}
	}
	return nil
}

func (t *Thread) keepsTools(asked []contracts.Tool) *contracts.Refusal {
	if len(asked) > 0 && !slices.Equal(asked, t.Tools) {
		return contracts.Refuse(contracts.CodeInvalid,
			"the thread's tools cannot change: leave them out, or start a new thread")
	}
	return nil
}

// next returns the first message that neither the hold nor a usage limit keeps back.
func (t *Thread) next() *Queued {
	if q := t.unprompted(); q != nil { // The agent is at it already.
		return q
	}
	if t.resting() {
		return t.linedUp()
	}
	return find(t.Queue, func(q *Queued) bool { return q.Lane != "" || !t.Held })
}

// linedUp returns the first message that is to interrupt whatever the thread does.
func (t *Thread) linedUp() *Queued {
	return find(t.Queue, func(q *Queued) bool { return q.Lane == contracts.LaneSteer || q.Lane == contracts.LaneRestart })
}

func (d *draft) dispatchRun(t *Thread) {
	run, next := numbered(runPrefix, d.Runs+1), t.next()
	if urgent := t.linedUp(); urgent != nil && d.paused(t) {
		d.giveUpPause(t, "a new message took its place")
		next = urgent
	}
	switch {
	case d.awaitsHost(t):
	case t.continuable() && t.planApproved() && t.Env != nil:
		d.close(t, contracts.CloseRestart, "")
	case t.continuable():
		if t.planApproved() {
			d.configure(t, t.settings().With(&contracts.Choice{Plan: new(false)}), "the plan was approved")
		}
		d.emit(t, run, &contracts.RunDispatched{})
	// A turn that the agent has begun cannot wait for the answers that it is still owed.
	case next == nil || d.paused(t) && !next.Unprompted:
	// A Stop spares a person's run, and with it the environment. So that must hold
	// nothing which the child started for its parent.
	case t.Child != "" && next.Origin == contracts.OriginUser && t.Env != nil && !t.Personal:
		d.close(t, contracts.CloseRestart, "")
	// An agent takes its settings when it starts. Its subagents would die with it.
	case t.Env != nil && t.changedBy(next.Message):
		if len(d.natives(t)) == 0 {
			d.close(t, contracts.CloseRestart, "")
		}
	default:
		message := next.ID
		d.configure(t, t.settings().With(next.Choice), "")
		d.emit(t, run, &contracts.RunDispatched{Message: message})
		d.credit(message, run)
	}
}

// steer brings the messages that are lined up into the run, or ends it for them.
func (d *draft) steer(t *Thread) {
	for {
		switch next := t.linedUp(); {
		case next == nil:
			return
		case next.Lane == contracts.LaneSteer && t.steerable() && !t.changedBy(next.Message):
			if !t.Env.takes(next.Message) {
				return
			}
			d.configure(t, t.settings().With(next.Choice), "")
			d.deliver(t, next.Message, true)
		default:
			d.close(t, contracts.CloseRestart, "")
			return
		}
	}
}

// steerable reports whether t's agent takes a message in the middle of this run.
func (t *Thread) steerable() bool { return t.Env.CanSteer && !t.Run.Unprompted }

// takes reports whether m may join the messages that the node has yet to pass on.
// One commit may return them all, and a wake-up can come on top of a full queue.
func (e *Env) takes(m contracts.Message) bool {
	unread := 0
	for _, o := range e.Pending {
		if earlier := messageOf(o); earlier != nil {
			unread += sizeOf(*earlier)
		}
	}
	return unread == 0 || unread+sizeOf(m) <= contracts.MaxQueueBytes
}

func (d *draft) deliver(t *Thread, m contracts.Message, steer bool) {
	d.emit(t, t.Run.ID, &contracts.MessageDelivered{Message: m, Steer: steer})
	d.credit(m.ID, t.Run.ID)
}

// credit names the run in the receipt, if the command was about the message.
func (d *draft) credit(message, run string) {
	if d.receipt != nil && d.receipt.Message == message {
		d.receipt.Run = run
	}
}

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
		return nil, contracts.Refuse(contracts.CodeBusy,
			"run %s is starting with message %s: stop the thread first", t.Run.ID, id)
	}
	return q, nil
}

func notQueued(id string) *contracts.Refusal {
	return contracts.Refuse(contracts.CodeNotFound,
		"message %q is not in the queue: it was delivered or removed, or never sent", id)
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
		return contracts.Refuse(contracts.CodeQueueFull,
			"a queue holds %d messages and %d KiB: remove a message, or wait for one to run",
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

// Schedule is a schedule of the root thread.
type Schedule struct {
	contracts.Scheduled
	// Message is the last that it queued.
	Message string
}

func (d *draft) schedule(t *Thread, id string, c *contracts.Schedule) *contracts.Refusal {
	if no := t.keepsPlace(c.Setup); no != nil {
		return no
	}
	if t.changedBy(contracts.Message{Choice: &contracts.Choice{Agent: c.Agent, Model: c.Model, Effort: c.Effort}}) {
		return contracts.Refuse(contracts.CodeInvalid,
			"a schedule cannot change the thread's agent, model or effort: leave them out, and send a message to change them")
	}
	if c.Approvals != "" && c.Approvals != d.approvals() {
		return contracts.Refuse(contracts.CodeInvalid,
			"a schedule cannot change the thread's approvals, which are %s: leave them out, and send a message to change them",
			d.approvals())
	}
	if len(d.Schedules) >= contracts.MaxSchedules {
		return contracts.Refuse(contracts.CodeTooLarge,
			"the thread has %d schedules, which is the most: remove one", len(d.Schedules))
	}
	next, err := c.Next(d.world.Now)
	if err != nil {
		return contracts.Refuse(contracts.CodeInvalid, "%v", err)
	}
	d.emit(t, "", &contracts.ScheduleAdded{
		Scheduled: contracts.Scheduled{ID: id, Text: c.Text, Timing: c.Timing, NextAt: next},
	})
	return nil
}

func (d *draft) unschedule(c *contracts.Unschedule) *contracts.Refusal {
	if d.scheduled(c.Schedule) == nil {
		return contracts.Refuse(contracts.CodeNotFound,
			"the thread has no schedule %q: list its schedules to find the id", c.Schedule)
	}
	d.emit(d.Threads[0], "", &contracts.ScheduleRemoved{Schedule: c.Schedule})
	return nil
}

func (f *Family) scheduled(id string) *Schedule {
	return find(f.Schedules, func(s *Schedule) bool { return s.ID == id })
}

// fireSchedules fires each that is due, once, however many firings it has missed.
// The journal takes one such decision, whichever replicas try.
func (d *draft) fireSchedules() {
	for _, s := range slices.Clone(d.Schedules) {
		if d.world.Now.Before(s.NextAt) {
			continue
		}
		root, fired := d.Threads[0], &contracts.ScheduleFired{Schedule: s.ID}
		message := contracts.Message{ID: d.ownID("schedule"), Text: s.Text, Origin: contracts.OriginSchedule}
		if s.Cron != "" {
			fired.Next, _ = s.Next(d.world.Now) // A line that no longer comes has had its last firing.
		}
		switch {
		case root.queued(s.Message) != nil:
			fired.Skipped = "its last message is still queued"
		// One that fires only once would be lost, and there are few of those.
		case s.Cron != "" && root.hasRoom(1, sizeOf(message)) != nil:
			fired.Skipped = "the queue is full"
		case s.Cron != "" && d.world.Store.Fill >= NearlyFull:
			fired.Skipped = "the store is nearly full"
		default:
			fired.Message = message.ID
		}
		d.emit(root, "", fired)
		if fired.Message != "" {
			d.emit(root, "", &contracts.MessageQueued{Message: message})
		}
	}
}

func (f *Family) reschedule(id, message string, next time.Time) {
	s := f.scheduled(id)
	s.Message, s.NextAt = cmp.Or(message, s.Message), next
	f.Schedules = slices.DeleteFunc(f.Schedules, func(s Schedule) bool { return s.NextAt.IsZero() })
}

// ScheduleList returns the schedules as clients see them.
func (f *Family) ScheduleList() contracts.ScheduleList {
	list := contracts.ScheduleList{Schedules: make([]contracts.Scheduled, len(f.Schedules))}
	for i, s := range f.Schedules {
		list.Schedules[i] = s.Scheduled
	}
	return list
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

func (f *Family) onQueued(t *Thread, e contracts.Event, data *contracts.MessageQueued) {
	if f.beginsNewWork(data.Message) {
		f.Spent = Spent{}
	}
	if data.Continues != "" {
		t.ResumesAt = time.Time{}
	}
	t.enqueue(Queued{Message: data.Message, Lane: data.Lane, QueuedAt: e.Time}, "")
}

func (f *Family) onDelivered(t *Thread, e contracts.Event, data *contracts.MessageDelivered) {
	if len(data.Results) > 0 || data.Unprompted {
		f.Spent.Wakeups++
	}
	for _, id := range data.Results {
		c := f.thread(id)
		c.Due, c.Carrier = false, data.ID
	}
	t.dequeue(data.ID)
	t.Run.Phase = Prompted
	order := wire.Order{Seq: e.Seq, Prompt: &data.Message}
	if data.Steer {
		order = wire.Order{Seq: e.Seq, Steer: &data.Message}
		t.Run.Steered = true
	}
	t.Env.Pending = append(t.Env.Pending, order)
}

func (f *Family) onReturned(t *Thread, data *contracts.MessageReturned) {
	for _, id := range data.Results {
		if c := f.thread(id); c.Carrier == data.ID {
			c.Due, c.Carrier = true, ""
		}
	}
	t.enqueue(Queued{Message: data.Message, Lane: data.Lane, Returned: true}, "")
	if data.ID == t.Run.Message {
		t.Run.Phase = Claimed
	}
	t.Env.Pending = slices.DeleteFunc(t.Env.Pending, func(o wire.Order) bool {
		m := messageOf(o)
		return m != nil && m.ID == data.ID
	})
}

func (t *Thread) onHeld() {
	t.Held, t.ResumesAt = true, time.Time{}
	t.Unstarted = ""
	for i := range t.Queue {
		t.Queue[i].Lane = ""
	}
}
