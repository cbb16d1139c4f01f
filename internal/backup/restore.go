package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/blob"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Outcome says what a restore has left for people to do.
type Outcome struct {
	Summary
	// Quarantined had an agent when the backup was taken, and need a recover.
	Quarantined []string `json:"quarantined,omitempty"`
	// Broken have a journal that could not be continued in the old cluster either.
	Broken []string `json:"broken,omitempty"`
}

// Restore fills a cluster that has Belay's streams, no journals and no services.
func (a *Archive) Restore(ctx context.Context, b *bus.Bus) (Outcome, error) {
	if err := lockCluster(ctx, b); err != nil {
		return Outcome{}, err
	}
	if err := a.load(ctx, b); err != nil {
		return Outcome{}, err
	}
	if err := drainAll(ctx, b); err != nil {
		return Outcome{}, err
	}
	outcome, err := a.decide(ctx, b)
	if err != nil {
		return Outcome{}, err
	}
	// A service may have slipped in just before lockCluster.
	if err := requireNoServices(ctx, b); err != nil {
		return outcome, err
	}
	return outcome, b.JS.DeleteStream(ctx, bus.StreamRestore)
}

func (a *Archive) load(ctx context.Context, b *bus.Bus) error {
	commits := pipeline{js: b.JS}
	return a.walk(func(r record, content io.Reader) error {
		if c := r.Commit; c != nil {
			// Of a thread that was deleted during the backup, any part may be missing.
			if !a.alive[c.Ref] && !c.isTombstone() {
				return nil
			}
			return commits.send(ctx, &nats.Msg{Subject: contracts.EventsSubject(c.Ref), Header: c.Header, Data: c.Body})
		}
		err := commits.drain(ctx)
		switch {
		case err != nil:
		case r.Copy != nil && a.alive[r.Copy.Ref]:
			err = restoreCopy(ctx, b, r.Copy)
		case r.Entry != nil:
			_, err = b.Publish(ctx, &nats.Msg{Subject: "$KV." + r.Entry.Bucket + "." + r.Entry.Key, Data: r.Entry.Value})
		case r.Object != nil:
			err = blob.Write(ctx, b.JS, contracts.Ref{Project: r.Object.Project, Thread: "restore"}, r.Object.Name, content)
		}
		return err
	})
}

func restoreCopy(ctx context.Context, b *bus.Bus, c *commit) error {
	r, err := journal.Decode(c.Body)
	if err != nil || len(r.Events) == 0 {
		return nil //nolint:nilerr // Its family is then named as broken.
	}
	_, err = b.Publish(ctx, &nats.Msg{Subject: wire.CopySubject(c.Ref, r.Events[0].Seq), Data: c.Body})
	return err
}

// drainAll treats the old nodes as shut down. Their threads can then go on elsewhere,
// unless they join the new cluster first.
func drainAll(ctx context.Context, b *bus.Bus) error {
	nodes, err := bus.NewBucket[contracts.Node](b, contracts.BucketRoster).List(ctx, "*")
	if err != nil {
		return err
	}
	drains := bus.NewBucket[contracts.Drain](b, contracts.BucketDrains)
	for _, node := range nodes {
		shutdown := &contracts.Drain{Node: node.Name, Pool: node.Pool, From: time.Now().UTC(), Shutdown: true}
		keepOld := func(old *contracts.Drain) (*contracts.Drain, error) { return cmp.Or(old, shutdown), nil }
		if err := drains.Update(ctx, node.Name, 0, 0, keepOld); err != nil {
			return err
		}
	}
	return nil
}

// pipeline stores commits without a wait for each. A replicated stream takes no expected
// sequence from a writer with several in flight, so the acks must show the order instead.
type pipeline struct {
	js       jetstream.JetStream
	inFlight []jetstream.PubAckFuture
	bytes    int
	stored   uint64
}

func (p *pipeline) send(ctx context.Context, msg *nats.Msg) error {
	const mostMessages, mostBytes = 256, 4 << 20
	ack, err := p.js.PublishMsgAsync(msg)
	if err != nil {
		return fmt.Errorf("store a commit of %s: %w", msg.Subject, err)
	}
	p.inFlight, p.bytes = append(p.inFlight, ack), p.bytes+len(msg.Data)
	if len(p.inFlight) < mostMessages && p.bytes < mostBytes {
		return nil
	}
	return p.drain(ctx)
}

