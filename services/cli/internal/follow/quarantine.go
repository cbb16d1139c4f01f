package follow

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
)

// reprieve is a command's wait for a quarantine to lift by itself, as one does a moment
// after a node has restarted. No event says that it will, so dispatch is asked.
type reprieve struct {
	get func(context.Context) (contracts.Thread, error)
	// begin is called when there first is reason to wait.
	begin func(node string)
	// until is zero before that.
	until time.Time
}

// lasts reports whether to go on waiting, for a command that has seen the events up to seq.
func (r *reprieve) lasts(ctx context.Context, seq uint64) bool {
	state, err := r.get(ctx)
	if err == nil && state.LiftsWithinMS == 0 {
		return state.Seq > seq // The event that has lifted it may be on its way.
	}
	if err == nil && r.until.IsZero() {
		r.until = time.Now().Add(time.Duration(state.LiftsWithinMS) * time.Millisecond)
		r.begin(state.Node)
	}
	return time.Now().Before(r.until)
}
