package execution

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/toolserver"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// backend leads the MCP server's calls to the agent's driver. Only the agent has
// the token, so by the first call, spawned is closed or about to be.
func (e *environment) backend(spawned <-chan struct{}) toolserver.Backend {
	backend := toolserver.Backend{
		Ask: func(ctx context.Context, ask contracts.Ask) wire.Outcome {
			<-spawned
			return e.ask(ctx, ask)
		},
		Task: func(ctx context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
			<-spawned
			return e.task(ctx, call, patience)
		},
		Reply: e.wholeReply,
	}
	for _, agent := range e.node.catalog.List() {
		if agent.Problem == "" {
			backend.Agents = append(backend.Agents, agent.Name)
		}
	}
	return backend
}

// ask waits for an answer while the agent does. A call also ends when the shim kills
// the agent, and that must not count as the agent's withdrawing its request.
func (e *environment) ask(call context.Context, ask contracts.Ask) wire.Outcome {
	ctx, withdraw := context.WithCancel(context.WithoutCancel(call))
	defer withdraw()
	defer context.AfterFunc(call, func() {
		if e.fenced() {
			<-e.gone
		}
		withdraw()
	})()
	return e.agent.Ask(ctx, ask)
}

// task sends files out with a task that wants a checkout, and brings its changes back.
func (e *environment) task(ctx context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
	if call.Checkout {
		saving, cancel := context.WithCancel(e.ctx)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		saved := e.checkpoint(saving, checkpointTime, workspace.Never)
		if saving.Err() != nil {
			return nil, saving.Err()
		}
		e.outbox.Put(saved)
	}
	tasks, err := e.agent.Task(ctx, call, patience)
	for i, task := range tasks {
		if task.Diff == nil || task.Diff.Whole == nil {
			continue
		}
		diff := contracts.Patch{Text: task.Diff.Text, Cut: task.Diff.Cut}
		whole, err := e.fetch(ctx, task.Diff.Whole.Object)
		if err == nil {
			diff.File, err = e.keep(task.Task+".patch", whole)
		}
		// The result counts as fetched by now, so it goes to the agent with what there is.
		if err != nil {
			diff.File = ""
			e.log.Warn("a task's patch is not on the node", "task", task.Task, "error", err)
		}
		tasks[i].Diff = &diff
	}
	return tasks, err
}
