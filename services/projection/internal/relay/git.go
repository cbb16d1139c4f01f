package relay

import (
	"context"
	"time"

	"github.com/belay-run/belay/contracts"
)

const (
	gitAtOnce = 4
	// A job waits for its turn for gitPatience, and may then last for gitWithin.
	gitPatience = 5 * time.Second
	gitWithin   = 10 * time.Minute
)

// Git bounds a replica's diffs and exports, each of which starts git and puts
// checkpoints on the disk.
type Git struct{ turns chan struct{} }

// NewGit returns a Git with every turn free.
func NewGit() Git { return Git{make(chan struct{}, gitAtOnce)} }

// Do runs a job when its turn comes, or refuses it as busy.
func (g Git) Do(ctx context.Context, job func(context.Context) error) error {
	select {
	case g.turns <- struct{}{}:
		defer func() { <-g.turns }()
	case <-time.After(gitPatience):
		return contracts.Refuse(contracts.CodeBusy, "this replica is making %d diffs or exports, which is the most: try again shortly", gitAtOnce)
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, gitWithin)
	defer cancel()
	return job(ctx)
}
