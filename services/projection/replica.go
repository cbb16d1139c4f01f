package projection

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
)

const (
	// batchSize and foldBytes bound the commits in one transaction, and so its log.
	batchSize, foldBytes = 512, 1 << 20
	// A batch gathers for between these times, which a watcher over HTTP waits longer.
	gatherLeast, gatherMost = 20 * time.Millisecond, 200 * time.Millisecond
	// patience is how long a query waits for the replica to catch up.
	patience = 3 * time.Second
)

var everyJournal = contracts.EventsSubject(contracts.Ref{Project: "*", Thread: "*"})

// replica keeps one database in step with the events stream.
type replica struct {
	bus     *bus.Bus
	log     *slog.Logger
	store   store
	applied atomic.Pointer[progress]
	// began is the landmark of the position that the database was opened at.
	began   landmark
	backlog backlog
	feeds   feeds
	// wanted cuts the gathering of a batch short.
	wanted chan struct{}
	// discard gives the database up, for the reason given.
	discard func(error)
}

// progress is a position that the rows have reached.
type progress struct {
	position
	// passed is closed once they are further.
	passed chan struct{}
}

func openReplica(ctx context.Context, env service.Env, path string, discard func(error)) (*replica, error) {
	r := &replica{bus: env.Bus, log: env.Log, discard: discard, wanted: make(chan struct{})}
	var head, at position
	err := retry.Do(ctx, r.log, "look up the events stream", func() (err error) {
		head, err = r.head(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	if r.store, at, err = openStore(ctx, path, head.stream); err != nil {
		return nil, err
	}
	if err = at.leadsTo(head); err == nil {
		r.began, err = r.store.landmark(ctx)
	}
	if err == nil { // No query is to be answered from rows that the journals do not bear out.
		err = retry.Do(ctx, r.log, "look up the last commit", func() error { return r.confirm(ctx, r.began, at.sequence) })
	}
	if err != nil {
		r.store.close()
		return nil, err
	}
	if at.sequence == 0 && head.sequence > 0 {
		r.backlog.begin(r.log, head.sequence)
	}
	r.applied.Store(&progress{at, make(chan struct{})})
	return r, nil
}

// head returns the end of the stream.
func (r *replica) head(ctx context.Context) (position, error) {
	stream, err := r.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return position{}, fmt.Errorf("look up %s: %w", contracts.StreamEvents, err)
	}
	info := stream.CachedInfo()
	if info.Cluster != nil && info.Cluster.Leader == "" {
		// The server that answered may be behind this replica.
		return position{}, fmt.Errorf("%s has no leader", contracts.StreamEvents)
	}
	return position{info.Created.UnixNano(), info.State.LastSeq}, nil
}

// leadsTo refuses a position from which following would never arrive at head.
func (p position) leadsTo(head position) error {
	if p.stream != head.stream || p.sequence > head.sequence {
		return fmt.Errorf("%w: %s was recreated or restored", errUnusable, contracts.StreamEvents)
	}
	return nil
}

// confirm fails for good if the store has lost the commit at a sequence.
func (r *replica) confirm(ctx context.Context, l landmark, sequence uint64) error {
	_, err := r.head(ctx) // It waits for a leader.
	if err == nil {
		err = l.find(ctx, r.bus, sequence)
	}
	if needsRebuild(err) {
		return retry.Permanent(err)
	}
	return err
}

func (r *replica) read(ctx context.Context, commits chan<- commit) error {
	mark, last := r.began, commit{sequence: r.applied.Load().sequence}
	resume := func() (uint64, error) {
		if !last.stored.IsZero() {
			mark = last.landmark()
		}
		return last.sequence, r.confirm(ctx, mark, last.sequence)
	}
	return r.bus.FollowFrom(ctx, contracts.StreamEvents, everyJournal, resume, func(msg jetstream.Msg, meta *jetstream.MsgMetadata) error {
		r.backlog.saw(meta.Sequence.Stream+meta.NumPending, time.Now())
		tokens := strings.Split(msg.Subject(), ".")
		last = commit{contracts.Ref{Project: tokens[2], Thread: tokens[3]}, meta.Sequence.Stream, msg.Data(), meta.Timestamp}
		select {
		case commits <- last:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// write folds the commits in batches. One that has several commits of a family reads
// and writes its state once, so the more there is to do, the longer a batch gathers.
func (r *replica) write(ctx context.Context, commits <-chan commit, admit func() error, changed func(news)) error {
	journals := journal.NewReader(r.bus)
	for took := time.Duration(0); ; {
		batch := r.gather(ctx, commits, min(max(8*took, gatherLeast), gatherMost))
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being told to end is no failure.
		}
		if err := admit(); err != nil {
			return err
		}
		start := time.Now()
		added, err := r.store.fold(ctx, r.log, journals, batch)
		if err != nil {
			return err
		}
		took = time.Since(start)
		before, sequence := r.applied.Load(), batch[len(batch)-1].sequence
		r.backlog.reached(r.log, sequence, time.Now())
		r.applied.Store(&progress{position{before.stream, sequence}, make(chan struct{})})
		close(before.passed)
		r.feeds.publish(added)
		changed(added)
	}
}

// gather waits for a commit, and then for more, unless a query waits for them.
func (r *replica) gather(ctx context.Context, commits <-chan commit, within time.Duration) (batch []commit) {
	select {
	case first := <-commits:
		batch = append(batch, first)
	case <-ctx.Done():
		return nil
	}
	if (len(commits)+1)*len(batch[0].body) < foldBytes && len(commits) < batchSize/2 {
		select {
		case <-time.After(within):
		case <-r.wanted:
		case <-ctx.Done():
		}
	}
	for size := len(batch[0].body); len(commits) > 0 && len(batch) < batchSize && size < foldBytes; {
		batch = append(batch, <-commits)
		size += len(batch[len(batch)-1].body)
	}
	return batch
}

// catchUp returns once the rows reflect every commit that was stored before the
// call, so that a client finds its own writes on any replica.
func (r *replica) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	at := r.applied.Load()
	head, err := r.head(ctx)
	if err == nil {
		err = at.leadsTo(head)
	}
	if err != nil || at.sequence == head.sequence {
		return err
	}
	// The head may have been deleted, and would then never arrive.
	last, err := r.bus.Last(ctx, contracts.StreamEvents, everyJournal)
	if last == nil || err != nil {
		return err
	}
	for ; at.sequence < last.Sequence; at = r.applied.Load() {
		select {
		case <-at.passed:
		case r.wanted <- struct{}{}:
		case <-ctx.Done():
			return contracts.Refuse(contracts.CodeBusy, "the lists are %d commits behind the journals (at %d of %d): try again shortly",
				last.Sequence-at.sequence, at.sequence, last.Sequence)
		}
	}
	return nil
}
