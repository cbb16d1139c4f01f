package projection

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/services/projection/internal/model"
)

var statuses = []string{
	string(contracts.StatusIdle), string(contracts.StatusStarting), string(contracts.StatusRunning),
	string(contracts.StatusWaiting), string(contracts.StatusStopping), string(contracts.StatusPaused),
	string(contracts.StatusQuarantined), string(contracts.StatusArchived),
}

func (r reader) Threads(ctx context.Context, project string, q contracts.ThreadsQuery) (contracts.ThreadPage, error) {
	var none contracts.ThreadPage
	from := cursor{rank: math.MaxInt64}
	if err := from.parse(contracts.VerbThreads, q.Cursor); err != nil {
		return none, err
	}
	query := `
		SELECT updated_at, thread, 0, summary FROM families
		WHERE project = ? AND (updated_at, thread) < (?, ?) AND summary IS NOT NULL`
	args := []any{project, from.rank, from.thread}
	if status := strings.ToLower(strings.TrimSpace(string(q.Status))); status != "" {
		if !slices.Contains(statuses, status) {
			return none, contracts.Refuse(contracts.CodeInvalid, "status is %q: use one of %s",
				contracts.Abridge(string(q.Status), contracts.MaxName), strings.Join(statuses, ", "))
		}
		query, args = query+` AND status = ?`, append(args, status)
	} else if q.Node == "" {
		query += ` AND status != 'archived'`
	}
	if q.Node != "" {
		if no := contracts.CheckName("node", q.Node); no != nil {
			return none, no
		}
		query += ` AND thread IN (SELECT thread FROM folders WHERE project = ? AND node = ?)`
		args = append(args, project, q.Node)
	}
	if q.Agent != "" {
		if no := contracts.CheckName("agent", q.Agent); no != nil {
			return none, no
		}
		query, args = query+` AND agent = ?`, append(args, q.Agent)
	}
	query += ` ORDER BY updated_at DESC, thread DESC`
	threads, next, err := readPage[contracts.Summary](ctx, r, contracts.VerbThreads, q.Limit, query, args...)
	return contracts.ThreadPage{Threads: threads, Next: next}, err
}

func (r reader) Requests(ctx context.Context, project string, q contracts.ListQuery) (contracts.RequestPage, error) {
	from := cursor{rank: math.MinInt64}
	if err := from.parse(contracts.VerbRequests, q.Cursor); err != nil {
		return contracts.RequestPage{}, err
	}
	requests, next, err := readPage[contracts.Request](ctx, r, contracts.VerbRequests, q.Limit, `
		SELECT raised_at, thread, number, request FROM requests
		WHERE project = ? AND (raised_at, thread, number) > (?, ?, ?)
		ORDER BY raised_at, thread, number`, project, from.rank, from.thread, from.number)
	return contracts.RequestPage{Requests: requests, Next: next}, err
}

func (r reader) Open(ctx context.Context, project string) (n int, err error) {
	err = r.one(ctx, `SELECT count(*) FROM requests WHERE project = ?`, []any{project}, &n)
	return n, err
}

// Schedules are not in the order of their next firing, which would move rows past a cursor.
func (r reader) Schedules(ctx context.Context, project string, q contracts.ListQuery) (contracts.SchedulePage, error) {
	var from cursor
	if err := from.parse(contracts.VerbSchedules, q.Cursor); err != nil {
		return contracts.SchedulePage{}, err
	}
	schedules, next, err := readPage[contracts.ThreadSchedule](ctx, r, contracts.VerbSchedules, q.Limit, `
		SELECT seq, thread, 0, schedule FROM schedules
		WHERE project = ? AND (thread, seq) > (?, ?)
		ORDER BY thread, seq`, project, from.thread, from.rank)
	return contracts.SchedulePage{Schedules: schedules, Next: next}, err
}

