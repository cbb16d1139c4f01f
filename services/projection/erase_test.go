package projection

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// doom adds a family with a row in every table, and then its tombstone. All that
// was said in it has the word zebra.
func (h *history) doom(doomed contracts.Ref) {
	h.begin(doomed, "shell", "zebra title", "zebra parser")
	h.add(doomed, &contracts.MessageQueued{Message: contracts.Message{ID: "m2", Text: "zebradraft"}})
	h.add(doomed, &contracts.MessageEdited{Message: contracts.Message{ID: "m2", Text: "zebrafinal"}})
	h.add(doomed, &contracts.MessageQueued{Message: contracts.Message{ID: "m3", Text: "zebraremoved"}})
	h.add(doomed, &contracts.MessageRemoved{Message: contracts.Message{ID: "m3"}})
	for i := range 60 {
		h.add(doomed, say(fmt.Sprint("zebra", i, strings.Repeat(" stripe", 20*i))), &contracts.AgentThought{Text: "zebra"})
	}
	for _, id := range []string{"q1", "q2"} {
		h.add(doomed, &contracts.RequestRaised{Ask: contracts.Ask{ID: id, Kind: contracts.KindApproval, Action: contracts.Action{Command: "rm zebra"}}})
	}
	h.add(doomed, &contracts.RequestSettled{Request: "q1", Reason: "zebra"}, &contracts.AgentUsage{InputTokens: 7})
	h.add(doomed, &contracts.ScheduleAdded{Scheduled: contracts.Scheduled{ID: "zebra"}}, say("zebragrowing"))
	h.add(doomed, &contracts.RequestSettled{Request: "q2"}, &contracts.ThreadDeleted{})
}

func (h *history) scan(query string, columns ...any) {
	h.Helper()
	require.NoError(h, h.one(h.Context(), query, nil, columns...))
}

// census counts the rows of each table, and of the index those with a word that only the doomed have.
func (h *history) census() map[string]int {
	counts := map[string]int{}
	for _, rows := range []string{
		"families", "events", "passages", "runs", "requests", "audit", "schedules",
		"words('" + scope("web") + "zebra*')",
	} {
		var n int
		h.scan(`SELECT count(*) FROM `+rows, &n)
		counts[rows] = n
	}
	return counts
}

// bytesOnDisk are those of the database and its log.
func (h *history) bytesOnDisk() (all []byte) {
	var path string
	h.scan(`SELECT file FROM pragma_database_list`, &path)
	files, err := filepath.Glob(path + "*")
	require.NoError(h, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(h, err)
		all = append(all, content...)
	}
	return all
}

func requireDeleted(t *testing.T, err error) {
	t.Helper()
	var no *contracts.Refusal
	require.ErrorAs(t, err, &no)
	require.Equal(t, contracts.CodeDeleted, no.Code)
}

func TestADeletedFamilyLeavesNoText(t *testing.T) {
	spared := story(t)
	spared.fold(batchSize)
	for name, replica := range map[string]struct {
		batch int
		// It misses the first half of the commits before the tombstone, or the second.
		first, second bool
	}{
		"live": {batch: 1}, "in one batch": {batch: batchSize}, "in small batches": {batch: 7},
		"rebuilt after the purge": {7, true, true}, "overtaken by the purge": {7, false, true}, "rebuilt during the purge": {7, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			h, doomed := story(t), ref("doomed")
			begin := len(h.commits)
			h.doom(doomed)
			half := (begin + len(h.commits)) / 2
			if replica.second {
				h.commits = slices.Delete(h.commits, half, len(h.commits)-1)
			}
			if replica.first {
				h.commits = slices.Delete(h.commits, begin, half)
			}
			h.fold(replica.batch)

			want, got := spared.census(), h.census()
			if !replica.first && !replica.second {
				want["runs"], want["audit"] = want["runs"]+1, want["audit"]+2
			} else { // It gets these from the commits after the tombstone.
				want["runs"], want["audit"] = got["runs"], got["audit"]
			}
			assert.Equal(t, want, got)
			assert.False(t, bytes.Contains(h.bytesOnDisk(), []byte("zebra")), "its words are still in the files")
			found, err := h.Search(t.Context(), "web", contracts.SearchQuery{Text: "parser"})
			require.NoError(t, err)
			assert.Len(t, found.Hits, 2)
			_, err = h.Thread(t.Context(), doomed, "")
			requireDeleted(t, err)
			_, err = h.Events(t.Context(), doomed, contracts.EventsQuery{})
			requireDeleted(t, err)
			_, err = h.Thread(t.Context(), contracts.Ref{Project: "else", Thread: "doomed"}, "")
			assert.ErrorContains(t, err, "not_found")
		})
	}
}