func (p *pipeline) drain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stall)
	defer cancel()
	for _, future := range p.inFlight {
		select {
		case ack := <-future.Ok():
			p.stored++
			if ack.Sequence != p.stored {
				return fmt.Errorf("commit %d was stored as %d: something else writes to %s", p.stored, ack.Sequence,
					contracts.StreamEvents)
			}
		case err := <-future.Err():
			return fmt.Errorf("store a commit of %s: %w", future.Msg().Subject, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.inFlight, p.bytes = nil, 0
	return nil
}

// decide ends each journal with its restore. Reading it also gives a long one its
// snapshot and its receipts back.
func (a *Archive) decide(ctx context.Context, b *bus.Bus) (Outcome, error) {
	const atOnce = 16
	journals := journal.New(b, slog.New(slog.DiscardHandler))
	defer journals.Wait()
	var (
		g       errgroup.Group
		mu      sync.Mutex
		outcome = Outcome{Summary: a.Summary}
	)
	g.SetLimit(atOnce)
	// The snapshots outlast g.Wait, and so cannot have an errgroup's context.
	failed, fail := context.WithCancel(ctx)
	defer fail()
	for ref := range a.alive {
		if failed.Err() != nil {
			break
		}
		g.Go(func() error {
			family, err := a.decideFor(ctx, b, journals, ref)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case errors.Is(err, journal.ErrBroken):
				outcome.Broken = append(outcome.Broken, ref.String())
			case err != nil:
				fail()
				return fmt.Errorf("restore thread %s: %w", ref, err)
			case slices.ContainsFunc(family.Threads, func(t *thread.Thread) bool { return t.Env != nil }):
				outcome.Quarantined = append(outcome.Quarantined, ref.String())
			}
			return nil
		})
	}
	err := errors.Join(g.Wait(), ctx.Err())
	slices.Sort(outcome.Broken)
	slices.Sort(outcome.Quarantined)
	return outcome, err
}

func (a *Archive) decideFor(
	ctx context.Context, b *bus.Bus, journals *journal.Journal, ref contracts.Ref,
) (*thread.Family, error) {
	for {
		result, err := journals.Submit(ctx, ref, thread.Restore{From: a.TakenAt}, thread.World{})
		if err != nil {
			return nil, err
		}
		done := !result.Family.Exists()
		for e, err := range journals.Events(ctx, result.State, result.Before.Seq) {
			if err != nil {
				return nil, err
			}
			_, restored := e.Data.(*contracts.ThreadRestored)
			done = done || restored
		}
		if !done {
			continue
		}
		// Most threads are at rest, and their ticks would only be ahead of people's commands.
		if !result.Family.Effects().None() {
			err = b.Store(ctx, wire.InboxSubject(wire.FromSweep, ref, wire.Reissue), struct{}{})
		}
		return result.Family, err
	}
}

// Why a cluster is refused.
var (
	ErrNotEmpty = errors.New("the cluster has journals")
	ErrInUse    = errors.New("Belay is running against the cluster") //nolint:staticcheck // It is a name.
)

// Vacant returns nil if a backup may be restored into the cluster. It changes nothing.
func Vacant(ctx context.Context, b *bus.Bus) error {
	interrupted, err := b.Restoring(ctx)
	if err != nil {
		return err
	}
	if !interrupted {
		switch last, err := b.Last(ctx, contracts.StreamEvents, everyJournal); {
		case last != nil:
			return ErrNotEmpty
		case err != nil && !errors.Is(err, jetstream.ErrStreamNotFound):
			return err
		}
	}
	return requireNoServices(ctx, b)
}

func requireNoServices(ctx context.Context, b *bus.Bus) error {
	services := map[string]string{"dispatch": "belay", "approval": api.ApprovalService, "projection": "belay-projection"}
	for name, service := range services {
		ask, cancel := context.WithTimeout(ctx, times.Exchange)
		_, err := b.Conn.RequestWithContext(ask, micro.APIPrefix+".PING."+service, nil)
		cancel()
		if !errors.Is(err, nats.ErrNoResponders) { // One that listens and does not answer may only be frozen.
			return cmp.Or(ctx.Err(), fmt.Errorf("%w: %s is connected", ErrInUse, name))
		}
	}
	nodes, err := bus.NewBucket[contracts.Node](b, contracts.BucketNodes).List(ctx, "*")
	if len(nodes) > 0 {
		return fmt.Errorf("%w: node %s has sent a heartbeat within its node_ttl", ErrInUse, nodes[0].Name)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

// lockCluster keeps services from starting, and clears what an earlier attempt has left.
func lockCluster(ctx context.Context, b *bus.Bus) error {
	if err := Vacant(ctx, b); err != nil {
		return err
	}
	journals, err := b.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return err
	}
	config := journals.CachedInfo().Config
	_, err = b.JS.CreateStream(ctx, jetstream.StreamConfig{
		Name: bus.StreamRestore, Description: "No service starts while this exists", Replicas: config.Replicas,
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return err
	}
	// A new stream has no consumers, which would send the whole past to the webhooks again,
	// and another time of creation, by which projection knows to discard its database.
	if err := b.JS.DeleteStream(ctx, contracts.StreamEvents); err != nil {
		return err
	}
	config.FirstSeq = 0
	if _, err := b.JS.CreateStream(ctx, config); err != nil {
		return err
	}
	// What clients have sent to the new cluster is decided after the restore.
	spared := []string{contracts.StreamEvents, contracts.StreamInbox, contracts.StreamDead}
	isSpared := func(name string) bool { return slices.Contains(spared, name) }
	for _, name := range slices.DeleteFunc(bus.StreamNames(), isSpared) {
		if err := b.Purge(ctx, name, ">"); err != nil {
			return fmt.Errorf("empty %s: %w", name, err)
		}
	}
	return nil
}
