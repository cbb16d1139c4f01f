package projection

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// history is a database, and commits for it that are a second apart.
type history struct {
	testing.TB
	reader
	commits []commit
	folded  int
	seqs    map[contracts.Ref]uint64
}

func newHistory(tb testing.TB) *history {
	tb.Helper()
	s, _, err := openDatabase(tb.Context(), filepath.Join(tb.TempDir(), "lists.db"), 1)
	require.NoError(tb, err)
	tb.Cleanup(s.close)
	h := &history{TB: tb, reader: newReader(), seqs: map[contracts.Ref]uint64{}}
	h.attach(&follower{db: s})
	return h
}

func (h *history) add(ref contracts.Ref, data ...contracts.Payload) {
	var record journal.Record
	for _, d := range data {
		h.seqs[ref]++
		record.Events = append(record.Events, contracts.Event{
			Seq: h.seqs[ref], Time: time.Unix(int64(len(h.commits)), 0), Type: contracts.TypeOf(d), Run: "r1", Data: d,
		})
	}
	record.Version, record.Seq = contracts.FormatVersion, h.seqs[ref]
	body, err := contracts.MessagePack.Marshal(record)
	require.NoError(h, err)
	h.commits = append(h.commits, commit{ref: ref, sequence: uint64(len(h.commits)) + 1, body: body})
}

// unredacted stands for journals without holes.
type unredacted struct{ journals }

func (unredacted) UpTo(_ context.Context, _ contracts.Ref, _ uint64, next journal.Stored) iter.Seq2[journal.Stored, error] {
	return func(yield func(journal.Stored, error) bool) { yield(next, nil) }
}

func (h *history) fold(size int) {
	r := h.follower.Load()
	for batch := range slices.Chunk(h.commits[h.folded:], size) {
		added, err := r.db.fold(h.Context(), slog.Default(), unredacted{}, batch)
		require.NoError(h, err)
		r.feeds.publish(added)
	}
	h.folded = len(h.commits)
}

func (h *history) begin(ref contracts.Ref, agent, title, text string) {
	m := contracts.Message{ID: "m1", Text: text}
	h.add(ref, &contracts.ThreadCreated{Setup: contracts.Setup{Agent: agent, Title: title}}, &contracts.MessageQueued{Message: m}, &contracts.RunDispatched{Message: m.ID})
	h.add(ref, &contracts.RunStarted{Epoch: 1}, &contracts.MessageDelivered{Message: m})
}

func say(text string) contracts.Payload { return &contracts.AgentText{Text: text} }

func story(tb testing.TB) *history {
	tb.Helper()
	h, a := newHistory(tb), ref("a")
	h.begin(a, "shell", "Café menu", "fix the parser")
	h.add(a, say("The tok"), &contracts.AgentUsage{InputTokens: 5, Cost: 1, Currency: "USD"})
	h.add(a, say("enizer is NEAR done"), &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "c"}})
	h.add(a, &contracts.MessageQueued{Message: contracts.Message{ID: "m2", Text: "draft"}})
	h.add(a, &contracts.MessageEdited{Message: contracts.Message{ID: "m2", Text: "final"}}, &contracts.ToolEnded{Call: "c"})
	h.add(a, &contracts.AgentPlan{Entries: []contracts.PlanEntry{{Text: "step"}}}, &contracts.AgentUsage{OutputTokens: 2, Cost: 3, Currency: "USD"})
	h.add(a, &contracts.RunEnded{Outcome: contracts.RunCompleted})
	h.begin(ref("b"), "other", "parser again", "parser again")
	h.add(ref("b"), say(strings.Repeat("x ", passageBytes)+"unfin"))
	h.add(ref("b"), say("ished"))
	h.begin(contracts.Ref{Project: "else", Thread: "a"}, "shell", "", "secret parser")
	return h
}

