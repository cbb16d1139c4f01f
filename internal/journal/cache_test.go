package journal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
)

func TestTheCacheKeepsOnlyAsManyFamiliesAsFit(t *testing.T) {
	t.Parallel()
	url, text := natstest.Server(t), strings.Repeat("x", 100<<10)
	writer, reader := newWriter(t, url), newWriter(t, url)
	writer.cache, reader.cache = newCache(CachedFamilies, 1<<20), newCache(CachedFamilies, 1<<20)
	named := func(n int) contracts.Ref { return contracts.Ref{Project: "p", Thread: fmt.Sprint("t", n)} }
	for n := range 10 {
		for m := range 3 {
			_, err := writer.Submit(t.Context(), named(n), send(fmt.Sprint(m), text), thread.World{})
			require.NoError(t, err)
			_, err = reader.Load(t.Context(), named(n))
			require.NoError(t, err)
		}
	}
	for _, j := range []*Journal{writer.Journal, reader.Journal} {
		require.Equal(t, []contracts.Ref{named(7), named(8), named(9)}, j.cache.entries.Keys())
		state, err := j.Load(t.Context(), named(0))
		require.NoError(t, err)
		require.Len(t, state.Family.View().Queue, 3)
	}
}

func TestAFamilyIsChargedForWhatItKeepsAndNotForItsHistory(t *testing.T) {
	t.Parallel()
	w := newWriter(t, natstest.Server(t))
	w.submit(send("first", "hi"))
	for n := range 20 {
		w.submit(send(fmt.Sprint(n), strings.Repeat("x", 50<<10)))
		w.submit(command(contracts.VerbRemove, fmt.Sprintf(`{"id": "remove%d", "message": "%[1]d"}`, n)))
	}
	require.Less(t, CachedBytes-w.cache.left, 150<<10)
}
