package bus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

const (
	headerVersion   = "Belay-Version"
	headerOperation = "KV-Operation"
	operationRemove = "PURGE"
)

// ErrSuperseded is returned for a write that is older than what a key holds.
var ErrSuperseded = errors.New("the key holds a later version")

// Bucket is a key-value bucket of JSON values of type T.
//
// It reads from the leader, and each write carries a version that must not be
// lower than the stored one. A writer that froze and woke up can therefore not
// undo the work of the one that took its place.
//
// A removed key keeps a marker for ever. When nats-server replaces a key's message,
// the old one stays in its block file, with no note that it is gone. After a crash
// the server reads the blocks again and keeps each key's last message. So if a marker
// expired or was purged, the value from before it would be back.
type Bucket[T any] struct {
	bus  *Bus
	name string
	// standIn is nil unless [Bucket.IfDamaged] has set it.
	standIn func(written time.Time) T
	ages    *ages
	// reaps is set by [Bucket.Reaping].
	reaps bool
}

// NewBucket returns the bucket of that name.
func NewBucket[T any](b *Bus, name string) Bucket[T] {
	return Bucket[T]{bus: b, name: name, ages: &ages{seen: map[string]moment{}}}
}

// Get returns the key's value, or nil.
func (k Bucket[T]) Get(ctx context.Context, key string) (*T, error) {
	stored, err := k.bus.Last(ctx, k.stream(), k.subject(key))
	if err == nil {
		stored, err = k.current(ctx, stored)
	}
	if err != nil {
		return nil, err
	}
	value, _ := k.value(stored)
	return value, nil
}

// List returns the values of the keys that match a subject filter.
func (k Bucket[T]) List(ctx context.Context, filter string) ([]T, error) {
	// A key that is written during the walk comes up a second time.
	var values []T
	position := map[string]int{}
	err := k.walk(ctx, filter, func(stored *Stored) error {
		value, damaged := k.value(stored)
		switch i, seen := position[stored.Subject]; {
		case damaged:
		case value != nil && seen:
			values[i] = *value
		case value != nil:
			position[stored.Subject] = len(values)
			values = append(values, *value)
		}
		return nil
	})
	return values, err
}

// Each calls visit with each key that matches a subject filter and has a value.
func (k Bucket[T]) Each(ctx context.Context, filter string, visit func(key string, value *T) error) error {
	return k.walk(ctx, filter, func(stored *Stored) error {
		if key, value := k.entry(stored); value != nil {
			return visit(key, value)
		}
		return nil
	})
}

// walk visits the keys that match a subject filter, removed ones too.
func (k Bucket[T]) walk(ctx context.Context, filter string, visit func(*Stored) error) error {
	return k.bus.Walk(ctx, k.stream(), k.subject(filter), Span{}, func(stored *Stored) error {
		current, err := k.current(ctx, stored)
		if err != nil {
			return err
		}
		return visit(current)
	})
}

// Set writes a value, or removes the key if value is nil.
func (k Bucket[T]) Set(ctx context.Context, key string, version uint64, value *T) error {
	return k.Update(ctx, key, version, 0, func(*T) (*T, error) { return value, nil })
}

// Update replaces the key's value, which may be nil, with what change returns.
// With a ttl, the new value expires.
func (k Bucket[T]) Update(
	ctx context.Context, key string, version uint64, ttl time.Duration, change func(*T) (*T, error),
) error {
	for {
		stored, err := k.bus.Last(ctx, k.stream(), k.subject(key))
		if err != nil {
			return err
		}
		old, damaged := k.value(stored)
		var expected, had uint64
		if stored != nil {
			had = stored.version()
			if had > version && !damaged {
				return ErrSuperseded
			}
			expected = stored.Sequence
		}
		value, err := change(old)
		if err != nil {
			return err
		}
		// A key that seems absent is removed all the same. The read may be stale, and
		// only the write would show it.
		if value == nil && stored.removedForGood() && had == version {
			return nil
		}
		text, _ := contracts.JSON.Marshal(value) // The write reports a value that cannot be encoded.
		if ttl == 0 && old != nil && had == version && bytes.Equal(text, stored.Data) {
			return nil
		}
		switch err := k.write(ctx, key, value, version, expected, ttl); {
		case value == nil && stored.empty() && IsStoreFull(err):
			return nil
		case !IsConflict(err):
			return err
		}
	}
}

// write speaks the bucket's protocol itself, because the client library's
// conditional writes take no header and drop the time to live.
func (k Bucket[T]) write(
	ctx context.Context, key string, value *T, version, expected uint64, ttl time.Duration,
) (err error) {
	msg := &nats.Msg{Subject: k.subject(key), Header: nats.Header{headerVersion: {strconv.FormatUint(version, 10)}}}
	if value == nil {
		msg.Header.Set(headerOperation, operationRemove)
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		ttl = 0
	} else if msg.Data, err = contracts.JSON.Marshal(value); err != nil {
		return err
	}
	_, err = k.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(expected), jetstream.WithMsgTTL(ttl))
	return err
}