func TestSearchFindsWholeWordsInOneProject(t *testing.T) {
	h := story(t)
	h.fold(1)
	for text, want := range map[string]string{
		"parser": "ba", "PARS": "ba", "pars fix": "", "cafe": "a", "tokenizer": "a", "enizer": "", "unfinished": "b", "draft": "", "final": "a",
		"secret": "", `"NEAR( -tokenizer:* ` + "\x00done": "a", "fix OR again": "", "*": "",
	} {
		found, query := "", contracts.SearchQuery{Text: text, ListQuery: contracts.ListQuery{Limit: 1}}
		for more := true; more; more = query.Cursor != "" {
			page, err := h.Search(t.Context(), "web", query)
			require.NoError(t, err, text)
			for _, hit := range page.Hits {
				found += hit.Thread.Thread
			}
			query.Cursor = page.Next
		}
		assert.Equal(t, want, found, text)
	}
}

func TestARepeatedWordIsSearchedForOnce(t *testing.T) {
	assert.Equal(t, keywords{"a", "b", "a"}, keywordsIn(strings.Repeat("b A ", 250)))
}

func TestSearchFindsEveryCompletionHoweverManyThereAre(t *testing.T) {
	for _, endings := range []int{1, 2, 32, 33, 34} {
		h := newHistory(t)
		h.begin(ref("before"), "agent", "", "ticke")
		h.begin(ref("after"), "agent", "", "ticks")
		for n := range endings {
			h.begin(ref(fmt.Sprint("t", n)), "agent", "", "mend ticket"+strings.Repeat("я", n))
		}
		h.fold(batchSize)
		for _, text := range []string{"ticket", "mend ticket"} {
			page, err := h.Search(t.Context(), "web", contracts.SearchQuery{Text: text})
			require.NoError(t, err)
			assert.Len(t, page.Hits, endings, text)
		}
	}
}

func TestAFamilyIsReadFromItsRows(t *testing.T) {
	h := story(t)
	h.fold(1)
	work, err := h.Work(t.Context(), ref("a"), "", 5)
	require.NoError(t, err)
	assert.Equal(t, model.Work{
		Conversation: []wire.Span{{Through: math.MaxUint64}},
		Plan:         []contracts.PlanEntry{{Text: "step"}},
		Runs: []model.Run{{
			ID: "r1", Outcome: contracts.RunCompleted, Since: time.Unix(0, 0).UTC(), Starting: time.Second, Thinking: 4 * time.Second, Tools: 2 * time.Second,
		}},
	}, work)
	usage, err := h.Usage(t.Context(), "web", contracts.UsageQuery{Until: time.Unix(1, 0)})
	require.NoError(t, err)
	// The story's node does not say how much its agent reports.
	assert.Equal(t, contracts.Usage{Runs: 1, InputTokens: 5, OutputTokens: 2, Cost: map[string]float64{"USD": 3}, Partial: true}, usage.Usage)
	usage, err = h.Usage(t.Context(), "web", contracts.UsageQuery{Since: time.Unix(1, 0)})
	require.NoError(t, err)
	assert.Equal(t, map[string]contracts.Usage{"other": {Runs: 1}}, usage.Agents)

	page, err := h.Events(t.Context(), ref("a"), contracts.EventsQuery{After: 2, Limit: 2})
	require.NoError(t, err)
	before, _, err := h.Before(t.Context(), ref("a"), "", 5, 2)
	require.NoError(t, err)
	assert.Len(t, before, 2)
	assert.Equal(t, contracts.EventPage{Events: before, Seq: h.seqs[ref("a")]}, page)

	threads, err := h.Threads(t.Context(), "web", contracts.ThreadsQuery{Agent: "other"})
	require.NoError(t, err)
	b, err := h.Thread(t.Context(), ref("b"), "")
	require.NoError(t, err)
	assert.Equal(t, []contracts.Summary{b.Summary}, threads.Threads)
	projects, err := h.Projects(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"else", "web"}, projects)
}

func TestTheRowsDoNotDependOnTheBatches(t *testing.T) {
	dump := func(size int) (all []string) {
		h := story(t)
		h.fold(size)
		s := h.follower.Load().db
		require.NoError(t, s.commit(t.Context(), func(tx *tx) { tx.exec(`CREATE VIRTUAL TABLE indexed_words USING fts5vocab (words, instance)`) }))
		for _, table := range strings.Fields("progress families events passages indexed_words runs requests audit schedules") {
			rows, err := s.pool.QueryContext(t.Context(), `SELECT * FROM `+table) //nolint:gosec,sqlclosecheck // The names are above, and the rows are read to their end.
			require.NoError(t, err)
			for rows.Next() {
				names, _ := rows.Columns()
				values, into := make([]any, len(names)), make([]any, len(names))
				for i := range values {
					into[i] = &values[i]
				}
				require.NoError(t, rows.Scan(into...))
				all = append(all, fmt.Sprint(table, values))
			}
			require.NoError(t, rows.Err())
		}
		slices.Sort(all)
		return all
	}
	live := dump(1)
	for _, size := range []int{2, 3, 5, batchSize} {
		assert.Equal(t, live, dump(size), "batches of %d", size)
	}
}

