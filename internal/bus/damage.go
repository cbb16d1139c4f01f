package bus

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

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
	// Some keys are read every second.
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

// Complain tells dispatch of a queue's item that cannot be read. Dispatch replaces it, so
// the item is given back, and complained of again if it is still there. Last is the last
// token of the sender's inbox subject.
func (b *Bus) Complain(ctx context.Context, item jetstream.Msg, cause error, from wire.Source, last string) {
	const again = 10 * time.Second
	b.log.Error("an item is damaged", "subject", item.Subject(), "error", cause)
	// Whatever is lost of these, the item comes back.
	ref, _ := wire.ItemOf(item.Subject())
	if ref.Check() != nil {
		_ = item.Term()
		return
	}
	_, _ = b.Publish(ctx, &nats.Msg{Subject: wire.InboxSubject(from, ref, last), Header: nats.Header{wire.HeaderDamaged: {item.Subject()}}})
	_ = item.NakWithDelay(again)
}
