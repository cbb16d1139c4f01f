package projection

import (
	"context"
	"database/sql"
	"math"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/projection/internal/model"
)

const (
	selectRuns    = `SELECT run FROM runs WHERE project = ? AND thread = ? AND child = ? ORDER BY seq DESC`
	selectRewinds = `
		SELECT event FROM events INDEXED BY rewinds
		WHERE project = ? AND thread = ? AND child = ? AND type = 'thread.rewound' ORDER BY seq`
	selectPlan = `
		SELECT event FROM events INDEXED BY plans
		WHERE project = ? AND thread = ? AND child = ? AND type = 'agent.plan' ORDER BY seq DESC LIMIT 1`
	selectUsage = `
		SELECT agent, currency, count(*), CAST(total(input_tokens) AS INTEGER), CAST(total(output_tokens) AS INTEGER), total(cost)
		FROM runs WHERE project = ? AND `
	byAgent = ` GROUP BY agent, currency`
)

func (r reader) Usage(ctx context.Context, project string, query contracts.UsageQuery) (contracts.ProjectUsage, error) {
	since, until := nanoseconds(query.Since), int64(math.MaxInt64)
	if !query.Until.IsZero() {
		until = nanoseconds(query.Until)
	}
	if until < since {
		return contracts.ProjectUsage{}, contracts.Refuse(contracts.CodeInvalid, "until comes before since: swap them, or leave one out")
	}
	return r.usage(ctx, `dispatched_at >= ? AND dispatched_at < ?`, project, since, until)
}

func (r reader) usage(ctx context.Context, condition string, args ...any) (contracts.ProjectUsage, error) {
	sum := contracts.ProjectUsage{Agents: map[string]contracts.Usage{}}
	err := r.each(ctx, selectUsage+condition+byAgent, args, func(rows *sql.Rows) (bool, error) {
		var (
			agent, currency     string
			runs, input, output int64
			cost                float64
		)
		err := rows.Scan(&agent, &currency, &runs, &input, &output, &cost)
		add := func(u contracts.Usage) contracts.Usage {
			u.Runs, u.InputTokens, u.OutputTokens = u.Runs+runs, u.InputTokens+input, u.OutputTokens+output
			if cost > 0 {
				if u.Cost == nil {
					u.Cost = map[string]float64{}
				}
				u.Cost[currency] += cost
			}
			return u
		}
		sum.Usage, sum.Agents[agent] = add(sum.Usage), add(sum.Agents[agent])
		return true, err
	})
	return sum, err
}

func (r reader) Work(ctx context.Context, ref contracts.Ref, child string, runs int) (model.Work, error) {
	usage, err := r.usage(ctx, `thread = ?`, ref.Project, ref.Thread)
	if err != nil {
		return model.Work{}, err
	}
	work := model.Work{Usage: usage.Usage}
	plans, err := r.events(ctx, selectPlan, ref.Project, ref.Thread, child)
	if err != nil {
		return work, err
	}
	for _, e := range plans {
		if plan, ok := e.Data.(*contracts.AgentPlan); ok {
			work.Plan = plan.Entries
		}
	}
	rewinds, err := r.events(ctx, selectRewinds, ref.Project, ref.Thread, child)
	if err != nil {
		return work, err
	}
	for _, e := range rewinds {
		if rewound, ok := e.Data.(*contracts.ThreadRewound); ok {
			work.Rewinds = append(work.Rewinds, model.Rewind{Seq: e.Seq, Through: rewound.Through})
		}
	}
	err = r.each(ctx, selectRuns+` LIMIT ?`, []any{ref.Project, ref.Thread, child, max(runs, 0)}, func(rows *sql.Rows) (bool, error) {
		var (
			blob []byte
			row  run
		)
		if err := rows.Scan(&blob); err != nil {
			return false, err
		}
		err := decodeBlob(blob, &row)
		work.Runs = append(work.Runs, row.Run)
		return true, err
	})
	slices.Reverse(work.Runs)
	return work, err
}
