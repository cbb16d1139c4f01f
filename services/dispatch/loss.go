package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// lossCheck finds out that the store has lost a family's last commits, before anything
// is decided on what is left. It has three sources: the states that this replica has
// seen, those that a node's report names, and the effects that are in the store.
//
// A read that is merely behind looks the same. But only a commit acts on the finding, and
// its expected sequence fails unless the journal really ends there.
type lossCheck struct {
	bus     *bus.Bus
	log     *slog.Logger
	journal *journal.Journal
	buckets buckets
}

// trail is what this replica has seen of a family.
type trail struct {
	// reconnects is the connection's count since before the last check.
	reconnects uint64
	// stamps are the latest states, each of which led to the next.
	stamps []wire.Stamp
	// broken are the ends of earlier trails, which have yet to be looked for in the journal.
	broken []wire.Stamp
}

// stampOf names a state for all that is outside the journal.
func stampOf(s journal.State) wire.Stamp { return s.Family.Stamp(s.Revision) }

// note follows every decision.
func (t *trail) note(r journal.Result) {
	// A node names the states of its own thread's last orders, however busy the others have been.
	length := min(32*len(r.Family.Threads), 4096)
	if last, before := t.last(), r.Before.Stamp(0); last.Seq != before.Seq || last.At != before.At {
		t.stamps, t.broken = nil, append(t.broken, last)
	}
	t.stamps = append(t.stamps[max(0, len(t.stamps)-length):], stampOf(r.State))
}

func (t *trail) last() wire.Stamp { return t.stamps[len(t.stamps)-1] }

// vouchesFor spares nearly every report a read.
func (t *trail) vouchesFor(stamps []wire.Stamp) bool {
	return !slices.ContainsFunc(stamps, func(s wire.Stamp) bool {
		same := func(own wire.Stamp) bool { return own.Seq == s.Seq && own.At == s.At }
		return s.Revision > t.last().Revision || s.Seq > 0 && !slices.ContainsFunc(t.stamps, same)
	})
}

// before records a loss, if one shows, ahead of an input. Unless thorough is set, it reads the
// effects only once for each connection. It reports whether all of them must be issued again.
func (c *lossCheck) before(
	ctx context.Context, ref contracts.Ref, m *memo, in thread.Input, thorough bool,
) (reissue bool, err error) {
	reconnects := c.bus.Conn.Stats().Reconnects
	report, _ := in.(thread.Report)
	seen := slices.Clone(report.Seen)
	t, known := m.trail, m.trail != nil
	thorough = thorough || !known || t.reconnects != reconnects
	if known {
		if !thorough && len(t.broken) == 0 && t.vouchesFor(seen) {
			return false, nil
		}
		seen = append(append(seen, t.broken...), t.last())
	}
	// The effects are read first, so that the journal must have the cause of each.
	var found stored
	if thorough {
		if found, err = c.readStored(ctx, ref); err != nil {
			return false, err
		}
	}
	for recorded := false; ; recorded = true {
		state, err := c.journal.Load(ctx, ref)
		if err != nil {
			return false, err
		}
		loss, err := c.lacks(ctx, state, seen, found)
		switch {
		case err != nil:
			return false, err
		case loss == nil:
			if reissue, err = c.clearOutdated(ctx, state, found); err == nil {
				m.trail = restartTrail(t, state, reconnects, seen)
			}
			return reissue || recorded, err
		case !thorough:
			return c.before(ctx, ref, m, in, true)
		}
		if err := c.record(ctx, *loss, &found, report); err != nil {
			return false, err
		}
	}
}

// restartTrail begins a trail at a state that has been checked. It keeps the stamps that were
// found in the journal, as a node names them until its report is answered.
func restartTrail(old *trail, state journal.State, reconnects uint64, found []wire.Stamp) *trail {
	t := &trail{reconnects: reconnects}
	if old != nil && wire.EraOf(old.last().Revision) == state.Family.Era {
		t.stamps = old.stamps
	}
	t.stamps = slices.Concat(t.stamps, found, []wire.Stamp{stampOf(state)})
	return t
}

// lacks returns nil unless a source knows more than the journal.
func (c *lossCheck) lacks(
	ctx context.Context, state journal.State, seen []wire.Stamp, found stored,
) (*thread.Loss, error) {
	f := state.Family
	if f.Deleted { // Nothing that came after that can matter.
		return nil, nil
	}
	loss := thread.Loss{From: f, Epochs: found.epochs()}
	lost := loss.Epochs > f.Epochs || found.erasure || found.snapshot > state.Revision
	for _, s := range slices.Concat(seen, found.stamps()) {
		has, err := c.has(ctx, state, s)
		if err != nil {
			return nil, err
		}
		if !has {
			lost, loss.Era = true, max(loss.Era, wire.EraOf(s.Revision))
		}
		if at := time.UnixMicro(s.At); !has && s.Seq > 0 && at.After(loss.At) {
			loss.At = at
		}
	}
	if !lost {
		return nil, nil
	}
	return &loss, nil
}

// has is also true for a state whose loss is recorded already.
func (c *lossCheck) has(ctx context.Context, state journal.State, s wire.Stamp) (bool, error) {
	// No store loses the record of this many losses. A damaged stamp could use up the eras.
	const mostLost = 16
	switch own, era := stampOf(state), wire.EraOf(s.Revision); {
	case era < state.Family.Era, era > state.Family.Era+mostLost:
		return true, nil
	case s.Revision > own.Revision, s.Seq > own.Seq:
		return false, nil
	case s.Seq == 0:
		return true, nil
	case s.Seq == own.Seq:
		return s.At == own.At, nil
	}
	for e, err := range c.journal.Events(ctx, state, s.Seq-1) {
		if errors.Is(err, journal.ErrBroken) || err == nil && e.Seq != s.Seq {
			return true, nil // A hole is no lost end.
		}
		return e.Time.UnixMicro() == s.At, err
	}
	return false, errors.New("the server that answered is behind")
}

