package bus

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/pkg/retry"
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
func (b *Bus) ShredMsg(ctx context.Context, stream string, seq uint64) error {
	began := time.Now()
	if failed := b.overwrite(ctx, stream, seq); failed != nil {
		// The server has several ways to say that it lacks the message.
		if still, err := b.read(ctx, stream, map[string]any{"seq": seq}); still != nil || err != nil {
			return fmt.Errorf("overwrite message %d of %s: %w", seq, stream, failed)
		}
	}
	return retry.Pause(ctx, min(time.Since(began), time.Second))
}

// overwrite is the library's SecureDeleteMsg, which would first ask for the stream's
// state, and would not keep the code of an error.
func (b *Bus) overwrite(ctx context.Context, stream string, seq uint64) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	reply, err := b.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.DELETE."+stream, fmt.Appendf(nil, `{"seq":%d}`, seq))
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
