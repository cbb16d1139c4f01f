package dispatch

import (
	"context"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// retain looks for families that have gone unused, and sends each a tick. Like the
// sweep it decides nothing. Watches would not do: every family would have one for
// ever, and those written before the setting would lack the deadline.
func (d *dispatcher) retain(ctx context.Context) error {
	if d.retention == (thread.Retention{}) {
		return nil
	}
	shortest := d.retention.ArchiveAfter
	if shortest == 0 {
		shortest = d.retention.DeleteAfter
	}
	every := min(max(shortest/10, time.Second), time.Hour)
	for pause := min(every, time.Minute); ; pause = every {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		if err := d.tickUnused(ctx); err != nil && ctx.Err() == nil {
			d.log.Warn("retention did not see every thread", "error", err)
		}
	}
}

func (d *dispatcher) tickUnused(ctx context.Context) error {
	prefix := strings.TrimSuffix(contracts.EventsSubject(contracts.Ref{}), ".")
	subjects, err := d.bus.Subjects(ctx, contracts.StreamEvents, prefix+">")
	if err != nil {
		return err
	}
	// Thousands of ticks at once would take the disk from the threads that are in use.
	pace := time.NewTicker(20 * time.Millisecond)
	defer pace.Stop()
	for _, subject := range subjects {
		ref := contracts.RefOf(strings.TrimPrefix(subject, prefix))
		if !d.group.Has(ref) {
			continue
		}
		last, err := d.bus.Last(ctx, contracts.StreamEvents, subject)
		if err != nil {
			return err
		}
		if last == nil || !d.overdue(last.Data, last.Time) {
			continue
		}
		<-pace.C
		d.tick(ctx, ref, wire.Sweep)
	}
	return nil
}

// overdue judges a family by its last commit.
func (d *dispatcher) overdue(commit []byte, activeAt time.Time) bool {
	r, err := journal.Decode(commit)
	if r.Buries() {
		return false
	}
	archived := r.Archived
	if !r.ActiveAt.IsZero() {
		activeAt = r.ActiveAt
	}
	for _, e := range r.Events {
		if data, ok := e.Data.(*contracts.ThreadArchived); ok { // A commit of format 1 says so in no other way.
			archived, activeAt = true, data.ActiveAt
		}
	}
	// In format 1, a command's commit does not say whether it was a use. The family knows.
	if r.Version == 1 && r.Receipt != nil && !archived {
		return err == nil
	}
	archive, remove := d.retention.Due(activeAt, time.Now())
	return err == nil && (remove || archive && !archived)
}