// record commits the loss, unless the journal proves to have more. It then removes the effects
// that have no era, and would show the same loss again.
func (c *lossCheck) record(ctx context.Context, loss thread.Loss, found *stored, report thread.Report) (err error) {
	if report.Epoch > 0 {
		loss.Strays = append(loss.Strays, wire.Stray{
			Child: report.Child, Epoch: report.Epoch, Node: report.Node, Incarnation: report.Incarnation,
		})
	}
	ref := loss.From.Ref
	for _, lease := range found.leases {
		if l := lease.Value; l != nil {
			loss.Strays = append(loss.Strays, wire.Stray{
				Child: childIn(ref, lease.Key), Epoch: l.Epoch, Node: l.Node, Incarnation: l.Incarnation,
			})
		}
	}
	for i, stray := range loss.Strays {
		loss.Epochs = max(loss.Epochs, stray.Epoch)
		if loss.Strays[i].Isolation, err = c.isolation(ctx, stray.Node); err != nil {
			return err
		}
	}
	result, err := c.journal.Submit(ctx, ref, loss, thread.World{})
	if result.Committed.Mark == nil {
		return err
	}
	c.log.Error(
		"the store has lost commits that it had acknowledged: "+
			"unless they were purged, set sync_interval to always, and check its disk", "thread", ref, "after", loss.From.Seq)
	found.erasure, found.snapshot = false, 0
	return errors.Join(c.bus.Withdraw(ctx, contracts.StreamRuns, wire.ErasureSubject(ref)), c.journal.DropLost(ctx, ref))
}

// stored is a family's effects, as the store has them.
type stored struct {
	watches []bus.Entry[thread.Watch]
	markers []bus.Entry[contracts.StopMarker]
	leases  []bus.Entry[contracts.Lease]
	work    []wire.Work
	// erasure is set if one waits, and snapshot is the stream sequence of the latest.
	erasure  bool
	snapshot uint64
}

func (t stored) stamps() (stamps []wire.Stamp) {
	for _, watch := range t.watches {
		stamps = append(stamps, wire.Stamp{Revision: watch.Version})
	}
	for _, marker := range t.markers {
		stamps = append(stamps, wire.Stamp{Revision: marker.Version})
	}
	for _, work := range t.work {
		stamps = append(stamps, wire.Stamp{Revision: work.Revision})
	}
	return stamps
}

func (t stored) epochs() (highest uint64) {
	for _, lease := range t.leases {
		highest = max(highest, lease.Version)
	}
	return highest
}

func (c *lossCheck) readStored(ctx context.Context, ref contracts.Ref) (t stored, err error) {
	root, children := ref.String(), ref.String()+".*"
	if t.watches, err = c.buckets.watches.Entries(ctx, root); err != nil {
		return t, err
	}
	if t.markers, err = c.buckets.stops.Entries(ctx, root, children); err != nil {
		return t, err
	}
	if t.leases, err = c.buckets.leases.Entries(ctx, root, children); err != nil {
		return t, err
	}
	if t.snapshot, err = c.journal.SnapshotAt(ctx, ref); err != nil {
		return t, err
	}
	err = c.bus.Each(ctx, contracts.StreamRuns, wire.FamilyWork(ref), func(item *bus.Stored) {
		if work := new(wire.Work); contracts.Unmarshal(item.Data, work) == nil {
			t.work = append(t.work, *work)
		}
	})
	if err != nil {
		return t, err
	}
	erasure, err := c.bus.Last(ctx, contracts.StreamRuns, wire.ErasureSubject(ref))
	t.erasure = erasure != nil
	return t, err
}

// isolation takes a node that is unknown for one with the weakest.
func (c *lossCheck) isolation(ctx context.Context, name string) (contracts.Proof, error) {
	node, err := c.buckets.roster.Get(ctx, name)
	if node == nil {
		return contracts.ProofProcessGroup, err
	}
	return node.Isolation, nil
}

// clearOutdated removes the effects of an earlier era, which no state calls for or would replace.
// It reports whether there were any.
func (c *lossCheck) clearOutdated(ctx context.Context, state journal.State, t stored) (cleared bool, err error) {
	f := state.Family
	outdated := func(revision uint64) bool { return wire.EraOf(revision) < f.Era }
	for _, work := range t.work {
		if outdated(work.Revision) {
			cleared, err = true, errors.Join(err, c.bus.Withdraw(ctx, contracts.StreamRuns, work.Subject()))
		}
	}
	for _, marker := range t.markers {
		if marker.Value != nil && outdated(marker.Version) {
			cleared = true
			err = errors.Join(err, unlessSuperseded(c.buckets.stops.Set(ctx, marker.Key, stampOf(state).Revision, nil)))
		}
	}
	for _, lease := range t.leases {
		if lease.Value != nil && f.Era > 0 && f.Orders(childIn(f.Ref, lease.Key)).Epoch == 0 {
			err = errors.Join(err, unlessSuperseded(c.buckets.leases.Set(ctx, lease.Key, f.Epochs, nil)))
		}
	}
	return cleared, err
}

func childIn(ref contracts.Ref, key string) string {
	return strings.TrimPrefix(strings.TrimPrefix(key, ref.String()), ".")
}
