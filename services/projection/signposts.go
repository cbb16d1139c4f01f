package projection

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// A signpost is a row of words_idx, by which FTS5 finds a page of a segment. It has the
// start of what was once the page's first term, and secure-delete leaves it as it is.
// Any text will do that is above the terms before the page, and not above those on it.
type signpost struct {
	segment int64
	term    string
}

// mainIndex goes before each term in words_idx.
const mainIndex = "0"

// vocabulary is a set of terms.
type vocabulary map[string]struct{}

func (v vocabulary) add(project, text string) {
	for term := range strings.FieldsSeq(terms(project, text)) {
		v[term] = struct{}{}
	}
}

// addDrafts adds a family's messages as they were before any edit or removal.
func (v vocabulary) addDrafts(ctx context.Context, w *writer, ref contracts.Ref) error {
	const query = `SELECT event FROM events WHERE project = ? AND thread = ? AND type IN ('message.queued', 'message.edited')`
	return w.eachRow(ctx, query, []any{ref.Project, ref.Thread}, func(rows *sql.Rows) error {
		var (
			blob []byte
			e    contracts.Event
		)
		if err := rows.Scan(&blob); err != nil {
			return err
		}
		err := decodeBlob(blob, &e)
		switch data := e.Data.(type) {
		case *contracts.MessageQueued:
			v.add(ref.Project, data.Text)
		case *contracts.MessageEdited:
			v.add(ref.Project, data.Text)
		default:
		}
		return err
	})
}

// repaintSignposts takes terms that have left the index off its signposts.
func (w *writer) repaintSignposts(ctx context.Context, dropped vocabulary) error {
	if len(dropped) == 0 {
		return nil
	}
	if err := w.exec(ctx, `INSERT INTO words (words) VALUES ('flush')`); err != nil {
		return err
	}
	sorted := slices.Sorted(maps.Keys(dropped))
	var suspects []signpost
	err := w.eachRow(ctx, `SELECT segid, substr(term, 2) FROM words_idx WHERE length(term) > 1`, nil, func(rows *sql.Rows) error {
		var s signpost
		err := rows.Scan(&s.segment, &s.term)
		if i, _ := slices.BinarySearch(sorted, s.term); i < len(sorted) && strings.HasPrefix(sorted[i], s.term) {
			suspects = append(suspects, s)
		}
		return err
	})
	for _, s := range suspects {
		if err == nil {
			err = w.repaint(ctx, s)
		}
	}
	return err
}

// repaint gives a signpost the next term that the index still has. If that lies past
// the next signpost, there is nothing left to find by this one.
func (w *writer) repaint(ctx context.Context, s signpost) error {
	var next, limit string
	found, err := w.lookUp(ctx, `SELECT term FROM word_list WHERE term >= ? LIMIT 1`, []any{s.term}, &next)
	if err != nil || strings.HasPrefix(next, s.term) {
		return err
	}
	key := []byte(mainIndex + s.term)
	limited, err := w.lookUp(ctx, `SELECT term FROM words_idx WHERE segid = ? AND term > ? ORDER BY term LIMIT 1`, []any{s.segment, key}, &limit)
	switch {
	case err != nil:
		return err
	case !found || limited && mainIndex+next >= limit:
		return w.exec(ctx, `DELETE FROM words_idx WHERE segid = ? AND term = ?`, s.segment, key)
	}
	return w.exec(ctx, `UPDATE words_idx SET term = ? WHERE segid = ? AND term = ?`, []byte(mainIndex+next), s.segment, key)
}
