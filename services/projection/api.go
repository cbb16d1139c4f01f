package projection

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
)

// call answers a query that came over NATS, in as much room as its reply has.
func (r reader) call(ctx context.Context, c api.Call) (any, error) {
	r.room = room{c.Room, c.Size}
	switch c.Verb {
	case contracts.VerbThreads:
		return respond(ctx, r, c, r.Threads)
	case contracts.VerbRequests:
		return respond(ctx, r, c, r.Requests)
	case contracts.VerbAudit:
		return respond(ctx, r, c, r.Audit)
	case contracts.VerbSchedules:
		return respond(ctx, r, c, r.Schedules)
	case contracts.VerbSearch:
		return respond(ctx, r, c, r.Search)
	case contracts.VerbUsage:
		return respond(ctx, r, c, r.Usage)
	default: // The endpoint passes on no other verb.
		return nil, nil
	}
}

func respond[Q, A any](ctx context.Context, r reader, c api.Call, read func(context.Context, string, Q) (A, error)) (any, error) {
	var query Q
	if no := contracts.Parse(c.Body, &query); no != nil {
		return nil, no
	}
	if err := r.CatchUp(ctx); err != nil {
		return nil, err
	}
	return read(ctx, c.Project, query)
}