// remove puts a marker in a message's place, unless the key has been written since.
func (k Bucket[T]) remove(ctx context.Context, stored *Stored) error {
	return k.write(ctx, k.key(stored), nil, stored.version(), stored.Sequence, 0)
}

// KeepAbsent gives a key a marker that stays, if it has neither that nor a value.
func (k Bucket[T]) KeepAbsent(ctx context.Context, key string) error {
	stored, err := k.bus.Last(ctx, k.stream(), k.subject(key))
	if err != nil || !stored.empty() || stored.removedForGood() {
		return err
	}
	if err := k.remove(ctx, cmp.Or(stored, removal(k.subject(key)))); !IsConflict(err) {
		return err
	}
	return nil
}

// Purge removes the keys that match a subject filter, whatever their versions.
func (k Bucket[T]) Purge(ctx context.Context, filter string) error {
	return k.walk(ctx, filter, func(stored *Stored) error {
		if stored.removedForGood() {
			return nil
		}
		if err := k.remove(ctx, stored); !IsConflict(err) {
			return err
		}
		return nil // The walk comes to the later write too.
	})
}

// Forget is Purge for keys that are written only once, and so need no marker. It tells no watcher.
func (k Bucket[T]) Forget(ctx context.Context, filter string) error {
	return k.bus.Purge(ctx, k.stream(), k.subject(filter))
}

func (k Bucket[T]) stream() string { return bucketStream(k.name) }

func (k Bucket[T]) subject(key string) string { return "$KV." + k.name + "." + key }

func (k Bucket[T]) key(stored *Stored) string { return stored.Subject[len(k.subject("")):] }

func (s *Stored) removedForGood() bool { return s != nil && s.empty() && s.ttl() == 0 }

func (s *Stored) version() uint64 {
	version, _ := strconv.ParseUint(s.Header.Get(headerVersion), 10, 64)
	return version
}

func bucketStream(bucket string) string { return "KV_" + bucket }

// Entry is what a bucket has for a key. One that was removed has a Version, and no Value.
type Entry[T any] struct {
	Key     string
	Version uint64
	Value   *T
}

