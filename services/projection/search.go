package projection

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"iter"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/conversation"
	"github.com/belay-run/belay/internal/wording"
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
		return 0, api.BadCursor(contracts.VerbSearch, text)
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

// passageBytes is the size from which a reply goes on in a new passage. Each batch
// that adds to a passage rewrites it.
const passageBytes = 32 << 10

// titleKey stands where a message has its id. No id has a newline.
const titleKey = "\ntitle"

// passage is what a search can find: a title, a message, or one of the agent's up to
// its next thought. That is indexed once, when it has stopped growing.
type passage struct {
	id      int64
	ref     contracts.Ref
	child   string
	seq     uint64
	message string
	// draft is set while the agent can take it back.
	draft   bool
	growing bool
	text    string
}

// passages renders what one batch adds to a family's conversation into the search index.
type passages struct {
	tx  *tx
	ref contracts.Ref
	// fold begins anew with each batch. Nothing that is indexed depends on earlier events.
	fold conversation.Fold
	// replies has the growing reply of each child that the batch has touched, or nil if that has none.
	replies map[string]*passage
	// draftless is set for a child that is known to have no draft among the rows.
	draftless map[string]bool
	// finished have yet to be indexed.
	finished []*passage
}

func newPassages(tx *tx, ref contracts.Ref) *passages {
	return &passages{tx: tx, ref: ref, replies: map[string]*passage{}, draftless: map[string]bool{}}
}

// add notes what an event says. Id is the event's row, and rest ends its commit.
func (ps *passages) add(id int64, e contracts.Event, rest []contracts.Event) {
	item := ps.fold.Add(e)
	ps.settleDraft(e.Child, item.Draft)
	p := &passage{id: id, ref: ps.ref, child: e.Child, seq: e.Seq}
	switch part := item.Part.(type) {
	case conversation.Title:
		if !part.First {
			ps.forget(e.Child, titleKey)
		}
		if !part.First || !repeatsMessage(part.Text, e.Child, rest) {
			p.message, p.text = titleKey, part.Text
		}
	case conversation.Message:
		if part.Stage == conversation.Edited || part.Stage == conversation.Removed {
			ps.forget(e.Child, part.ID)
		}
		if part.Stage == conversation.Edited || part.Stage == conversation.Queued && wording.StandIn(part.Message) == "" {
			p.message, p.text = part.ID, part.Text
		}
	case conversation.Text:
		if part.Stream == conversation.Thought {
			ps.finishReply(e.Child)
		}
		if part.Stream == conversation.Reply && part.Text != "" {
			p.draft, p.growing, p.text = true, true, part.Text
			ps.extendReply(p)
			return
		}
	}
	if p.text != "" {
		ps.finish(p)
	}
}

// settleDraft keeps or drops the passages of the agent's message, if that has ended.
func (ps *passages) settleDraft(child string, draft conversation.Draft) {
	const drafts = ` WHERE project = ? AND thread = ? AND child = ? AND draft`
	owner := []any{ps.ref.Project, ps.ref.Thread, child}
	switch draft {
	case conversation.DraftGoesOn:
	case conversation.DraftEnds:
		if reply := ps.reply(child); reply != nil {
			reply.draft = false
		}
		ps.finishReply(child)
		if !ps.draftless[child] {
			ps.draftless[child] = true
			ps.tx.exec(`UPDATE passages INDEXED BY drafts SET draft = 0`+drafts, owner...)
		}
	case conversation.DraftRetracted:
		ps.replies[child] = nil
		const selectDraft = `SELECT id, growing, text FROM passages INDEXED BY drafts` + drafts
		var p passage
		for ps.tx.lookUp(selectDraft, owner, &p.id, &p.growing, &p.text) {
			ps.drop(p)
		}
	}
}

// repeatsMessage reports whether a title only repeats the first message, which would then be found twice.
func repeatsMessage(title, child string, rest []contracts.Event) bool {
	title = strings.TrimSuffix(title, "…")
	return slices.ContainsFunc(rest, func(e contracts.Event) bool {
		m, ok := e.Data.(*contracts.MessageQueued)
		return ok && e.Child == child && strings.HasPrefix(strings.Join(strings.Fields(m.Text), " "), title)
	})
}

// reply returns a child's growing reply, or nil.
func (ps *passages) reply(child string) *passage {
	const selectGrowing = `
		SELECT id, seq, text FROM passages INDEXED BY growing_by_child
		WHERE project = ? AND thread = ? AND child = ? AND growing`
	p, known := ps.replies[child]
	if !known {
		p = &passage{ref: ps.ref, child: child, draft: true, growing: true}
		if !ps.tx.lookUp(selectGrowing, []any{ps.ref.Project, ps.ref.Thread, child}, &p.id, &p.seq, &p.text) {
			p = nil
		}
		ps.replies[child] = p
	}
	return p
}

