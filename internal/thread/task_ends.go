package thread

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// endTasks ends each task that has nothing more to do, children first, and
// answers the calls that waited for them.
func (d *draft) endTasks() {
	for _, c := range slices.Backward(d.Threads) {
		switch outcome := d.taskOutcome(c); {
		case outcome == "":
		// These end before their Stop settles, however many, so they carry no result.
		case c.Silenced:
			d.endTask(c, contracts.ChildEnded{Outcome: outcome})
			d.emit(c, "", &contracts.ResultDiscarded{Reason: parentStopped})
		case !d.full():
			d.endTask(c, c.result(outcome))
		}
	}
	for _, t := range d.Threads {
		for wait := d.answerable(t); wait != nil && !d.full(); wait = d.answerable(t) {
			d.emit(t, t.Run.ID, &contracts.TaskAnswered{Wait: wait.Wait, Tasks: d.describeTasks(t, d.awaited(wait))})
		}
	}
}

func (t *Thread) result(outcome contracts.ChildOutcome) contracts.ChildEnded {
	problems := t.Last.Error
	if unsaved := t.Files.unsaved(); unsaved != "" {
		problems = strings.TrimSpace(problems + "\nIts diff may be incomplete, as " + unsaved)
	}
	return contracts.ChildEnded{
		Outcome: outcome, Result: lastOf(t.Reply.String(), contracts.MaxResult),
		Error: contracts.Abridge(problems, contracts.MaxReason), Cause: t.Last.Cause, Diff: t.Files.Diff,
	}
}

// endTask cancels what a pause has kept open, as no one waits for that work any more.
func (d *draft) endTask(c *Thread, end contracts.ChildEnded) {
	d.cancelWhere("the task ended", func(r Request) bool { return r.of(c) && !c.Personal })
	d.emit(c, "", &end)
}

// taskOutcome is empty unless c is a task that is ready to end.
func (f *Family) taskOutcome(c *Thread) contracts.ChildOutcome {
	switch {
	case !c.delegated() || !c.Live || c.Run != nil && !c.Personal:
		return ""
	case c.Stopped && c.quarantined(), c.Last.Outcome == contracts.RunAbandoned:
		return contracts.ChildAbandoned
	// A parent that hears "stopped" may rely on it for the task's own tasks too.
	case c.Stopped && (c.closing() && c.Env.Stopped || !c.Silenced && f.stopOn(c) != nil):
		return ""
	case c.Stopped, c.Last.Outcome == contracts.RunRestarted:
		return contracts.ChildStopped
	case c.Last.Outcome == contracts.RunFailed && c.Last.ResumesAt.IsZero():
		return contracts.ChildFailed
	case (f.paused(c) || c.resting() || c.expectsWaking()) && !c.Personal:
		return ""
	}
	unfinished := find(c.Queue, func(q *Queued) bool { return q.Origin == contracts.OriginAgent || q.Continues != "" }) != nil ||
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

// unsettled reports whether a task is at work, or being stopped.
func (f *Family) unsettled(c *Thread) bool { return c.Live || f.stopOn(c) != nil }

// answerable returns a call of t's agent whose tasks have all ended, or nil.
func (f *Family) answerable(t *Thread) *contracts.TaskAwaited {
	if !t.prompted() || t.closing() {
		return nil
	}
	return find(t.Run.Awaits, func(wait *contracts.TaskAwaited) bool {
		return !slices.ContainsFunc(wait.Children, func(id string) bool { return f.unsettled(f.thread(id)) })
	})
}

func (f *Family) awaited(wait *contracts.TaskAwaited) (tasks []*Thread) {
	for _, id := range wait.Children {
		tasks = append(tasks, f.thread(id))
	}
	return tasks
}