// Rows that grow and go make SQLite move their neighbours from page to page.
func TestNoCopyOfARowOutlastsItInAPagesFreeSpace(t *testing.T) {
	const families = 12
	h, dice := newHistory(t), rand.New(rand.NewPCG(1, 2)) //nolint:gosec // It is seeded to repeat.
	name := func(n int) string { return fmt.Sprintf("zebra%02d", n) }
	for n := range families {
		h.begin(ref(fmt.Sprint("t", n)), "shell", "title", "prompt")
	}
	for range 3000 {
		n := dice.IntN(families)
		h.add(ref(fmt.Sprint("t", n)), &contracts.AgentThought{Text: strings.Repeat(name(n)+" ", 1+dice.IntN(40))})
	}
	h.fold(batchSize)
	for n := range families {
		require.True(t, bytes.Contains(h.bytesOnDisk(), []byte(name(n))))
		h.add(ref(fmt.Sprint("t", n)), &contracts.ThreadDeleted{})
		h.fold(1)
		require.False(t, bytes.Contains(h.bytesOnDisk(), []byte(name(n))), "%s is still in the files", name(n))
		var health string
		h.scan(`PRAGMA integrity_check`, &health)
		require.Equal(t, "ok", health)
	}
}

func TestAFollowerLearnsOfTheDeletion(t *testing.T) {
	h, doomed := newHistory(t), ref("doomed")
	h.doom(doomed)
	all := h.commits
	h.commits = all[:1]
	h.fold(1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	next, stop := iter.Pull2(h.Follow(ctx, doomed, 0))
	defer stop()
	_, err, _ := next()
	require.NoError(t, err)

	h.commits = all[:len(all)-1]
	h.fold(batchSize)
	for rows, n := range h.census() {
		require.NotZero(t, n, "the story must reach %s", rows)
	}
	events, err, _ := next()
	require.NoError(t, err)
	require.NotEmpty(t, events)

	h.commits = all
	h.fold(1)
	_, err, _ = next()
	requireDeleted(t, err)
}

func TestArchivedThreadsAreListedOnlyOnRequest(t *testing.T) {
	h := story(t)
	h.add(ref("old"), &contracts.ThreadCreated{Setup: contracts.Setup{Agent: "shell"}})
	listed := func(query contracts.ThreadsQuery) (names []string) {
		h.fold(1)
		page, err := h.Threads(t.Context(), "web", query)
		require.NoError(t, err)
		for _, summary := range page.Threads {
			names = append(names, summary.Thread)
		}
		return names
	}
	h.add(ref("old"), &contracts.ThreadArchived{})
	assert.Equal(t, []string{"b", "a"}, listed(contracts.ThreadsQuery{}))
	assert.Equal(t, []string{"a"}, listed(contracts.ThreadsQuery{Agent: "shell"}))
	assert.Equal(t, []string{"old"}, listed(contracts.ThreadsQuery{Status: contracts.StatusArchived}))
	h.add(ref("old"), &contracts.ThreadUnarchived{})
	assert.Equal(t, []string{"old", "b", "a"}, listed(contracts.ThreadsQuery{}))
}