func (ps *passages) extendReply(chunk *passage) {
	switch reply := ps.reply(chunk.child); {
	case reply == nil:
		ps.replies[chunk.child] = chunk
	case len(reply.text) < passageBytes:
		reply.text += chunk.text
	default:
		// The last word may go on in the chunk, so it moves there, unless it is all there is.
		whole := cmp.Or(strings.TrimRightFunc(reply.text, inWord), reply.text)
		reply.text, chunk.text = whole, reply.text[len(whole):]+chunk.text
		ps.replies[chunk.child] = chunk
		ps.finish(reply)
	}
}

func (ps *passages) finishReply(child string) {
	if reply := ps.reply(child); reply != nil {
		ps.replies[child] = nil
		ps.finish(reply)
	}
}

func (ps *passages) finish(p *passage) {
	if p.draft {
		ps.draftless[p.child] = false
	}
	p.growing, ps.finished = false, append(ps.finished, p)
	ps.write(p)
}

// save writes the replies that are still growing.
func (ps *passages) save() {
	for _, reply := range ps.replies {
		if reply != nil {
			ps.write(reply)
		}
	}
}

func (ps *passages) write(p *passage) {
	ps.tx.exec(`REPLACE INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		p.id, p.ref.Project, p.ref.Thread, p.child, p.seq, p.message, p.draft, p.growing, p.text)
}

// forget drops the passage of a queued message, or of a title.
func (ps *passages) forget(child, message string) {
	const selectLatest = `
		SELECT id, text FROM passages
		WHERE project = ? AND thread = ? AND child = ? AND message = ? AND message != '' ORDER BY id DESC LIMIT 1`
	var p passage
	if ps.tx.lookUp(selectLatest, []any{ps.ref.Project, ps.ref.Thread, child, message}, &p.id, &p.text) {
		ps.drop(p)
	}
}

// dropAll must come before the family's events are deleted, as a passage has the id of one of those.
func (ps *passages) dropAll() {
	const selectNext = `
		SELECT p.id, e.seq, p.growing, p.text FROM events e CROSS JOIN passages p USING (id)
		WHERE e.project = ? AND e.thread = ? AND e.seq > ? ORDER BY e.seq LIMIT 1`
	var p passage
	for ps.tx.lookUp(selectNext, []any{ps.ref.Project, ps.ref.Thread, p.seq}, &p.id, &p.seq, &p.growing, &p.text) {
		ps.drop(p)
	}
}

// drop removes a passage and its words. The index keeps no text, so it has to be
// told exactly what it was given.
func (ps *passages) drop(p passage) {
	if i := slices.IndexFunc(ps.finished, func(other *passage) bool { return other.id == p.id }); i >= 0 {
		ps.finished = slices.Delete(ps.finished, i, i+1)
	} else if !p.growing {
		ps.tx.exec(`INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)`, p.id, terms(ps.ref.Project, p.text))
	}
	ps.tx.exec(`DELETE FROM passages WHERE id = ?`, p.id)
}

// index adds the words of a whole batch's passages.
func index(tx *tx, finished []*passage) {
	// FTS5 writes a segment whenever an id is lower than the one before.
	slices.SortFunc(finished, func(a, b *passage) int { return cmp.Compare(a.id, b.id) })
	for _, p := range finished {
		tx.exec(`INSERT INTO words (rowid, terms) VALUES (?, ?)`, p.id, terms(p.ref.Project, p.text))
	}
}

// inWord reports whether r joins its neighbours in a word.
func inWord(r rune) bool {
	return (unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r)) && !standsAlone(r)
}

// standsAlone reports whether r is of a script that has no spaces between its words.
func standsAlone(r rune) bool {
	return r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana)
}

// words yields each word of a text, without case and accents, and where it begins.
func words(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(text); {
			r, size := utf8.DecodeRuneInString(text[at:])
			if inWord(r) {
				size = len(text[at:]) - len(strings.TrimLeftFunc(text[at:], inWord))
			}
			if inWord(r) || standsAlone(r) {
				if word := plain(text[at : at+size]); word != "" && !yield(at, word) {
					return
				}
			}
			at += size
		}
	}
}

func plain(word string) string {
	return strings.Map(func(r rune) rune {
		if r >= '\u0300' && r <= '\u036f' { // The combining accents.
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFD.String(word))
}

// scope begins every term of a project. Projects thus share no entry of the index,
// and a search does no work for the matches of another.
func scope(project string) string {
	sum := sha256.Sum256([]byte(project))
	return hex.EncodeToString(sum[:6])
}

// terms is a text as the index takes it.
func terms(project, text string) string {
	var all strings.Builder
	prefix := " " + scope(project)
	for _, word := range words(text) {
		all.WriteString(prefix)
		all.WriteString(word)
	}
	return all.String()
}