// Audit is in the stream's order. By time, an entry from a dispatch replica
// with a slow clock could land behind a reader's cursor.
func (r reader) Audit(ctx context.Context, project string, q contracts.AuditQuery) (contracts.AuditPage, error) {
	var from cursor
	if err := from.parse(contracts.VerbAudit, q.Cursor); err != nil {
		return contracts.AuditPage{}, err
	}
	query := `
		SELECT sequence, thread, seq, entry FROM audit
		WHERE project = ?1 AND (sequence, seq) > (?2, ?3) AND time >= ?4`
	args := []any{project, from.rank, from.number, nanoseconds(q.Since)}
	if q.Thread != "" {
		if no := contracts.CheckName("thread", q.Thread); no != nil {
			return contracts.AuditPage{}, no
		}
		query, args = query+` AND thread = ?5`, append(args, q.Thread)
	}
	query += ` ORDER BY sequence, seq`
	entries, next, err := readPage[contracts.AuditEntry](ctx, r, contracts.VerbAudit, q.Limit, query, args...)
	return contracts.AuditPage{Entries: entries, Next: next}, err
}

// selectProjects hops from each project to the next, where DISTINCT would read every family.
const selectProjects = `
	WITH RECURSIVE projects (name) AS (
		SELECT ''
		UNION ALL
		SELECT (SELECT min(project) FROM families WHERE project > name AND status != '')
		FROM projects WHERE name IS NOT NULL
	)
	SELECT name FROM projects WHERE name != ''`

func (r reader) Projects(ctx context.Context) ([]string, error) {
	projects := []string{}
	err := r.each(ctx, selectProjects, nil, func(rows *sql.Rows) (bool, error) {
		var name string
		err := rows.Scan(&name)
		projects = append(projects, name)
		return true, err
	})
	return projects, err
}

// nanoseconds is UnixNano, but defined for any year.
func nanoseconds(t time.Time) int64 { return t.Sub(time.Unix(0, 0)).Nanoseconds() }

// selectUsage has a row for each agent's runs and tokens, and one for each of its currencies.
const selectUsage = `
	SELECT agent, count(*), CAST(total(input_tokens) AS INTEGER), CAST(total(output_tokens) AS INTEGER),
		CAST(total(cache_reads) AS INTEGER), CAST(total(cache_writes) AS INTEGER), CAST(total(thoughts) AS INTEGER),
		max(partial), '', 0
	FROM runs WHERE project = ?1 AND dispatched_at >= ?2 AND dispatched_at < ?3 GROUP BY agent
	UNION ALL
	SELECT agent, 0, 0, 0, 0, 0, 0, 0, cost.key, total(cost.value)
	FROM runs, json_each(costs) cost
	WHERE project = ?1 AND dispatched_at >= ?2 AND dispatched_at < ?3 GROUP BY agent, cost.key`

func (r reader) Usage(ctx context.Context, project string, q contracts.UsageQuery) (contracts.ProjectUsage, error) {
	since, until := nanoseconds(q.Since), int64(math.MaxInt64)
	if !q.Until.IsZero() {
		until = nanoseconds(q.Until)
	}
	sum := contracts.ProjectUsage{Agents: map[string]contracts.Usage{}}
	if until < since {
		return sum, contracts.Refuse(contracts.CodeInvalid, "until comes before since: swap them, or leave one out")
	}
	err := r.each(ctx, selectUsage, []any{project, since, until}, func(rows *sql.Rows) (bool, error) {
		var (
			agent, currency string
			cost            float64
			u               contracts.Usage
		)
		err := rows.Scan(&agent, &u.Runs, &u.InputTokens, &u.OutputTokens,
			&u.CacheReadTokens, &u.CacheWriteTokens, &u.ThoughtTokens, &u.Partial, &currency, &cost)
		if cost > 0 {
			u.Cost = map[string]float64{currency: cost}
		}
		sum.Usage, sum.Agents[agent] = sum.Plus(u), sum.Agents[agent].Plus(u)
		return true, err
	})
	return sum, err
}

func (r reader) family(ctx context.Context, ref contracts.Ref) (familyRow, error) {
	f := familyRow{state: thread.New(ref)}
	err := r.one(ctx, selectFamily, []any{ref.Project, ref.Thread}, &f.broken, packed(f.state))
	return f, err
}

func (r reader) Thread(ctx context.Context, ref contracts.Ref, child string) (contracts.Thread, error) {
	f, err := r.family(ctx, ref)
	if err != nil {
		return contracts.Thread{}, err
	}
	view, no := f.view(child)
	if no != nil {
		return contracts.Thread{}, cmp.Or[error](r.deleted(ctx, ref), no)
	}
	return view, nil
}

