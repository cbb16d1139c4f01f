package thread

import (
	"cmp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// taskCall does what an agent asks about its tasks. Each call is answered once:
// now, or when the tasks that it waits for have ended.
func (d *draft) taskCall(t *Thread, call wire.TaskCall) {
	tasks, no := d.doTask(t, call)
	switch {
	case no != nil:
		d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: call.Wait, Error: contracts.Abridge(no.Detail, contracts.MaxReason)})
	case call.Verb.Waits() && slices.ContainsFunc(tasks, d.unsettled):
		d.emit(t, t.Run.ID, &contracts.TaskAwaited{Wait: call.Wait, Children: idsOf(tasks)})
	default:
		d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: call.Wait, Tasks: d.describeTasks(t, tasks)})
	}
}

func (d *draft) doTask(t *Thread, call wire.TaskCall) ([]*Thread, *contracts.Refusal) {
	if t.closing() {
		return nil, contracts.Refuse(contracts.CodeRunStopping, "this turn is being ended")
	}
	if d.cramped && (call.Verb == wire.StartTask || call.Verb == wire.MessageTask) {
		return nil, contracts.Refuse(contracts.CodeBusy, "Belay's store is nearly full, so tasks take no new work: do it yourself, or try later")
	}
	if t.Plan && (call.Verb == wire.StartTask || call.Verb == wire.MessageTask) {
		return nil, contracts.Refuse(contracts.CodeUnsupported, "you are in plan mode, and a task could change things: have your plan approved first")
	}
	if call.Verb == wire.StartTask {
		c, no := d.startTask(t, call)
		return []*Thread{c}, no
	}
	tasks := slices.DeleteFunc(d.children(t), func(c *Thread) bool { return !c.delegated() })
	if call.Task == "" && (call.Verb == wire.CheckTask || call.Verb == wire.WaitTask) {
		return slices.DeleteFunc(tasks, func(c *Thread) bool { return !c.Live && !c.Due }), nil
	}
	c := d.thread(call.Task)
	if !slices.Contains(tasks, c) {
		return nil, contracts.Refuse(contracts.CodeNotFound, "there is no task %q: your tasks are %v", call.Task, idsOf(tasks))
	}
	switch {
	case call.Verb == wire.MessageTask:
		return []*Thread{c}, d.messageTask(t, c, call.Text)
	// A task that has ended may have left processes, or tasks of its own.
	case call.Verb == wire.StopTask && d.stopOn(c) == nil && slices.ContainsFunc(d.subtree(c), func(t *Thread) bool { return t.Live || t.Env != nil }):
		d.cover(c, false, d.ownID("stop"), "its parent stopped it")
	}
	return []*Thread{c}, nil
}

func (d *draft) startTask(t *Thread, call wire.TaskCall) (*Thread, *contracts.Refusal) {
	if t.Depth >= d.Limits.Depth {
		return nil, contracts.Refuse(contracts.CodeTooLarge, "tasks may nest %d deep, and this one would be deeper: do the work yourself", d.Limits.Depth)
	}
	if no := d.roomForTask(); no != nil {
		return nil, no
	}
	if call.Checkout && t.inDir() {
		return nil, contracts.Refuse(contracts.CodeUnsupported, "your workspace is a folder that cannot be copied: start the task without a checkout")
	}
	if unsaved := d.files(t).Unsaved; call.Checkout && unsaved != "" {
		return nil, contracts.Refuse(contracts.CodeBusy, "your files cannot be copied, as %s", unsaved)
	}
	setup := t.Setup
	setup.Agent, setup.Model, setup.Effort, setup.Title = call.Agent, call.Model, "", titleOf(cmp.Or(call.Title, call.Text))
	c, no := d.createChild(&contracts.ChildCreated{Kind: contracts.ChildDelegated, Parent: t.Child, Setup: setup, Checkout: call.Checkout, Cohort: t.Run.ID})
	if no != nil {
		return nil, no
	}
	d.emit(c, "", &contracts.MessageQueued{Message: d.fromAgent(call.Text)})
	return c, nil
}

func (f *Family) roomForTask() *contracts.Refusal {
	live := 0
	for _, c := range f.Threads {
		if c.delegated() && c.Live {
			live++
		}
	}
	if live >= f.Limits.Tasks {
		return contracts.Refuse(contracts.CodeBusy, "%d tasks are at work, which is the most: wait for one to end", live)
	}
	return nil
}

func (d *draft) messageTask(t, c *Thread, text string) *contracts.Refusal {
	message := d.fromAgent(text)
	switch no := c.hasRoom(1, sizeOf(message)); {
	case c.Held || c.quarantined() || c.Live && c.Stopped || d.stopOn(c) != nil:
		return contracts.Refuse(contracts.CodeUnsupported,
			"task %s was stopped or has failed, and only a person can resume it: start a new task", c.Child)
	case no != nil:
		return no
	case d.instructions() >= contracts.MaxChildren:
		return contracts.Refuse(contracts.CodeQueueFull, "too many messages wait for tasks: wait for a task to end")
	case c.Due:
		return contracts.Refuse(contracts.CodeBusy, "task %s has a result that you have not seen: check it first", c.Child)
	case !c.Live:
		if no := d.roomForTask(); no != nil {
			return no
		}
		d.emit(c, "", &contracts.ChildResumed{Cohort: t.Run.ID})
	}
	d.emit(c, "", &contracts.MessageQueued{Message: message})
	return nil
}

func (d *draft) fromAgent(text string) contracts.Message {
	return contracts.Message{ID: d.ownID("task"), Text: text, Origin: contracts.OriginAgent}
}

// instructs reports whether the message is from a task's parent.
func (q *Queued) instructs() bool { return strings.HasPrefix(q.ID, contracts.OwnPrefix+"task-") }

// instructions counts the messages that a Stop of the family would have to remove.
func (f *Family) instructions() (count int) {
	for _, t := range f.Threads {
		for _, q := range t.Queue {
			if q.instructs() {
				count++
			}
		}
	}
	return count
}

// ownID names a message or a Stop that no command brought.
func (d *draft) ownID(kind string) string { return numbered(contracts.OwnPrefix+kind+"-", d.Seq+1) }

func idsOf(threads []*Thread) (ids []string) {
	for _, t := range threads {
		ids = append(ids, t.Child)
	}
	return ids
}
