package verify

import (
	"context"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// familiesAtOnce bounds the memory, and the load on the server.
const familiesAtOnce = 16

// Deployment audits what a deployment has stored. It only reads, and the services
// may be at work, failing over or down. With an error, the report has what was
// found until then.
func Deployment(ctx context.Context, conn *nats.Conn, opts Options) (Report, error) {
	filter, err := opts.filter()
	if err != nil {
		return Report{}, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return Report{}, err
	}
	a := &audit{js: js, store: store{&bus.Bus{Conn: conn}}, opts: opts.withDefaults()}
	a.report.Violations, a.report.Overdue = []Violation{}, []Violation{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(familiesAtOnce + 1)
	group.Go(func() error {
		return a.store.families(ctx, filter, func(ref contracts.Ref) {
			group.Go(func() error {
				if err := a.family(ctx, ref); err != nil {
					return fmt.Errorf("verify %s: %w", ref, err)
				}
				return nil
			})
		})
	})
	err = group.Wait()
	a.report.sort()
	return a.report, err
}

type audit struct {
	js    jetstream.JetStream
	store store
	opts  Options

	mu     sync.Mutex
	report Report
}

func (a *audit) family(ctx context.Context, ref contracts.Ref) error {
	f := &family{Journal: NewJournal(ref), store: a.store, committed: map[string]uint64{}}
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	if err := f.compare(ctx, a.opts.Grace); err != nil {
		return err
	}
	if err := f.readBack(ctx, a.js); err != nil {
		return err
	}
	f.summarize(a.opts.Overdue)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.add(f.report)
	return nil
}