// deleted returns the refusal for a family that was deleted, and otherwise nil.
func (r reader) deleted(ctx context.Context, ref contracts.Ref) error {
	const selectTombstone = `SELECT 1 FROM tombstones WHERE project = ? AND thread = ?`
	return r.each(ctx, selectTombstone, []any{ref.Project, ref.Thread}, func(*sql.Rows) (bool, error) {
		return false, (&thread.Family{Ref: ref, Deleted: true}).Absent()
	})
}

func (r reader) Work(ctx context.Context, ref contracts.Ref, child string, runs int) (model.Work, error) {
	plans, err := r.events(ctx, `
		SELECT event FROM events INDEXED BY plans
		WHERE project = ? AND thread = ? AND child = ? AND type = 'agent.plan' ORDER BY seq DESC LIMIT 1`,
		ref.Project, ref.Thread, child)
	if err != nil {
		return model.Work{}, err
	}
	f, err := r.family(ctx, ref)
	if err != nil {
		return model.Work{}, err
	}
	work := model.Work{Conversation: f.state.Conversation(child, math.MaxUint64)}
	for _, e := range plans {
		if plan, ok := e.Data.(*contracts.AgentPlan); ok {
			work.Plan = plan.Entries
		}
	}
	args := []any{ref.Project, ref.Thread, child, max(runs, 0)}
	err = r.each(ctx, selectRuns+` LIMIT ?`, args, func(rows *sql.Rows) (bool, error) {
		var row run
		err := rows.Scan(packed(&row))
		work.Runs = append(work.Runs, row.Run)
		return true, err
	})
	slices.Reverse(work.Runs)
	return work, err
}

func (r reader) Events(ctx context.Context, ref contracts.Ref, q contracts.EventsQuery) (contracts.EventPage, error) {
	events, err := r.after(ctx, ref, q.After, contracts.PageSize(q.Limit))
	page := contracts.EventPage{Events: events}
	if err != nil {
		return page, err
	}
	// Read second, the family's last event cannot come before the page's.
	const selectLast = `SELECT coalesce(max(seq), 0) FROM events WHERE project = ? AND thread = ?`
	err = r.one(ctx, selectLast, []any{ref.Project, ref.Thread}, &page.Seq)
	if err == nil && page.Seq == 0 {
		return page, cmp.Or[error](r.deleted(ctx, ref), thread.Missing(ref))
	}
	return page, err
}

// after returns as many of the events after a seq as the limit and the budget allow.
func (r reader) after(ctx context.Context, ref contracts.Ref, seq uint64, limit int) ([]contracts.Event, error) {
	const selectAfter = `SELECT event FROM events WHERE project = ? AND thread = ? AND seq > ? ORDER BY seq LIMIT ?`
	events, err := r.events(ctx, selectAfter, ref.Project, ref.Thread, min(seq, math.MaxInt64), limit)
	if err == nil && len(events) == 0 {
		err = r.deleted(ctx, ref)
	}
	return events, err
}

func (r reader) Before(
	ctx context.Context, ref contracts.Ref, child string, seq uint64, limit int,
) (events []contracts.Event, full bool, err error) {
	events, err = r.events(ctx, `
		SELECT event FROM events INDEXED BY events_by_child
		WHERE project = ? AND thread = ? AND child = ? AND seq < ? ORDER BY seq DESC LIMIT ?`,
		ref.Project, ref.Thread, child, min(seq, math.MaxInt64), max(limit, 0))
	slices.Reverse(events)
	return events, len(events) == limit || r.budget.left < 0, err
}

// events uses up the budget of r, which is its caller's own copy.
func (r *reader) events(ctx context.Context, query string, args ...any) ([]contracts.Event, error) {
	if err := r.hasTexts(); err != nil {
		return nil, err
	}
	events := []contracts.Event{}
	err := r.each(ctx, query, args, func(rows *sql.Rows) (bool, error) {
		var e contracts.Event
		column := packed(&e)
		if err := rows.Scan(column); err != nil {
			return false, err
		}
		events = append(events, e)
		return r.budget.take(e, column.size), nil
	})
	return events, err
}
