// Package orphans removes the objects that nothing refers to after [times.ObjectGrace]: those of
// threads that are deleted or were never made, attachments that no message has named, and
// uploads that were cut off.
//
// Nothing that is needed can go. A send that was stored before the sweep began is decided
// before a journal is read. One that comes later renews its attachments first, as does a
// second upload of the same content, and the sweep then cannot remove them. A fork copies
// again what is not fresh.
package orphans

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Sweeper is the job. Any number of replicas may run it at once.
type Sweeper struct {
	Bus     *bus.Bus
	Journal *journal.Journal
	Log     *slog.Logger
}

// Run sweeps at once, as a local Belay may not live for long, and then hourly.
func (s Sweeper) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		pause := time.Hour
		if err := s.Sweep(ctx, time.Now().Add(-times.ObjectGrace)); err != nil && ctx.Err() == nil {
			s.Log.Warn("retrying", "what", "sweep the object stores", "error", err)
			pause = time.Minute
		}
		_ = retry.Pause(ctx, pause)
	}
	return nil
}

// Sweep looks at what was stored before a time, and no earlier sweep has seen.
func (s Sweeper) Sweep(ctx context.Context, before time.Time) error {
	projects, err := s.Bus.Projects(ctx)
	for _, project := range projects {
		if failed := s.sweepProject(ctx, project, before); failed != nil {
			err = errors.Join(err, fmt.Errorf("project %s: %w", project, failed))
		}
	}
	return err
}

func (s Sweeper) sweepProject(ctx context.Context, project string, before time.Time) error {
	sweep, err := blob.NewSweep(ctx, s.Bus.JS, project, before)
	if sweep == nil {
		return err
	}
	if err := s.awaitInbox(ctx); err != nil {
		return err
	}
	for {
		began := time.Now()
		page, err := sweep.Next(ctx)
		if page == nil {
			return err
		}
		orphans, err := s.judge(ctx, project, page.Objects)
		if err != nil {
			return err
		}
		for _, o := range orphans {
			removed, err := sweep.Remove(ctx, o)
			if err != nil {
				return err
			}
			if removed {
				s.Log.Info("removed an object that nothing refers to", "project", project, "thread", o.Thread)
			}
		}
		if err := sweep.Done(ctx, page); err != nil {
			return err
		}
		// The first sweep of a large store leaves others half of the time.
		if err := retry.Pause(ctx, time.Since(began)); err != nil {
			return err
		}
	}
}

// awaitInbox returns when all that is in the inbox now has been decided.
func (s Sweeper) awaitInbox(ctx context.Context) error {
	last, err := s.Bus.Last(ctx, contracts.StreamInbox, ">")
	for pause := time.Millisecond; last != nil && err == nil; pause = min(2*pause, time.Minute) {
		var first *bus.Stored
		if first, err = s.Bus.Next(ctx, contracts.StreamInbox, ">", 0); first == nil || first.Sequence > last.Sequence {
			break
		}
		err = retry.Pause(ctx, pause)
	}
	return err
}

// judge returns the objects that nothing needs. Those of a deleted thread are left to its erasure.
func (s Sweeper) judge(ctx context.Context, project string, objects []blob.Aged) ([]blob.Aged, error) {
	byThread := map[string][]blob.Aged{}
	for _, o := range objects {
		byThread[o.Thread] = append(byThread[o.Thread], o)
	}
	var orphans, strays []blob.Aged
	for _, thread := range slices.Sorted(maps.Keys(byThread)) {
		ref := contracts.Ref{Project: project, Thread: thread}
		state, err := s.Journal.Load(ctx, ref)
		switch {
		case err != nil:
		case state.Family.Deleted:
			if err := s.Bus.Issue(ctx, wire.ErasureSubject(ref), ref); err != nil {
				return nil, err
			}
		case state.Family.Exists():
			var unnamed []blob.Aged
			unnamed, err = s.unnamedIn(ctx, state, only(byThread[thread], blob.Attachment))
			orphans = append(orphans, unnamed...)
		default:
			orphans = append(orphans, only(byThread[thread], blob.Attachment, blob.Copy)...)
			strays = append(strays, only(byThread[thread], blob.Content)...)
		}
		if err := s.unlessDamaged(ctx, ref, err); err != nil {
			return nil, err
		}
	}
	strays, err := s.unnamedInProject(ctx, project, strays)
	return append(orphans, strays...), err
}

func only(objects []blob.Aged, kinds ...blob.Kind) []blob.Aged {
	return slices.DeleteFunc(slices.Clone(objects), func(o blob.Aged) bool { return !slices.Contains(kinds, o.Kind) })
}

// unnamedIn returns the objects that no message of a family names, and none with an error.
func (s Sweeper) unnamedIn(ctx context.Context, family journal.State, objects []blob.Aged) ([]blob.Aged, error) {
	if len(objects) == 0 {
		return nil, nil
	}
	events := s.Journal.Events
	if family.Family.Seq > contracts.MaxPage {
		events = s.Journal.Scan
	}
	for e, err := range events(ctx, family, 0) {
		if err != nil {
			return nil, err
		}
		if queued, ok := e.Data.(*contracts.MessageQueued); ok {
			objects = slices.DeleteFunc(objects, func(o blob.Aged) bool {
				return slices.ContainsFunc(queued.Attachments, func(a contracts.Attachment) bool { return a.Object == o.Name })
			})
		}
		if len(objects) == 0 {
			break
		}
	}
	return objects, nil
}

// unnamedInProject reads every journal. Only objects from a backup or an earlier release can need that.
func (s Sweeper) unnamedInProject(ctx context.Context, project string, objects []blob.Aged) ([]blob.Aged, error) {
	if len(objects) == 0 {
		return nil, nil
	}
	prefix := contracts.EventsSubject(contracts.Ref{Project: project})
	subjects, err := s.Bus.Subjects(ctx, contracts.StreamEvents, prefix+"*")
	if err != nil {
		return nil, err
	}
	for _, subject := range subjects {
		ref := contracts.Ref{Project: project, Thread: subject[len(prefix):]}
		state, err := s.Journal.Load(ctx, ref)
		if err == nil && state.Family.Exists() {
			objects, err = s.unnamedIn(ctx, state, objects)
		}
		if err != nil || len(objects) == 0 {
			return nil, s.unlessDamaged(ctx, ref, err)
		}
	}
	return objects, nil
}

// unlessDamaged passes on an error that another try may not meet. A journal that cannot be
// read keeps its objects, and must not hold up the sweep of all that were stored after them.
func (s Sweeper) unlessDamaged(ctx context.Context, ref contracts.Ref, err error) error {
	if err == nil || ctx.Err() != nil || bus.IsUnanswered(err) || errors.Is(err, journal.ErrBehind) {
		return err
	}
	s.Log.Warn("objects are kept, as a journal that may name them cannot be read", "thread", ref.String(), "error", err)
	return nil
}
