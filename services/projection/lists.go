package projection

import (
	"context"
	"database/sql"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// Each list yields a row's cursor, and then its item.
const (
	selectThreads = `
		SELECT updated_at, thread, 0, summary FROM families
		WHERE project = ? AND (updated_at, thread) < (?, ?) AND summary IS NOT NULL`
	latestFirst    = ` ORDER BY updated_at DESC, thread DESC`
	selectRequests = `
		SELECT raised_at, thread, number, request FROM requests
		WHERE project = ? AND (raised_at, thread, number) > (?, ?, ?)
		ORDER BY raised_at, thread, number`
)

var statuses = []string{
	string(contracts.StatusIdle), string(contracts.StatusStarting), string(contracts.StatusRunning), string(contracts.StatusWaiting),
	string(contracts.StatusStopping), string(contracts.StatusPaused), string(contracts.StatusQuarantined), string(contracts.StatusArchived),
}

func (r reader) Threads(ctx context.Context, project string, query contracts.ThreadsQuery) (page contracts.ThreadPage, err error) {
	from := cursor{rank: math.MaxInt64}
	if err := from.parse(contracts.VerbThreads, query.Cursor); err != nil {
		return page, err
	}
	statement, args := selectThreads, []any{project, from.rank, from.thread}
	if status := strings.ToLower(strings.TrimSpace(string(query.Status))); status != "" {
		if !slices.Contains(statuses, status) {
			return page, contracts.Refuse(contracts.CodeInvalid, "status is %q: use one of %s",
				contracts.Abridge(string(query.Status), contracts.MaxName), strings.Join(statuses, ", "))
		}
		statement, args = statement+` AND status = ?`, append(args, status)
	} else if query.Node == "" {
		statement += ` AND status != 'archived'`
	}
	if query.Node != "" {
		if no := contracts.CheckName("node", query.Node); no != nil {
			return page, no
		}
		statement, args = statement+` AND thread IN (SELECT thread FROM folders WHERE project = ? AND node = ?)`, append(args, project, query.Node)
	}
	if query.Agent != "" {
		if no := contracts.CheckName("agent", query.Agent); no != nil {
			return page, no
		}
		statement, args = statement+` AND agent = ?`, append(args, query.Agent)
	}
	page.Threads, page.Next, err = readPage[contracts.Summary](ctx, r, contracts.VerbThreads, query.Limit, statement+latestFirst, args...)
	return page, err
}

func (r reader) Requests(ctx context.Context, project string, query contracts.ListQuery) (page contracts.RequestPage, err error) {
	from := cursor{rank: math.MinInt64}
	if err := from.parse(contracts.VerbRequests, query.Cursor); err != nil {
		return page, err
	}
	page.Requests, page.Next, err = readPage[contracts.Request](ctx, r, contracts.VerbRequests, query.Limit,
		selectRequests, project, from.rank, from.thread, from.number)
	return page, err
}

func (r reader) Open(ctx context.Context, project string) (n int, err error) {
	err = r.each(ctx, `SELECT count(*) FROM requests WHERE project = ?`, []any{project},
		func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&n) })
	return n, err
}

// selectProjects hops from each project to the next, where DISTINCT would read every family.
const selectProjects = `
	WITH RECURSIVE projects (name) AS (
		SELECT ''
		UNION ALL
		SELECT (SELECT min(project) FROM families WHERE project > name AND status != '') FROM projects WHERE name IS NOT NULL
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

// cursor is a row's place in its list. It comes from the journal alone, so it
// holds on every replica, and after the row has gone.
type cursor struct {
	// rank is a time, or a sequence in the stream or in a family.
	rank   int64
	thread string
	number int
}

func (c *cursor) format(list contracts.Verb) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s %d %s %d", list, c.rank, c.thread, c.number))
}

// parse leaves c as it is if text is empty.
func (c *cursor) parse(list contracts.Verb, text string) error {
	if text == "" {
		return nil
	}
	plain, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		_, err = fmt.Sscanf(string(plain), string(list)+" %d %s %d", &c.rank, &c.thread, &c.number)
	}
	if err != nil {
		return badCursor(list, text)
	}
	return nil
}

func badCursor(list contracts.Verb, text string) error {
	return contracts.Refuse(contracts.CodeInvalid, `%q is no cursor for %s: give "next" from the page before, or none for the first page`,
		contracts.Abridge(text, contracts.MaxName), list)
}

// pager takes as many items as the limit and the answer's room allow, and gives
// a cursor if more follow.
type pager[T any] struct {
	room
	list  contracts.Verb
	limit int
	items []T
	last  cursor
	next  string
}

func newPager[T any](r reader, list contracts.Verb, limit uint) *pager[T] {
	return &pager[T]{room: r.room, list: list, limit: contracts.PageSize(limit), items: []T{}}
}

// add reports whether the item fits. The first always does.
func (p *pager[T]) add(item T, stored int, at cursor) bool {
	if !p.take(item, stored) && len(p.items) > 0 || len(p.items) == p.limit {
		p.next = p.last.format(p.list)
		return false
	}
	p.items, p.last = append(p.items, item), at
	return true
}

func readPage[T any](ctx context.Context, r reader, list contracts.Verb, limit uint, query string, args ...any) (items []T, next string, err error) {
	page := newPager[T](r, list, limit)
	err = r.each(ctx, query, args, func(rows *sql.Rows) (bool, error) {
		var (
			at   cursor
			blob []byte
			item T
		)
		if err := rows.Scan(&at.rank, &at.thread, &at.number, &blob); err != nil {
			return false, err
		}
		if err := decodeBlob(blob, &item); err != nil {
			return false, err
		}
		return page.add(item, len(blob), at), nil
	})
	return page.items, page.next, err
}
