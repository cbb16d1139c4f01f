package bus

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Scrub gets the values that were overwritten or removed out of a small bucket's files.
// A bucket refuses ShredMsg. But a server deletes a block file once nothing in it counts,
// so this fills up the last block, and then writes every key again behind it.
func (k Bucket[T]) Scrub(ctx context.Context) (err error) {
	const (
		blockSize  = 4 << 20
		fillerSize = 256 << 10
	)
	stream, filler := bucketStream(k.name), k.subject("filler")
	var end uint64
	for written := 0; written <= blockSize; written += fillerSize {
		if end, err = k.bus.Publish(ctx, &nats.Msg{Subject: filler, Data: make([]byte, fillerSize)}); err != nil {
			return err
		}
	}
	for after := uint64(0); ; {
		stored, err := k.bus.Next(ctx, stream, k.subject(">"), after)
		if err != nil {
			return err
		}
		if stored == nil || stored.Sequence >= end {
			return k.bus.Purge(ctx, stream, filler)
		}
		again := &nats.Msg{Subject: stored.Subject, Header: nats.Header{}, Data: stored.Data}
		for name, values := range stored.Header {
			if !strings.HasPrefix(name, "Nats-Expected") {
				again.Header[name] = values
			}
		}
		// Whoever wins a conflict has written the key again too.
		if _, err := k.bus.Publish(ctx, again, jetstream.WithExpectLastSequencePerSubject(stored.Sequence)); err != nil && !IsConflict(err) {
			return err
		}
		after = stored.Sequence
	}
}
