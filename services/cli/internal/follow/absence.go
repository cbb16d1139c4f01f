package follow

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// absences sends a remark each time that the thread begins to wait for a node or a
// pool that is not there, or for the store, until ctx ends. No event tells of that, so it asks.
func absences(ctx context.Context, t *session.Thread) <-chan string {
	const askEvery = 2 * time.Second
	remarks, c, thread, child := make(chan string), t.Client, t.Name, t.Child
	go func() {
		defer close(remarks)
		var told contracts.Absence
		for stalled := session.NewStallDetector(c, thread); ; {
			if remark := stalled.Check(ctx); remark != "" {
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
				case remarks <- describe.Absence(t, told):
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
func noteAbsences(ctx context.Context, t *session.Thread) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for remark := range absences(ctx, t) {
			t.Note("%s", remark)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
