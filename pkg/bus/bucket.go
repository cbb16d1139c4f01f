package bus

import (
	"bytes"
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
	// tombstoneTTL is how long a removed key leaves a trace for watchers.
	tombstoneTTL = time.Minute
)

// ErrSuperseded is returned for a write that is older than what a key holds.
var ErrSuperseded = errors.New("the key holds a later version")

// Bucket is a key-value bucket of JSON values of type T.
//
// It reads from the leader, and each write carries a version that must not be
// lower than the stored one. A writer that froze and woke up can therefore not
// undo the work of the one that took its place.
type Bucket[T any] struct {
	bus  *Bus
	name string
	// standIn is nil unless [Bucket.IfDamaged] has set it.
	standIn func(written time.Time) T
}

// NewBucket returns the bucket of that name.
func NewBucket[T any](b *Bus, name string) Bucket[T] { return Bucket[T]{bus: b, name: name} }

// Get returns the key's value, or nil.
func (k Bucket[T]) Get(ctx context.Context, key string) (*T, error) {
	stored, err := k.bus.Last(ctx, bucketStream(k.name), k.subject(key))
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
	for after := uint64(0); ; {
		stored, err := k.bus.Next(ctx, bucketStream(k.name), k.subject(filter), after)
		if stored == nil || err != nil {
			return values, err
		}
		after = stored.Sequence
		value, damaged := k.value(stored)
		switch i, seen := position[stored.Subject]; {
		case damaged:
		case value != nil && seen:
			values[i] = *value
		case value != nil:
			position[stored.Subject] = len(values)
			values = append(values, *value)
		}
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
			if had, _ = strconv.ParseUint(stored.Header.Get(headerVersion), 10, 64); had > version && !damaged {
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
		if value == nil && stored != nil && stored.empty() && had == version {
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
		msg.Header.Set(headerOperation, "PURGE")
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
		ttl = tombstoneTTL
	} else if msg.Data, err = contracts.JSON.Marshal(value); err != nil {
		return err
	}
	_, err = k.bus.Publish(ctx, msg, jetstream.WithExpectLastSequencePerSubject(expected), jetstream.WithMsgTTL(ttl))
	return err
}

// Purge removes the keys that match a subject filter, and tells no watcher.
func (k Bucket[T]) Purge(ctx context.Context, filter string) error {
	return k.bus.Purge(ctx, bucketStream(k.name), k.subject(filter))
}

func (k Bucket[T]) subject(key string) string { return "$KV." + k.name + "." + key }

func bucketStream(bucket string) string { return "KV_" + bucket }
