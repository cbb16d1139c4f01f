package execution

import (
	"cmp"
	"context"
	"fmt"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/workspace"
)

// runTurn passes orders to the agent until its turn is over and dispatch knows it,
// or until the environment ends.
func (e *environment) runTurn() {
	if e.files != nil {
		defer e.files.Occupy()()
	}
	e.findChanges()
	for !e.ended() {
		if err := e.pass(e.ctx, e.link.latest()); err != nil {
			e.end(err)
		}
		select {
		case <-e.link.changed:
		case <-e.replied:
			e.finishTurn()
			return
		case <-e.ctx.Done():
		}
	}
}

// pass gives the agent the orders that it has not had.
func (e *environment) pass(ctx context.Context, orders wire.Orders) error {
	for _, o := range orders.Pending {
		if o.Seq <= e.passed || orders.Epoch != e.epoch {
			continue
		}
		// Dispatch would have to assume that the agent had acted on it.
		if e.fenced() {
			return crash{fmt.Errorf("the agent ended: %w", errLapsed)}
		}
		if err := e.seen.keep(orders.Stamp()); err != nil {
			e.log.Warn("an order could not be noted", "error", err)
		}
		switch {
		case o.Prompt != nil:
			content, err := e.compose(ctx, *o.Prompt)
			if err != nil {
				return err
			}
			e.prompt(o.Prompt, content)
		case o.Continue != nil:
			content, err := e.composeContinuation(ctx, o)
			if err != nil {
				return err
			}
			e.prompt(nil, content)
		case o.Steer != nil:
			content, err := e.compose(ctx, *o.Steer)
			if err != nil {
				return err
			}
			e.agent.Steer(*o.Steer, content)
		case o.Reply != nil:
			// Dispatch must not hear of the call's result before it hears of this.
			e.outbox.passed(o.Seq)
			e.agent.Answer(*o.Reply)
		}
		e.passed = o.Seq
		e.outbox.passed(o.Seq)
	}
	if orders.More {
		signal(e.outbox.due)
	}
	return nil
}

func (e *environment) prompt(m *contracts.Message, content []acp.ContentBlock) {
	e.unprompted = false
	e.replied, e.settled = e.agent.Prompt(m, content)
}

// finishTurn reports the agent's reply. Only this goroutine passes orders, so the
// report says exactly which of them came too late.
func (e *environment) finishTurn() {
	grace, cancel := awake.WithTimeout(e.ctx, e.node.config.CancelGrace)
	defer cancel()
	select {
	case <-e.settled:
	case <-grace.Done():
	}
	if e.ended() {
		return
	}
	saved := e.checkpoint(e.ctx, checkpointTime, workspace.WhenDue)
	if e.ended() {
		return // The teardown takes another.
	}
	e.files.note(saved)
	reply := e.endTurn()
	select {
	case <-e.outbox.putLast(saved, finished(reply)):
	case <-e.ctx.Done():
	}
}

func (e *environment) endTurn() *driver.Reply {
	e.replied, e.settled = nil, nil
	return e.agent.EndTurn()
}

func finished(reply *driver.Reply) wire.Item {
	turn := &wire.Finished{StopReason: reply.StopReason}
	if reply.Err != nil {
		failure := driver.FailureOf(reply.Err)
		turn.Error, turn.Cause, turn.ResetAt = cmp.Or(failure.Text, fmt.Sprintf("the agent failed: %v", reply.Err)), failure.Cause, failure.ResetAt
	}
	return wire.Item{Finished: turn}
}
