package projection

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/projection/internal/model"
)

const (
	// batchSize and foldBytes bound the commits in one transaction, and so its log.
	batchSize, foldBytes = 512, 1 << 20
	// A batch gathers for between these times, which a watcher over HTTP waits longer.
	gatherLeast, gatherMost = 20 * time.Millisecond, 200 * time.Millisecond
	// catchUpWithin is how long a query waits for a replica of projection to catch up. Past it: `busy`.
	catchUpWithin = 3 * time.Second
)

var everyJournal = contracts.EventsSubject(contracts.Ref{Project: "*", Thread: "*"})

// follower keeps one database in step with the events stream.
type follower struct {
	bus     *bus.Bus
	log     *slog.Logger
	db      *database
	applied atomic.Pointer[progress]
	// began is the last commit that the database had when it was opened.
	began   commitStamp
	backlog backlog
	feeds   feeds
	// hurry cuts the gathering of a batch short.
	hurry chan struct{}
	// discard gives the database up, for the reason given.
	discard func(error)
}

// progress is a position that the rows have reached.
type progress struct {
	position
	// passed is closed once they are further.
	passed chan struct{}
}

func openFollower(ctx context.Context, env service.Env, path string, discard func(error)) (*follower, error) {
	f := &follower{bus: env.Bus, log: env.Log, discard: discard, hurry: make(chan struct{})}
	var head, at position
	err := retry.Do(ctx, f.log, "look up the events stream", func() (err error) {
		head, err = f.head(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	f.db, at, err = openDatabase(ctx, path, head.stream)
	if err != nil {
		return nil, err
	}
	err = at.leadsTo(head)
	if err == nil {
		err = f.db.pool.QueryRowContext(ctx, `SELECT landmark FROM progress`).Scan(packed(&f.began))
	}
	if err == nil { // No query is to be answered from rows that the journals do not bear out.
		confirm := func() error { return f.confirm(ctx, f.began, at.sequence) }
		err = retry.Do(ctx, f.log, "look up the last commit", confirm)
	}
	if err != nil {
		f.db.close()
		return nil, err
	}
	if at.sequence == 0 && head.sequence > 0 {
		f.backlog.begin(f.log, head.sequence)
	}
	f.applied.Store(&progress{at, make(chan struct{})})
	return f, nil
}

// head returns the end of the stream.
func (f *follower) head(ctx context.Context) (position, error) {
	stream, err := f.bus.JS.Stream(ctx, contracts.StreamEvents)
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
func (f *follower) confirm(ctx context.Context, stamp commitStamp, sequence uint64) error {
	_, err := f.head(ctx) // It waits for a leader.
	if err == nil {
		err = stamp.find(ctx, f.bus, sequence)
	}
	if needsRebuild(err) {
		return retry.Permanent(err)
	}
	return err
}

func (f *follower) read(ctx context.Context, commits chan<- commit) error {
	stamp, last := f.began, commit{sequence: f.applied.Load().sequence}
	resume := func() (uint64, error) {
		if !last.stored.IsZero() {
			stamp = last.stamp()
		}
		return last.sequence, f.confirm(ctx, stamp, last.sequence)
	}
	take := func(msg jetstream.Msg, meta *jetstream.MsgMetadata) error {
		f.backlog.saw(meta.Sequence.Stream+meta.NumPending, time.Now())
		tokens := strings.Split(msg.Subject(), ".")
		ref := contracts.Ref{Project: tokens[2], Thread: tokens[3]}
		last = commit{ref, meta.Sequence.Stream, msg.Data(), meta.Timestamp}
		select {
		case commits <- last:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return f.bus.FollowFrom(ctx, contracts.StreamEvents, everyJournal, resume, take)
}

// write folds the commits in batches. One that has several commits of a family reads
// and writes its state once, so the more there is to do, the longer a batch gathers.
func (f *follower) write(ctx context.Context, commits <-chan commit, check func() error, tell func(updates)) error {
	journals := journal.NewReader(f.bus)
	for took := time.Duration(0); ; {
		batch := f.gather(ctx, commits, min(max(8*took, gatherLeast), gatherMost))
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being told to end is no failure.
		}
		if err := check(); err != nil {
			return err
		}
		start := time.Now()
		added, err := f.db.fold(ctx, f.log, journals, batch)
		if err != nil {
			return err
		}
		took = time.Since(start)
		before, sequence := f.applied.Load(), batch[len(batch)-1].sequence
		f.backlog.reached(f.log, sequence, time.Now())
		f.applied.Store(&progress{position{before.stream, sequence}, make(chan struct{})})
		close(before.passed)
		f.feeds.publish(added)
		tell(added)
	}
}

// gather waits for a commit, and then for more, unless a query waits for them.
func (f *follower) gather(ctx context.Context, commits <-chan commit, within time.Duration) (batch []commit) {
	select {
	case first := <-commits:
		batch = append(batch, first)
	case <-ctx.Done():
		return nil
	}
	if (len(commits)+1)*len(batch[0].body) < foldBytes && len(commits) < batchSize/2 {
		select {
		case <-time.After(within):
		case <-f.hurry:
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
func (f *follower) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpWithin)
	defer cancel()
	at := f.applied.Load()
	head, err := f.head(ctx)
	if err == nil {
		err = at.leadsTo(head)
	}
	if err != nil || at.sequence == head.sequence {
		return err
	}
	// The head may have been deleted, and would then never arrive.
	last, err := f.bus.Last(ctx, contracts.StreamEvents, everyJournal)
	if last == nil || err != nil {
		return err
	}
	for ; at.sequence < last.Sequence; at = f.applied.Load() {
		select {
		case <-at.passed:
		case f.hurry <- struct{}{}:
		case <-ctx.Done():
			return contracts.Refuse(contracts.CodeBusy,
				"the lists are %d commits behind the journals (at %d of %d): try again shortly",
				last.Sequence-at.sequence, at.sequence, last.Sequence)
		}
	}
	return nil
}

// commit is a message of the events stream.
type commit struct {
	ref      contracts.Ref
	sequence uint64
	body     []byte
	stored   time.Time
}

// commitStamp tells a commit from any other. A store that has lost its last commits
// gives their sequences out again, or leaves a gap, so the number alone does not do.
type commitStamp struct {
	Ref contracts.Ref `json:"ref"`
	// Stored is when the commit was, in Unix nanoseconds, and Seq that of its last event.
	Stored int64  `json:"stored"`
	Seq    uint64 `json:"seq"`
}

func (c commit) stamp() commitStamp {
	record, _ := journal.Decode(c.body) // One that cannot be read is known by its time.
	return commitStamp{c.ref, c.stored.UnixNano(), record.Seq}
}

// find fails with errUnusable if the store has lost the commit at a sequence.
func (s commitStamp) find(ctx context.Context, b *bus.Bus, sequence uint64) error {
	if sequence == 0 {
		return nil
	}
	found, err := b.Next(ctx, contracts.StreamEvents, contracts.EventsSubject(s.Ref), sequence-1)
	switch {
	case err != nil:
		return err
	case found == nil:
	case found.Sequence == sequence:
		if found.Time.UnixNano() == s.Stored {
			return nil
		}
	default: // What follows a commit that was erased goes on from it.
		if next, err := journal.Decode(found.Data); err == nil && next.Seq >= s.Seq+uint64(len(next.Events)) {
			return nil
		}
	}
	return fmt.Errorf("%w: %s has lost its last commits", errUnusable, contracts.StreamEvents)
}

// lagAfter is how long a commit may wait before the replica counts as lagging,
// and how often it then says so.
const lagAfter = 3 * time.Second

// backlog knows how far the stream is ahead of the rows. A busy replica is hardly
// ever level, so it is timed against a goal: where the stream ended at some moment.
type backlog struct {
	mu     sync.Mutex
	stored uint64
	goal   uint64
	// since is when the goal was set, or zero if there is none.
	since time.Time
	// logged is when the log last spoke of this goal, or zero.
	logged time.Time
}

// begin notes that an empty database has a whole stream before it.
func (b *backlog) begin(log *slog.Logger, stored uint64) {
	log.Info("building the lists from the journals", "stored", stored)
	b.stored, b.logged = stored, time.Now()
}

// saw notes where the stream ends. That may move back, if messages were deleted.
func (b *backlog) saw(stored uint64, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored, b.goal = stored, min(b.goal, stored)
	if b.since.IsZero() {
		b.goal, b.since = stored, now
	}
}

func (b *backlog) reached(log *slog.Logger, applied uint64, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if applied < b.goal {
		if now.Sub(b.since) > lagAfter && now.Sub(b.logged) > lagAfter {
			log.Info("the lists are catching up", "applied", applied, "stored", b.stored)
			b.logged = now
		}
		return
	}
	if !b.logged.IsZero() {
		log.Info("the lists have caught up", "applied", applied, "took", now.Sub(b.since).Round(time.Millisecond))
	}
	b.goal, b.since, b.logged = b.stored, time.Time{}, time.Time{}
	if applied < b.stored {
		b.since = now
	}
}

func (b *backlog) progress(applied uint64, now time.Time) model.Progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	lagging := !b.since.IsZero() && now.Sub(b.since) > lagAfter
	return model.Progress{Applied: applied, Stored: max(b.stored, applied), Lagging: lagging}
}
