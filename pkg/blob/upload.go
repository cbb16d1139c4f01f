package blob

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/pkg/bus"
	"github.com/belay-run/belay/pkg/retry"
)

// Upload gives write a few tries at storing size bytes. An acknowledgement that is
// lost with a server never comes.
func Upload(ctx context.Context, size int64, write func(context.Context) error) error {
	const tries = 3
	each := bus.Timeout + time.Duration(size)*time.Second/slowLink
	ctx, cancel := context.WithTimeout(ctx, tries*each)
	defer cancel()
	return retry.Do(ctx, slog.New(slog.DiscardHandler), "", func() error {
		ctx, cancel := context.WithTimeout(ctx, each)
		defer cancel()
		err := write(ctx)
		if err != nil && !unanswered(err) {
			return retry.Permanent(err)
		}
		return err
	})
}

// unanswered reports whether err is what an election or a lost server looks like.
func unanswered(err error) bool {
	const noLeader = 10008
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refused.ErrorCode == noLeader
	}
	silences := []error{context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected, jetstream.ErrNoStreamResponse}
	return slices.ContainsFunc(silences, func(silence error) bool { return errors.Is(err, silence) })
}
