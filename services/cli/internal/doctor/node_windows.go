package doctor

import (
	"context"

	"github.com/belay-run/belay/internal/config"
)

// Node checks only what a client needs.
func (r *Report) Node(ctx context.Context, _ config.Config, _ string) {
	r.Git(ctx, Warning)
	r.Add("agents", Unseen, "no agent runs on Windows").Try("Run `belay doctor` on a node.")
}
