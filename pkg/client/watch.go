package client

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
)

const (
	// A reader that falls this far behind is dropped from the live subject.
	liveMessages, liveBytes = 4096, 8 << 20
	// quiet is how long a silence lasts before it is checked against the journal.
	quiet = 2 * time.Second
)

// Watch yields a thread's events after a seq, in order, with no gap and no
// repeat, until ctx ends. It ends after any error that it yields.
//
// It listens on the live subject, which costs the server little and waits for no
// one. What it misses there, by being slow or cut off, it reads from the journal.
func (c *Client) Watch(ctx context.Context, thread string, after uint64) iter.Seq2[contracts.Event, error] {
	return func(yield func(contracts.Event, error) bool) {
		w := watcher{client: c, thread: thread, seen: after, yield: yield}
		if err := w.run(ctx); !errors.Is(err, errEnough) && ctx.Err() == nil {
			yield(contracts.Event{}, err)
		}
	}
}

// ErrLost ends a watch that has yielded events which the store has lost since. Their seqs
// now belong to other events.
var ErrLost = errors.New("the store has lost the thread's latest events: read the thread again")

var errEnough = errors.New("the reader has stopped")

type watcher struct {
	client *Client
	thread string
	seen   uint64
	// seenAt is the time of that event, once one has been yielded.
	seenAt time.Time
	// reconnects is the connection's count when that event was last found in the journal.
	reconnects uint64
	yield      func(contracts.Event, error) bool
}

func (w *watcher) run(ctx context.Context) error {
	ref, err := w.client.ref(w.thread)
	if err != nil {
		return err
	}
	live, err := w.client.conn.SubscribeSync(contracts.LiveSubject(ref))
	if err != nil {
		return err
	}
	defer func() { _ = live.Unsubscribe() }()
	if err := live.SetPendingLimits(liveMessages, liveBytes); err != nil {
		return err
	}
	if err := w.catchUp(ctx); err != nil {
		return err
	}
	for {
		commit, err := next(ctx, live)
		switch {
		case err != nil:
			return err
		case commit != nil && commit.Seq <= w.seen+uint64(len(commit.Events)):
			err = w.pass(commit.Events)
		default:
			err = w.catchUp(ctx)
		}
		if err != nil && !goesOn(err, live) {
			return err
		}
	}
}

// goesOn reports whether a watch that is under way outlasts err.
func goesOn(err error, live *nats.Subscription) bool {
	if refusedAs(err, contracts.CodeDeleted) { // The last commits may have come while the journal was asked.
		waiting, _, _ := live.Pending()
		return waiting > 0
	}
	return isOutage(err)
}

// next returns the next live commit, or nil if one may have been missed.
func next(ctx context.Context, live *nats.Subscription) (*contracts.Commit, error) {
	wait, cancel := context.WithTimeout(ctx, quiet)
	defer cancel()
	msg, err := live.NextMsgWithContext(wait)
	switch {
	case errors.Is(err, nats.ErrSlowConsumer), errors.Is(err, context.DeadlineExceeded):
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	}
	commit := new(contracts.Commit)
	if err = contracts.Unmarshal(msg.Data, commit); err != nil {
		commit.Version = contracts.FormatOf(msg.Data)
	}
	if commit.Version > contracts.FormatVersion {
		return nil, nil // The dispatch that wrote it answers for its events in the old way.
	}
	return commit, err
}

func (w *watcher) catchUp(ctx context.Context) error {
	if err := w.lookBack(ctx); err != nil {
		return err
	}
	for {
		page, err := w.client.Events(ctx, w.thread, contracts.EventsQuery{After: w.seen})
		if err == nil {
			err = w.pass(page.Events)
		}
		if err != nil || w.seen >= page.Seq {
			return err
		}
	}
}

// lookBack makes sure, after a reconnection, that the journal has not lost what was yielded.
func (w *watcher) lookBack(ctx context.Context) error {
	reconnects := w.client.conn.Stats().Reconnects
	if reconnects == w.reconnects || w.seenAt.IsZero() {
		return nil
	}
	page, err := w.client.Events(ctx, w.thread, contracts.EventsQuery{After: w.seen - 1, Limit: 1})
	switch {
	case err != nil:
		return err
	case len(page.Events) > 0:
		w.reconnects = reconnects
	default: // Either the server that answered is behind, or the journal's end tells of a loss.
		const end = 16
		page, err = w.client.Events(ctx, w.thread, contracts.EventsQuery{After: page.Seq - min(page.Seq, end)})
		if err != nil {
			return err
		}
	}
	return w.pass(page.Events)
}

func (w *watcher) pass(events []contracts.Event) error {
	for _, e := range events {
		if e.Seq <= w.seen {
			if !w.seenAt.IsZero() && e.Time.After(w.seenAt) && (e.Seq == w.seen || e.TellsOfLoss()) {
				return ErrLost
			}
			continue
		}
		w.seen, w.seenAt = e.Seq, e.Time
		if !w.yield(e, nil) {
			return errEnough
		}
	}
	return nil
}
