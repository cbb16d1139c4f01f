package bus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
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
	stored, err := k.bus.Last(ctx, bucketStream(k.name), k.subject(key))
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
	_, err := k.walk(ctx, filter, 0, func(stored *Stored) error {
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
	_, err := k.walk(ctx, filter, 0, func(stored *Stored) error {
		if key, value := k.entry(stored); value != nil {
			return visit(key, value)
		}
		return nil
	})
	return err
}

// walk visits the keys that were written after a stream sequence, removed ones too, and
// returns how far it got.
func (k Bucket[T]) walk(ctx context.Context, filter string, after uint64, visit func(*Stored) error) (uint64, error) {
	for {
		stored, err := k.bus.Next(ctx, bucketStream(k.name), k.subject(filter), after)
		if stored == nil || err != nil {
			return after, err
		}
		current, err := k.current(ctx, stored)
		if err == nil {
			err = visit(current)
		}
		if err != nil {
			return after, err
		}
		after = stored.Sequence
	}
}

// Set writes a value, or removes the key if value is nil.
func (k Bucket[T]) Set(ctx context.Context, key string, version uint64, value *T) error {
	return k.Update(ctx, key, version, 0, func(*T) (*T, error) { return value, nil })
}

// Update replaces the key's value, which may be nil, with what change returns.
// With a ttl, the new value expires.
func (k Bucket[T]) Update(ctx context.Context, key string, version uint64, ttl time.Duration, change func(*T) (*T, error)) error {
	for {
		stored, err := k.bus.Last(ctx, bucketStream(k.name), k.subject(key))
		if err != nil {
			return err
		}
		old, damaged := k.value(stored)
		var expected, had uint64
		if stored != nil {
			if had = stored.version(); had > version && !damaged {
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
		if text, _ := contracts.JSON.Marshal(value); ttl == 0 && old != nil && had == version && bytes.Equal(text, stored.Data) {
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
func (k Bucket[T]) write(ctx context.Context, key string, value *T, version, expected uint64, ttl time.Duration) (err error) {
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
	stored, err := k.bus.Last(ctx, bucketStream(k.name), k.subject(key))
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
	_, err := k.walk(ctx, filter, 0, func(stored *Stored) error {
		if stored.removedForGood() {
			return nil
		}
		if err := k.remove(ctx, stored); !IsConflict(err) {
			return err
		}
		return nil // The walk comes to the later write too.
	})
	return err
}

// Forget is Purge for keys that are written only once, and so need no marker. It tells no watcher.
func (k Bucket[T]) Forget(ctx context.Context, filter string) error {
	return k.bus.Purge(ctx, bucketStream(k.name), k.subject(filter))
}

func (k Bucket[T]) subject(key string) string { return "$KV." + k.name + "." + key }

func (k Bucket[T]) key(stored *Stored) string { return stored.Subject[len(k.subject("")):] }

func (s *Stored) removedForGood() bool { return s != nil && s.empty() && s.ttl() == 0 }

func (s *Stored) version() uint64 {
	version, _ := strconv.ParseUint(s.Header.Get(headerVersion), 10, 64)
	return version
}

func bucketStream(bucket string) string { return "KV_" + bucket }
