package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/internal/times"
)

// Stored is a message in a stream.
type Stored struct {
	Subject  string
	Sequence uint64
	Time     time.Time
	Header   nats.Header
	Data     []byte
}

// Last returns the latest message on subject, or nil.
func (b *Bus) Last(ctx context.Context, stream, subject string) (*Stored, error) {
	return b.read(ctx, stream, map[string]any{"last_by_subj": subject})
}

// Next returns the first message on subject after a stream sequence, or nil.
func (b *Bus) Next(ctx context.Context, stream, subject string, after uint64) (*Stored, error) {
	return b.read(ctx, stream, map[string]any{"next_by_subj": subject, "seq": after + 1})
}

// AwaitNone returns once a stream has no message on the subjects that match filter.
func (b *Bus) AwaitNone(ctx context.Context, stream, filter string) error {
	for {
		if left, err := b.Next(ctx, stream, filter, 0); left == nil {
			return err
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Subjects lists those of a stream's subjects that match filter and have a message.
func (b *Bus) Subjects(ctx context.Context, stream, filter string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // They come in pages.
	defer cancel()
	s, err := b.JS.Stream(ctx, stream)
	if err != nil {
		return nil, err
	}
	info, err := s.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(info.State.Subjects)), nil
}

// read asks the stream's leader. The client library prefers a direct get where a
// stream allows one, as buckets do, and any replica may answer that, however far
// behind it is.
func (b *Bus) read(ctx context.Context, stream string, query map[string]any) (*Stored, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	body, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	reply, err := b.Conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+stream, body)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", stream, err)
	}
	var answer struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Subject  string    `json:"subject"`
			Sequence uint64    `json:"seq"`
			Time     time.Time `json:"time"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", stream, err)
	case answer.Error != nil && errors.Is(answer.Error, jetstream.ErrMsgNotFound):
		return nil, nil
	case answer.Error != nil:
		return nil, fmt.Errorf("read %s: %w", stream, answer.Error)
	}
	found := &Stored{Subject: answer.Message.Subject, Sequence: answer.Message.Sequence, Time: answer.Message.Time, Data: answer.Message.Data}
	if len(answer.Message.Header) > 0 {
		found.Header, err = nats.DecodeHeadersMsg(answer.Message.Header)
	}
	return found, err
}
