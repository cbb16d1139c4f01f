package projection

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
	"unicode"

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
		return none, contracts.Refuse(contracts.CodeTooLarge,
			"text has %d bytes: search for at most %d", len(query.Text), contracts.MaxSearch)
	}
	if err := r.hasTexts(); err != nil {
		return none, err
	}
	before, err := r.searchFrom(ctx, project, query.Cursor)
	want := keywordsIn(query.Text)
	if err != nil || len(want) == 0 {
		return none, err
	}
	page := newPager[contracts.Hit](r, contracts.VerbSearch, query.Limit)
	finished, unfinished := want.split(project)
	err = r.each(ctx, selectHits, []any{finished, before, project, unfinished}, func(rows *sql.Rows) (bool, error) {
		var (
			id, seq int64
			text    string
			summary any
			hit     contracts.Hit
		)
		if err := rows.Scan(&id, &hit.Child, &seq, &text, &summary); err != nil {
			return false, err
		}
		at, all := want.find(text)
		if !all {
			return true, nil
		}
		thread := packed(&hit.Thread) // It is decoded only now, as most growing replies are no hit.
		if err := thread.Scan(summary); err != nil {
			return false, err
		}
		hit.Seq, hit.Excerpt = uint64(max(seq, 0)), excerpt(text, at)
		return page.add(hit, thread.size+len(hit.Excerpt), cursor{rank: seq, thread: hit.Thread.Thread}), nil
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
	const selectID = `SELECT id FROM events WHERE project = ? AND thread = ? AND seq = ?`
	err = r.one(ctx, selectID, []any{project, from.thread, from.rank}, &id)
	if err == nil && id == 0 {
		return 0, badCursor(contracts.VerbSearch, text)
	}
	return id, err
}

// keywords are the words of a search. The last may be unfinished. The others are sorted,
// and each is there once, or the index would be read again for every repeat.
type keywords []string

func keywordsIn(text string) (w keywords) {
	for _, word := range words(text) {
		w = append(w, word)
	}
	if len(w) == 0 {
		return nil
	}
	finished, last := w[:len(w)-1], w[len(w)-1]
	slices.Sort(finished)
	return append(slices.Compact(finished), last)
}

// split returns the start of an expression in FTS5's syntax, of which a word can
// hold none, and the term that is left to complete.
func (w keywords) split(project string) (finished, unfinished string) {
	var all strings.Builder
	prefix := scope(project)
	for _, word := range w[:len(w)-1] {
		all.WriteString(`"` + prefix + word + `" AND `)
	}
	return all.String(), prefix + w[len(w)-1]
}

// find reports whether a text has all the words, and where the first of them is.
func (w keywords) find(text string) (first int, all bool) {
	first, found, last := len(text), make([]bool, len(w)), len(w)-1
	for at, word := range words(text) {
		if i, is := slices.BinarySearch(w[:last], word); is {
			first, found[i] = min(first, at), true
		}
		if strings.HasPrefix(word, w[last]) {
			first, found[last] = min(first, at), true
		}
		if found[last] && !slices.Contains(found, false) {
			return first, true
		}
	}
	return 0, false
}

// excerpt is one line of the text around a place in it.
func excerpt(text string, at int) string {
	const lead, size = 60, 240
	if at > lead {
		_, before, _ := strings.Cut(text[at-lead:at], " ")
		text = "…" + before + text[at:]
	}
	return strings.Join(strings.FieldsFunc(contracts.Abridge(text, size), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r)
	}), " ")
}
