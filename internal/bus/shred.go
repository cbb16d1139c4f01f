package bus

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// Shred removes a stream's messages on the subjects that match filter, as ShredMsg does.
func (b *Bus) Shred(ctx context.Context, stream, filter string) error {
	for after := uint64(0); ; {
		stored, err := b.Next(ctx, stream, filter, after)
		if stored == nil || err != nil {
			return err
		}
		if err := b.ShredMsg(ctx, stream, stored.Sequence); err != nil {
			return err
		}
		after = stored.Sequence
	}
}

// ShredMsg removes a message, if it is there, and has the servers overwrite it. A message
// that is purged or plainly deleted stays in its block file, and no request can reach it
// any more. So nothing that may have a user's text is removed in those ways.
//
// A server rewrites the whole block for this, and stores nothing else in the stream
// meanwhile. ShredMsg then rests for as long again, which leaves others half of the time.
// Its callers take turns, so that this holds however many they are.
func (b *Bus) ShredMsg(ctx context.Context, stream string, seq uint64) error {
	if err := b.shredding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.shredding.Release(1)
	began := time.Now()
	if err := b.remove(ctx, stream, seq, fmt.Appendf(nil, `{"seq":%d}`, seq)); err != nil {
		return err
	}
	return retry.Pause(ctx, min(time.Since(began), time.Second))
}

// Remove takes a message out of a work queue, if it is there, as an ack would.
func (b *Bus) Remove(ctx context.Context, queue string, seq uint64) error {
	return b.remove(ctx, queue, seq, fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, seq))
}

func (b *Bus) remove(ctx context.Context, stream string, seq uint64, request []byte) error {
	if failed := b.askToDelete(ctx, stream, request); failed != nil {
		// The server has several ways to say that it lacks the message.
		if still, err := b.read(ctx, stream, map[string]any{"seq": seq}); still != nil || err != nil {
			return fmt.Errorf("remove message %d of %s: %w", seq, stream, failed)
		}
	}
	return nil
}

// askToDelete is the library's DeleteMsg, which would first ask for the stream's
// state, and would not keep the code of an error.
func (b *Bus) askToDelete(ctx context.Context, stream string, request []byte) error {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	reply, err := b.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.DELETE."+stream, request)
	if err != nil {
		return err
	}
	var answer struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == nil {
		return err
	}
	return answer.Error
}
