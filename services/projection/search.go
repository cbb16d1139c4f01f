package projection

import (
	"context"
	"database/sql"
	"math"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// selectHits merges what the index finds with all the replies that are still
// growing. Those are as few as the agents at work.
//
// To match a prefix, FTS5 merges all of its entries before it gives the first, whereas
// it reads whole terms only as far as the page goes. So the unfinished word is spelled
// out, unless it has more than 32 completions.
const selectHits = `
	WITH RECURSIVE completions (term) AS (
		SELECT (SELECT v.term FROM word_list v WHERE v.term >= ?4 LIMIT 1)
		UNION ALL
		SELECT (SELECT v.term FROM word_list v WHERE v.term >= c.term || char(1) LIMIT 1)
		FROM completions c WHERE c.term GLOB ?4 || '*' LIMIT 33
	), last (word) AS (
		SELECT iif(count(*) BETWEEN 1 AND 32, '("' || group_concat(term, '" OR "') || '")', '"' || ?4 || '"*')
		FROM completions WHERE term GLOB ?4 || '*'
	)
	SELECT words.rowid, p.child, p.seq, p.text, f.summary
	FROM words CROSS JOIN passages p ON p.id = words.rowid CROSS JOIN families f USING (project, thread)
	WHERE words MATCH ?1 || (SELECT word FROM last) AND words.rowid < ?2 AND p.project = ?3 AND f.summary IS NOT NULL
	UNION ALL
	SELECT p.id, p.child, p.seq, p.text, f.summary
	FROM passages p INDEXED BY growing_by_age CROSS JOIN families f USING (project, thread)
	WHERE p.growing AND p.id < ?2 AND p.project = ?3 AND f.summary IS NOT NULL
	ORDER BY 1 DESC`

func (r reader) Search(ctx context.Context, project string, query contracts.SearchQuery) (contracts.SearchPage, error) {
	none := contracts.SearchPage{Hits: []contracts.Hit{}}
	switch {
	case strings.TrimSpace(query.Text) == "":
		return none, contracts.Refuse(contracts.CodeInvalid, "text is empty: give the words to search for")
	case len(query.Text) > contracts.MaxSearch:
		return none, contracts.Refuse(contracts.CodeTooLarge, "text has %d bytes: search for at most %d", len(query.Text), contracts.MaxSearch)
	}
	if err := r.hasTexts(); err != nil {
		return none, err
	}
	before, err := r.searchFrom(ctx, project, query.Cursor)
	want := wantedIn(query.Text)
	if err != nil || len(want) == 0 {
		return none, err
	}
	page := newPager[contracts.Hit](r, contracts.VerbSearch, query.Limit)
	finished, unfinished := want.split(project)
	err = r.each(ctx, selectHits, []any{finished, before, project, unfinished}, func(rows *sql.Rows) (bool, error) {
		var (
			id, seq int64
			text    string
			summary []byte
			hit     contracts.Hit
		)
		if err := rows.Scan(&id, &hit.Child, &seq, &text, &summary); err != nil {
			return false, err
		}
		at, all := want.find(text)
		if !all {
			return true, nil
		}
		if err := decodeBlob(summary, &hit.Thread); err != nil {
			return false, err
		}
		hit.Seq, hit.Excerpt = uint64(max(seq, 0)), excerpt(text, at)
		return page.add(hit, len(summary)+len(hit.Excerpt), cursor{rank: seq, thread: hit.Thread.Thread}), nil
	})
	return contracts.SearchPage{Hits: page.items, Next: page.next}, err
}

// searchFrom returns the id of the event that a cursor names. The id itself would
// make a poor cursor, because it counts the events of every project.
func (r reader) searchFrom(ctx context.Context, project, text string) (id int64, err error) {
	if text == "" {
		return math.MaxInt64, nil
	}
	var from cursor
	if err := from.parse(contracts.VerbSearch, text); err != nil {
		return 0, err
	}
	err = r.each(ctx, `SELECT id FROM events WHERE project = ? AND thread = ? AND seq = ?`, []any{project, from.thread, from.rank},
		func(rows *sql.Rows) (bool, error) { return false, rows.Scan(&id) })
	if err == nil && id == 0 {
		return 0, badCursor(contracts.VerbSearch, text)
	}
	return id, err
}
