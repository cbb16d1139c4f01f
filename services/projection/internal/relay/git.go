package relay

import (
	"context"
	"time"

	"github.com/belay-run/belay/internal/seats"
)

// gitWithin is how long a diff or an export may last.
const gitWithin = 10 * time.Minute

// Git runs a job that starts git and puts checkpoints on the disk, once it has a seat.
func Git(ctx context.Context, pools seats.Pools, job func(context.Context) error) error {
	leave, err := pools.Diffs.Take(ctx, 1)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, gitWithin)
	defer cancel()
	return job(ctx)
}
