package projection

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/api"
)

var statuses = []string{
	string(contracts.StatusIdle), string(contracts.StatusStarting), string(contracts.StatusRunning), string(contracts.StatusWaiting),
	string(contracts.StatusStopping), string(contracts.StatusPaused), string(contracts.StatusQuarantined),
}

func (r *replica) call(ctx context.Context, c api.Call) (answer any, err error) {
	switch c.Verb {
	case contracts.VerbThreads:
		answer, err = r.threads(ctx, c)
	case contracts.VerbRequests:
		answer, err = r.requests(ctx, c)
	case contracts.VerbAudit:
		answer, err = r.audit(ctx, c)
	case contracts.VerbSchedules:
		answer, err = r.schedules(ctx, c)
	default: // The endpoint passes on no other verb.
	}
	if needsRebuild(err) {
		r.discard(err)
		return nil, contracts.Refuse(contracts.CodeBusy, "the lists are being rebuilt (%v): try again shortly", err)
	}
	return answer, err
}

func (r *replica) threads(ctx context.Context, c api.Call) (page contracts.ThreadPage, err error) {
	var query contracts.ThreadsQuery
	if no := contracts.Parse(c.Body, &query); no != nil {
		return page, no
	}
	status := strings.ToLower(strings.TrimSpace(string(query.Status)))
	if status != "" && !slices.Contains(statuses, status) {
		return page, contracts.Refuse(contracts.CodeInvalid, "status is %q: use one of %s",
			contracts.Abridge(string(query.Status), contracts.MaxName), strings.Join(statuses, ", "))
	}
	from := cursor{rank: math.MaxInt64}
	if err := from.parse(c.Verb, query.Cursor); err != nil {
		return page, err
	}
	if err := r.catchUp(ctx); err != nil {
		return page, err
	}
	page.Threads, page.Next, err = readPage[contracts.Summary](ctx, r.store, c, query.Limit, selectThreads, c.Project, from.rank, from.thread, status)
	return page, err
}

func (r *replica) requests(ctx context.Context, c api.Call) (page contracts.RequestPage, err error) {
	var query contracts.ListQuery
	if no := contracts.Parse(c.Body, &query); no != nil {
		return page, no
	}
	from := cursor{rank: math.MinInt64}
	if err := from.parse(c.Verb, query.Cursor); err != nil {
		return page, err
	}
	if err := r.catchUp(ctx); err != nil {
		return page, err
	}
	page.Requests, page.Next, err = readPage[contracts.Request](ctx, r.store, c, query.Limit, selectRequests, c.Project, from.rank, from.thread, from.number)
	return page, err
}
