package driver

import (
	"context"
	"errors"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

var errTurnEnding = errors.New("this turn is being ended")

// Task passes a tool call about tasks to dispatch, and returns its answer. A wait
// ends after patience, or before the agent would give up, with how the tasks stand.
func (a *Agent) Task(ctx context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
	replied := make(chan wire.Reply, 1)
	a.mu.Lock()
	t := a.current()
	switch {
	case a.cancelled:
		a.mu.Unlock()
		return nil, errTurnEnding
	case t == nil:
		a.mu.Unlock()
		return nil, errors.New("tasks can only be used during a turn of the main agent")
	}
	call.Wait = a.keep(&wait{voice: &t.voice, reply: func(r wire.Reply) {
		var fetched []string
		for _, task := range r.Tasks {
			if task.New {
				fetched = append(fetched, task.Task)
			}
		}
		// A result that no one will read must still wake the parent.
		if fetched != nil && ctx.Err() == nil && t.reply == nil {
			a.sink.Put(wire.Item{Fetched: fetched})
		}
		replied <- r
	}})
	a.sink.Put(wire.Item{Task: &call})
	a.mu.Unlock()

	defer a.giveUpWith(ctx, call.Wait)()
	if call.Verb.Waits() {
		defer time.AfterFunc(min(patience, a.patience()), func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			if a.waits[call.Wait] != nil {
				a.sink.Put(wire.Item{Task: &wire.TaskCall{Wait: call.Wait, Verb: wire.CheckTask, Task: call.Task}})
			}
		}).Stop()
	}
	switch r := <-replied; {
	case r.Result != contracts.RequestAnswered:
		return nil, errTurnEnding
	case r.Reason != "":
		return nil, errors.New(r.Reason)
	default:
		return r.Tasks, nil
	}
}
