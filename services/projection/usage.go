package projection

import (
	"context"
	"database/sql"
	"math"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/conversation"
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
	// selectUsage has a row for each agent's runs and tokens, and one for each of its currencies.
	selectUsage = `
		SELECT agent, count(*), CAST(total(input_tokens) AS INTEGER), CAST(total(output_tokens) AS INTEGER),
			CAST(total(cache_reads) AS INTEGER), CAST(total(cache_writes) AS INTEGER), CAST(total(thoughts) AS INTEGER), max(partial), '', 0
		FROM runs WHERE project = ?1 AND dispatched_at >= ?2 AND dispatched_at < ?3 GROUP BY agent
		UNION ALL
		SELECT agent, 0, 0, 0, 0, 0, 0, 0, cost.key, total(cost.value)
		FROM runs, json_each(costs) cost WHERE project = ?1 AND dispatched_at >= ?2 AND dispatched_at < ?3 GROUP BY agent, cost.key`
)

func (r reader) Usage(ctx context.Context, project string, query contracts.UsageQuery) (contracts.ProjectUsage, error) {
	since, until := nanoseconds(query.Since), int64(math.MaxInt64)
	if !query.Until.IsZero() {
		until = nanoseconds(query.Until)
	}
	if until < since {
		return contracts.ProjectUsage{}, contracts.Refuse(contracts.CodeInvalid, "until comes before since: swap them, or leave one out")
	}
	sum := contracts.ProjectUsage{Agents: map[string]contracts.Usage{}}
	err := r.each(ctx, selectUsage, []any{project, since, until}, func(rows *sql.Rows) (bool, error) {
		var (
			agent, currency string
			cost            float64
			u               contracts.Usage
		)
		err := rows.Scan(&agent, &u.Runs, &u.InputTokens, &u.OutputTokens, &u.CacheReadTokens, &u.CacheWriteTokens, &u.ThoughtTokens, &u.Partial, &currency, &cost)
		if cost > 0 {
			u.Cost = map[string]float64{currency: cost}
		}
		sum.Usage, sum.Agents[agent] = sum.Plus(u), sum.Agents[agent].Plus(u)
		return true, err
	})
	return sum, err
}

func (r reader) Work(ctx context.Context, ref contracts.Ref, child string, runs int) (model.Work, error) {
	var work model.Work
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
			work.Rewinds = append(work.Rewinds, conversation.Rewind{Seq: e.Seq, Through: rewound.Through})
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