// Entries returns those of the keys that match any of the subject filters.
func (k Bucket[T]) Entries(ctx context.Context, filters ...string) (entries []Entry[T], err error) {
	for _, filter := range filters {
		err := k.bus.Each(ctx, k.stream(), k.subject(filter), func(stored *Stored) {
			key, value := k.entry(stored)
			entries = append(entries, Entry[T]{key, stored.version(), value})
		})
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// A value is damaged if it is not one that Belay writes: it cannot be decoded, or says
// nothing, as "{}" and an empty body do. No retry mends that, so it is never an error.
// It counts as no value, and the key's next write replaces it.

// IfDamaged returns a bucket whose damaged values read as what standIn returns, for a
// reader to whom no value would be the wrong guess. List still leaves them out.
func (k Bucket[T]) IfDamaged(standIn func(written time.Time) T) Bucket[T] {
	k.standIn = standIn
	return k
}

// value returns what a message means to the bucket's readers, or nil.
func (k Bucket[T]) value(stored *Stored) (value *T, damaged bool) {
	value, err := decodeEntry[T](stored)
	if err == nil {
		return value, false
	}
	// Each is logged once, as some keys are read every second.
	if last, _ := k.bus.damaged.Swap(stored.Subject, stored.Sequence); last != stored.Sequence {
		k.bus.log.Warn("a stored value is damaged", "subject", stored.Subject, "error", err)
	}
	if k.standIn != nil {
		value = new(k.standIn(stored.Time))
	}
	return value, true
}

// empty reports whether a key was never set, was removed or has expired.
func (s *Stored) empty() bool {
	return s == nil || s.Header.Get(headerOperation) != "" || s.Header.Get(jetstream.MarkerReasonHeader) != ""
}

func decodeEntry[T any](stored *Stored) (*T, error) {
	if stored.empty() {
		return nil, nil
	}
	value := new(T)
	if err := contracts.Unmarshal(stored.Data, value); err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(value).Elem(); v.Kind() == reflect.Struct && v.IsZero() {
		return nil, errors.New("it has none of the fields")
	}
	return value, nil
}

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
	now, err := k.ages.ask(ctx, k.bus, k.stream())
	if err != nil || !k.ages.over(stored, now) {
		return stored, err
	}
	for subject := stored.Subject; ; {
		switch stored, err = k.bus.Last(ctx, k.stream(), subject); {
		case err != nil:
			return nil, err
		case stored == nil:
			return removal(subject), nil
		case stored.empty() || !k.ages.over(stored, now):
			return stored, nil
		case !k.reaps:
			return removal(subject), nil
		}
		switch err := k.remove(ctx, stored); {
		case err == nil || IsStoreFull(err):
			return removal(subject), nil
		case !IsConflict(err):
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

// Watcher is told of a key and its value, which is nil if the key was removed.
type Watcher[T any] func(key string, value *T)

// There are three ways to keep up with a bucket. Watch is the usual one. Poll is for
// a node, whose rights do not allow Watch. WatchAndReread is for a small bucket in
// which no change may be missed.

// Watch calls see with each key that matches a subject filter, and then with
// each change, until ctx ends. After a break, it starts again.
func (k Bucket[T]) Watch(ctx context.Context, filter string, see Watcher[T]) error {
	fromTheStart := func() (uint64, error) { return 0, nil }
	handle := func(msg jetstream.Msg, meta *jetstream.MsgMetadata) error {
		stored := &Stored{
			Subject: msg.Subject(), Sequence: meta.Sequence.Stream, Time: meta.Timestamp,
			Header: msg.Headers(), Data: msg.Data(),
		}
		// Only a value with a time to live can fail here, and its renewal or its expiry will follow.
		if stored, err := k.current(ctx, stored); err == nil {
			see(k.entry(stored))
		}
		return nil
	}
	return k.bus.FollowFrom(ctx, k.stream(), k.subject(filter), fromTheStart, handle)
}

// End returns the stream sequence of the bucket's latest change.
func (k Bucket[T]) End(ctx context.Context) (uint64, error) {
	stored, err := k.bus.Last(ctx, k.stream(), ">") // A narrower filter has the server match each key.
	if stored == nil {
		return 0, err
	}
	return stored.Sequence, nil
}

// Poll is Watch for a user who may create no consumer. It sees the changes after a stream
// sequence, each within times.Poll. Every key costs a request, a removed one too.
func (k Bucket[T]) Poll(ctx context.Context, filter string, after uint64, see Watcher[T]) {
	visit := func(stored *Stored) error {
		current, err := k.current(ctx, stored)
		if err == nil {
			see(k.entry(current))
			after = stored.Sequence
		}
		return err
	}
	for ctx.Err() == nil {
		if end, err := k.End(ctx); err == nil && end != after {
			if end < after { // The store has lost writes, and gives their sequences out again.
				after = 0
			}
			// The next walk goes on where one has failed.
			_ = k.bus.Walk(ctx, k.stream(), k.subject(filter), Span{After: after}, visit)
		}
		_ = retry.Pause(ctx, times.Poll) // The loop ends with ctx.
	}
}

// WatchAndReread is Watch for a few keys, where a change that is missed would never be
// made good. A watcher misses an expiry that the server never carries out, and any
// change that is lost between two servers. So this also reads all the keys again every
// so often, and see may get the same value twice.
func (k Bucket[T]) WatchAndReread(ctx context.Context, filter string, every time.Duration, see Watcher[T]) error {
	// The lock is held throughout a reading, which could otherwise undo a later change.
	var mu sync.Mutex
	present := map[string]bool{}
	note := func(key string, value *T) {
		delete(present, key)
		if value != nil {
			present[key] = true
		}
		see(key, value)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return k.Watch(ctx, filter, func(key string, value *T) {
			mu.Lock()
			defer mu.Unlock()
			note(key, value)
		})
	})
	for retry.Pause(ctx, every) == nil {
		mu.Lock()
		_ = k.reread(ctx, filter, maps.Clone(present), note) // The next reading makes up for one that fails.
		mu.Unlock()
	}
	return g.Wait()
}

// reread calls see with each key that is stored, and then with the known ones that are not.
func (k Bucket[T]) reread(ctx context.Context, filter string, known map[string]bool, see Watcher[T]) error {
	err := k.walk(ctx, filter, func(stored *Stored) error {
		delete(known, k.key(stored))
		see(k.entry(stored))
		return nil
	})
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(known)) {
		see(key, nil)
	}
	return nil
}

func (k Bucket[T]) entry(stored *Stored) (key string, value *T) {
	value, _ = k.value(stored)
	return k.key(stored), value
}

// Scrub gets the values that were overwritten or removed out of a small bucket's files.
// A bucket refuses ShredMsg. But a server deletes a block file once nothing in it counts,
// so this fills up the last block, and then writes every key again behind it.
func (k Bucket[T]) Scrub(ctx context.Context) (err error) {
	const (
		blockSize  = 4 << 20
		fillerSize = 256 << 10
	)
	stream, filler := k.stream(), k.subject("filler")
	var end uint64
	for written := 0; written <= blockSize; written += fillerSize {
		if end, err = k.bus.Publish(ctx, &nats.Msg{Subject: filler, Data: make([]byte, fillerSize)}); err != nil {
			return err
		}
	}
	err = k.bus.Walk(ctx, stream, k.subject(">"), Span{Before: end}, func(stored *Stored) error {
		again := &nats.Msg{Subject: stored.Subject, Header: nats.Header{}, Data: stored.Data}
		for name, values := range stored.Header {
			if !strings.HasPrefix(name, "Nats-Expected") {
				again.Header[name] = values
			}
		}
		_, err := k.bus.Publish(ctx, again, jetstream.WithExpectLastSequencePerSubject(stored.Sequence))
		if IsConflict(err) { // Whoever has won has written the key again too.
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return k.bus.Purge(ctx, stream, filler)
}
