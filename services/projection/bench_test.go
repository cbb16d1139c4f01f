package projection

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

// Each query reads the first 50 rows of a project of 100,000 threads.
func BenchmarkQueries(b *testing.B) {
	h := newHistory(b)
	for i := range 100_000 {
		thread := ref(fmt.Sprint("t", i))
		h.begin(thread, fmt.Sprint("agent", i%100), "", fmt.Sprintf("mend the parser for ticket%dx", i))
		h.add(thread, say("The parser is men"), say("ded."), &contracts.RunEnded{Outcome: contracts.RunCompleted})
	}
	began := time.Now()
	h.fold(batchSize)
	b.Logf("folded %d commits in %v", len(h.commits), time.Since(began))

	first := contracts.ListQuery{Limit: 50}
	for name, query := range map[string]contracts.ThreadsQuery{
		"plain":    {ListQuery: first},
		"filtered": {ListQuery: first, Agent: "agent7", Status: contracts.StatusIdle},
	} {
		b.Run("list/"+name, func(b *testing.B) {
			for b.Loop() {
				page, err := h.Threads(b.Context(), "web", query)
				require.NoError(b, err)
				require.NotEmpty(b, page.Threads)
			}
		})
	}
	for name, text := range map[string]string{"rare": "ticket777x", "everywhere": "parser", "beginning": "ticket"} {
		b.Run("search/"+name, func(b *testing.B) {
			for b.Loop() {
				page, err := h.Search(b.Context(), "web", contracts.SearchQuery{ListQuery: first, Text: text})
				require.NoError(b, err)
				require.NotEmpty(b, page.Hits)
			}
		})
	}
}

// BenchmarkScrub has the bytes of the database that are looked through after an erasure.
func BenchmarkScrub(b *testing.B) {
	h := newHistory(b)
	for n := range 5000 {
		h.begin(ref(fmt.Sprint("t", n)), "shell", "", strings.Repeat("mend the parser ", 50))
	}
	h.fold(batchSize)
	w := h.follower.Load().db
	require.NoError(b, clearGaps(b.Context(), w))
	b.SetBytes(int64(len(h.bytesOnDisk())))
	for b.Loop() {
		require.NoError(b, clearGaps(b.Context(), w))
	}
}

func BenchmarkSearchForTheMostWords(b *testing.B) {
	h := newHistory(b)
	for n := range 200 {
		h.begin(ref(fmt.Sprint("t", n)), "shell", "", strings.Repeat("a b c ", 300)+"z")
	}
	h.fold(batchSize)
	query := contracts.SearchQuery{Text: strings.Repeat("a b ", contracts.MaxSearch/4-1) + "z"}
	for b.Loop() {
		_, err := h.Search(b.Context(), "web", query)
		require.NoError(b, err)
	}
}
