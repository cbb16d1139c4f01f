package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/belay-run/belay/contracts"
)

// absent says which node or pool a thread waits for in vain, and the ways out.
func (a *app) absent(thread string, missing contracts.Absence) string {
	stop := a.belay("stop %s", a.aimed(thread))
	if missing.Node == "" {
		return fmt.Sprintf("Waiting for pool %s, which has no live node. Start one with that execution.pool, or end the wait with %s.", missing.Pool, stop)
	}
	text := fmt.Sprintf("Waiting for node %s, which has the workspace and is gone. Start it again with its data folder, or end the wait with %s.", missing.Node, stop)
	if missing.Movable {
		text += fmt.Sprintf(" If it is gone for good, %s goes on from the last checkpoint on another node.", a.belay("recover %s", thread))
	}
	return text
}

// absences sends a remark each time that the thread begins to wait for a node or a
// pool that is not there, or for the store, until ctx ends. No event tells of that, so it asks.
func (a *app) absences(ctx context.Context, thread string) <-chan string {
	const askEvery = 2 * time.Second
	remarks, c, child := make(chan string), a.client, a.header.Child
	go func() {
		defer close(remarks)
		var told contracts.Absence
		for stalled := newStall(c, thread); ; {
			if remark := stalled.look(ctx); remark != "" {
				select {
				case remarks <- remark:
				case <-ctx.Done():
				}
			}
			switch state, err := c.GetChild(ctx, thread, child); {
			case err != nil: // Only a remark depends on it.
			case state.WaitsFor == nil:
				told = contracts.Absence{}
			case *state.WaitsFor != told:
				told = *state.WaitsFor
				select {
				case remarks <- a.absent(thread, told):
				case <-ctx.Done():
				}
			}
			select {
			case <-time.After(askEvery):
			case <-ctx.Done():
				return
			}
		}
	}()
	return remarks
}

// noteAbsences prints those remarks, until the function that it returns is called.
func (a *app) noteAbsences(ctx context.Context, thread string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for remark := range a.absences(ctx, thread) {
			a.note("%s", remark)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
