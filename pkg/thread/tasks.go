package thread

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// taskCall does what an agent asks about its tasks. Each call is answered once:
// now, or when the tasks that it waits for have ended.
func (d *draft) taskCall(t *Thread, call wire.TaskCall) {
	tasks, err := d.doTask(t, call)
	switch {
	case err != nil:
		d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: call.Wait, Error: contracts.Abridge(err.Error(), contracts.MaxReason)})
	case call.Verb.Waits() && slices.ContainsFunc(tasks, func(c *Thread) bool { return c.Live }):
		d.emit(t, t.Run.ID, &contracts.TaskAwaited{Wait: call.Wait, Children: idsOf(tasks)})
	default:
		d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: call.Wait, Tasks: d.describeTasks(t, tasks)})
	}
}

func (d *draft) doTask(t *Thread, call wire.TaskCall) ([]*Thread, error) {
	if t.closing() {
		return nil, errors.New("this turn is being ended")
	}
	if call.Verb == wire.StartTask {
		c, err := d.startTask(t, call)
		return []*Thread{c}, err
	}
	tasks := slices.DeleteFunc(d.children(t), func(c *Thread) bool { return !c.delegated() })
	if call.Task == "" && (call.Verb == wire.CheckTask || call.Verb == wire.WaitTask) {
		return slices.DeleteFunc(tasks, func(c *Thread) bool { return !c.Live && !c.Due }), nil
	}
	c := d.thread(call.Task)
	if !slices.Contains(tasks, c) {
		return nil, fmt.Errorf("there is no task %q: your tasks are %v", call.Task, idsOf(tasks))
	}
	switch {
	case call.Verb == wire.MessageTask:
		return []*Thread{c}, d.messageTask(t, c, call.Text)
	case call.Verb == wire.StopTask && c.Live && d.stopOn(c) == nil:
		d.cover(c, false, d.ownID("stop"), "its parent stopped it")
	}
	return []*Thread{c}, nil
}

func (d *draft) startTask(t *Thread, call wire.TaskCall) (*Thread, error) {
	if t.Depth >= d.Limits.Depth {
		return nil, fmt.Errorf("tasks may nest %d deep, and this one would be deeper: do the work yourself", d.Limits.Depth)
	}
	if err := d.roomForTask(); err != nil {
		return nil, err
	}
	setup := t.Setup
	setup.Agent, setup.Model, setup.Title = call.Agent, call.Model, titleOf(cmp.Or(call.Title, call.Text))
	c, err := d.createChild(&contracts.ChildCreated{Kind: contracts.ChildDelegated, Parent: t.Child, Setup: setup, Cohort: t.Run.ID})
	if err != nil {
		return nil, err
	}
	d.emit(c, "", &contracts.MessageQueued{Message: d.fromAgent(call.Text)})
	return c, nil
}

func (f *Family) roomForTask() error {
	live := 0
	for _, c := range f.Threads {
		if c.delegated() && c.Live {
			live++
		}
	}
	if live >= f.Limits.Tasks {
		return fmt.Errorf("%d tasks are at work, which is the most: wait for one to end", live)
	}
	return nil
}

func (d *draft) messageTask(t, c *Thread, text string) error {
	message := d.fromAgent(text)
	switch no := c.hasRoom(1, sizeOf(message)); {
	case c.Held || c.quarantined() || d.stopOn(c) != nil:
		return fmt.Errorf("task %s was stopped or has failed, and only a person can resume it: start a new task", c.Child)
	case no != nil:
		return errors.New(no.Detail)
	case c.Due:
		return fmt.Errorf("task %s has a result that you have not seen: check it first", c.Child)
	case !c.Live:
		if err := d.roomForTask(); err != nil {
			return err
		}
		d.emit(c, "", &contracts.ChildResumed{Cohort: t.Run.ID})
	}
	d.emit(c, "", &contracts.MessageQueued{Message: message})
	return nil
}

func (d *draft) fromAgent(text string) contracts.Message {
	return contracts.Message{ID: d.ownID("task"), Text: text, Origin: contracts.OriginAgent}
}

// ownID names a message or a Stop that no command brought.
func (d *draft) ownID(kind string) string { return numbered(contracts.OwnPrefix+kind+"-", d.Seq+1) }

// endTasks ends each task that has nothing more to do, children first, and
// answers the calls that waited for them.
func (d *draft) endTasks() {
	for _, c := range slices.Backward(d.Threads) {
		if !c.delegated() || !c.Live {
			continue
		}
		if outcome := d.taskOutcome(c); outcome != "" {
			silenced := c.Silenced
			d.emit(c, "", &contracts.ChildEnded{Outcome: outcome, Result: c.Reply, Error: contracts.Abridge(c.Last.Error, contracts.MaxReason)})
			if silenced {
				d.emit(c, "", &contracts.ResultDiscarded{Reason: "its parent was stopped"})
			}
		}
	}
	for _, t := range d.Threads {
		if t.prompted() && !t.closing() {
			d.answerWaits(t)
		}
	}
}

// taskOutcome is empty while the task goes on.
func (f *Family) taskOutcome(c *Thread) contracts.ChildOutcome {
	switch {
	case c.Run != nil && !c.Personal, c.Stopped && c.closing() && !c.quarantined():
		return ""
	case c.quarantined() && c.Stopped, c.Last.Outcome == contracts.RunAbandoned:
		return contracts.ChildAbandoned
	case c.Stopped, c.Last.Outcome == contracts.RunRestarted:
		return contracts.ChildStopped
	case c.Last.Outcome == contracts.RunFailed:
		return contracts.ChildFailed
	case f.paused(c) && !c.Personal:
		return ""
	}
	unfinished := find(c.Queue, func(q *Queued) bool { return q.Origin == contracts.OriginAgent }) != nil ||
		slices.ContainsFunc(f.children(c), func(task *Thread) bool { return task.delegated() && !task.ForPerson && (task.Live || task.Due) })
	switch {
	case unfinished && c.Held:
		return contracts.ChildFailed
	case unfinished:
		return ""
	case c.Last.Outcome != contracts.RunCompleted: // A person removed its message, or ended its pause.
		return contracts.ChildStopped
	}
	return contracts.ChildCompleted
}

func (d *draft) answerWaits(t *Thread) {
	for _, wait := range slices.Clone(t.Run.Awaits) {
		var tasks []*Thread
		for _, id := range wait.Children {
			tasks = append(tasks, d.thread(id))
		}
		if !slices.ContainsFunc(tasks, func(c *Thread) bool { return c.Live }) {
			d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: wait.Wait, Tasks: d.describeTasks(t, tasks)})
		}
	}
}

func idsOf(threads []*Thread) (ids []string) {
	for _, t := range threads {
		ids = append(ids, t.Child)
	}
	return ids
}
