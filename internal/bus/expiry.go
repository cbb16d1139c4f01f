package bus

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/internal/times"
)

// A value with a time to live, which is a node's heartbeat, counts for that long after
// it was written. The server should then remove it, but after a crash it can keep one
// for ever. So every read of a bucket passes through [Bucket.current], and that is the
// only rule for whether a node is alive.
//
// No two machines' clocks are compared. The server's stamp is compared with the server's
// time, and in case that was set back, a reader also counts how long it has seen one value.

// Reaping returns a bucket that removes a value for good before it calls it expired.
// That is for a reader who acts on a death: a server that has just lost the lead
// still shows an old heartbeat, but cannot store its removal.
func (k Bucket[T]) Reaping() Bucket[T] {
	k.reaps = true
	return k
}

// current returns the message that was read, or a removal if its time to live is over.
func (k Bucket[T]) current(ctx context.Context, stored *Stored) (*Stored, error) {
	if stored.ttl() == 0 {
		return stored, nil
	}
	if stored.empty() {
		if k.reaps { // The server's own removal expires too.
			_ = k.remove(ctx, stored) // The next read makes up for a failure.
		}
		return stored, nil
	}
	if now, known := k.ages.guess(); known && !k.ages.over(stored, now) {
		return stored, nil
	}
	// The time comes first, so that a slow reply cannot make the value seem older.
	now, err := k.ages.ask(ctx, k.bus, bucketStream(k.name))
	if err != nil || !k.ages.over(stored, now) {
		return stored, err
	}
	for subject := stored.Subject; ; {
		switch stored, err = k.bus.Last(ctx, bucketStream(k.name), subject); {
		case err != nil:
			return nil, err
		case stored == nil:
			return removal(subject), nil
		case stored.empty() || !k.ages.over(stored, now):
			return stored, nil
		case !k.reaps:
			return removal(subject), nil
		}
		if err := k.remove(ctx, stored); err == nil || IsStoreFull(err) {
			return removal(subject), nil
		} else if !IsConflict(err) {
			return nil, err
		}
	}
}

func removal(subject string) *Stored {
	return &Stored{Subject: subject, Header: nats.Header{headerOperation: {operationRemove}}}
}

// ttl is zero for a message that stays, and for none.
func (s *Stored) ttl() time.Duration {
	if s == nil {
		return 0
	}
	ttl, _ := time.ParseDuration(s.Header.Get(jetstream.MsgTTLHeader))
	return ttl
}

// moment is one time on two clocks. Neither is later than the truth.
type moment struct{ server, own time.Time }

// ages knows how old a bucket's values are.
type ages struct {
	mu sync.Mutex
	// asked is the last time that the server gave.
	asked moment
	// seen has, by subject, a value's stamp and when this process first saw it.
	seen map[string]moment
}

// guess spares most reads a second request. A wrong guess only delays a verdict.
func (a *ages) guess() (now moment, known bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	since := time.Since(a.asked.own)
	return moment{a.asked.server.Add(since), time.Now()}, since < time.Minute
}

func (a *ages) ask(ctx context.Context, b *Bus, stream string) (moment, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	s, err := b.JS.Stream(ctx, stream)
	if err != nil {
		return moment{}, fmt.Errorf("read the time from %s: %w", stream, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.asked = moment{s.CachedInfo().TimeStamp, time.Now()}
	return a.asked, nil
}

// over reports whether a value had outlived its time to live at a moment.
func (a *ages) over(stored *Stored, now moment) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	first := a.seen[stored.Subject]
	if first.own.IsZero() || !first.server.Equal(stored.Time) {
		first = moment{stored.Time, time.Now()}
		a.seen[stored.Subject] = first
	}
	ttl := stored.ttl()
	return ttl > 0 && max(now.server.Sub(first.server), now.own.Sub(first.own)) > ttl
}
