package driver

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/internal/wire"
)

// waitForTask calls wait_task, and returns where its error goes.
func (p *peer) waitForTask(ctx context.Context, patience time.Duration) <-chan error {
	p.t.Helper()
	done := make(chan error, 1)
	go func() {
		_, err := p.Task(ctx, wire.TaskCall{Verb: wire.WaitTask, Task: "c1"}, patience)
		done <- err
	}()
	p.expect("turn wait_task 1 c1")
	return done
}

var taskResults = wire.Reply{
	Wait: 1, Outcome: wire.Outcome{Result: contracts.RequestAnswered}, Tasks: []contracts.Task{{Task: "c1", New: true}, {Task: "c2"}},
}

func TestResultIsFetchedByACallThatWaits(t *testing.T) {
	inTurn(t, func(p *peer) {
		done := p.waitForTask(p.t.Context(), time.Minute)
		p.Answer(taskResults)
		p.Answer(taskResults)
		assert.NoError(t, <-done)
		clocktest.Pass(time.Hour)
		p.expect("turn fetched [c1]")
	})
}

func TestResultIsNotFetchedByACallThatIsOver(t *testing.T) {
	for name, over := range map[string]func(p *peer, giveUp func()){
		"the agent gave up":      func(_ *peer, giveUp func()) { giveUp() },
		"the agent has replied":  func(p *peer, _ func()) { p.replyToPrompt() },
		"the turn has ended":     func(p *peer, _ func()) { p.EndTurn() },
		"the turn was cancelled": func(p *peer, _ func()) { p.Cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			inTurn(t, func(p *peer) {
				ctx, giveUp := context.WithCancel(context.Background())
				defer giveUp()
				done := p.waitForTask(ctx, time.Minute)
				over(p, giveUp)
				p.Answer(taskResults)
				p.t.Log("the call returned:", <-done)
				assert.NotContains(t, p.take(&p.lines), "turn fetched [c1]")
			})
		})
	}
}

func TestWaitBecomesACheckBeforeTheAgentWouldGiveUp(t *testing.T) {
	inTurn(t, func(p *peer) {
		done := p.waitForTask(p.t.Context(), 24*time.Hour)
		clocktest.Pass(p.asker.launch.ToolTimeout - time.Minute)
		p.expect("turn check_task 1 c1")
		p.decide(contracts.RequestAnswered)
		assert.NoError(t, <-done)
	})
}

func TestTasksNeedATurnThatGoesOn(t *testing.T) {
	for reason, end := range map[string]func(*peer){"during a turn": func(p *peer) { p.EndTurn() }, "being ended": (*peer).Cancel} {
		inTurn(t, func(p *peer) {
			end(p)
			_, err := p.Task(p.t.Context(), wire.TaskCall{Verb: wire.StartTask}, time.Minute)
			assert.ErrorContains(t, err, reason)
			p.expect()
		})
	}
}