func TestWatchersGetEachEventOnceUntilARebuild(t *testing.T) {
	const last = 5 + 100
	h := newHistory(t)
	h.begin(ref("a"), "shell", "", "go")
	var watchers errgroup.Group
	for i := range uint64(50) {
		watchers.Go(func() error {
			seq := 2 * i
			for events, err := range h.Follow(t.Context(), ref("a"), seq) {
				if err != nil {
					return err
				}
				for _, e := range events {
					seq++
					assert.Equal(t, seq, e.Seq)
				}
				if seq >= last {
					break
				}
			}
			return nil
		})
	}
	for range 100 {
		h.add(ref("a"), say(strings.Repeat("word ", 1000)))
	}
	h.fold(7)
	require.NoError(t, watchers.Wait())

	var ended error
	for _, ended = range h.Follow(t.Context(), ref("a"), last-1) {
		if ended == nil {
			watchers.Go(func() error { h.detach(); return nil })
		}
	}
	require.NoError(t, watchers.Wait())
	assert.ErrorContains(t, ended, "rebuilt")
}

func TestAReaderGetsALongThreadInSmallParts(t *testing.T) {
	const chunk, last = 8 << 10, 5 + 200
	h := newHistory(t)
	h.begin(ref("a"), "shell", "", "go")
	h.follower.Load().feeds.subscribe(ref("a")) // So the last events come from the feed, and the others from the database.
	for range 200 {
		h.add(ref("a"), say(strings.Repeat("-", chunk)))
	}
	h.fold(batchSize)
	seq := uint64(5)
	for events, err := range h.Follow(t.Context(), ref("a"), seq) {
		require.NoError(t, err)
		require.LessOrEqual(t, len(events), batchBytes/chunk)
		require.Equal(t, seq+1, events[0].Seq)
		if seq += uint64(len(events)); seq == last {
			break
		}
	}
	page, err := h.Events(t.Context(), ref("a"), contracts.EventsQuery{After: 5, Limit: 1000})
	require.NoError(t, err)
	assert.InDelta(t, contracts.MaxPageBytes/chunk, len(page.Events), 2)
	latest, full, err := h.Before(t.Context(), ref("a"), "", last+1, 1000)
	require.NoError(t, err)
	assert.True(t, full)
	assert.InDelta(t, contracts.MaxPageBytes/chunk, len(latest), 2)
	_, full, err = h.Before(t.Context(), ref("a"), "", 10, 1000)
	require.NoError(t, err)
	assert.False(t, full)
}

func TestAReplicaLagsUntilItReachesWhatItSaw(t *testing.T) {
	var b backlog
	var out strings.Builder
	log, began := slog.New(slog.NewTextHandler(&out, nil)), time.Now()
	later := began.Add(2 * lagAfter)
	b.saw(9, began)
	assert.False(t, b.progress(0, began).Lagging)
	b.reached(log, 4, later)
	assert.Equal(t, model.Progress{Applied: 4, Stored: 9, Lagging: true}, b.progress(4, later))
	assert.Contains(t, out.String(), "applied=4 stored=9")
	b.reached(log, 9, later)
	assert.False(t, b.progress(9, later).Lagging)
}

func TestSearchAndUsageAreServedOverNATS(t *testing.T) {
	w := newWorld(t)
	w.start()
	sent := w.send(ref("a"))
	assert.Equal(t, []contracts.Hit{{Thread: sent, Seq: 2, Excerpt: "hello"}}, answer[contracts.SearchPage](w, contracts.VerbSearch, `{"text": "hel"}`).Hits)
	assert.EqualValues(t, 1, answer[contracts.ProjectUsage](w, contracts.VerbUsage, "").Runs)
}
