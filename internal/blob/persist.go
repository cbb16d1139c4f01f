package blob

import (
	"context"
	"log/slog"

	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
)

// patience is how long one request is repeated. An object of any size is many
// requests, so a transfer fails only if it stands still for that long.
const patience = 3 * times.Exchange

// persist repeats a request until it is answered. An answer that is lost with a
// server never comes.
func persist(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := awake.WithTimeout(ctx, patience)
	defer cancel()
	return retry.Do(ctx, slog.New(slog.DiscardHandler), "", func() error {
		ctx, cancel := context.WithTimeout(ctx, times.Exchange)
		defer cancel()
		err := request(ctx)
		if err != nil && !bus.IsUnanswered(err) {
			return retry.Permanent(err)
		}
		return err
	})
}
