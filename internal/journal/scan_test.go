package journal

import (
	"context"
	"fmt"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// talk returns a journal with a commit for each of n pieces of text.
func talk(t *testing.T, n uint64) writer {
	t.Helper()
	w := newWriter(t, natstest.Server(t))
	w.submit(send("m1", "hi"))
	w.submit(claim)
	w.submit(thread.Report{Node: "n1", Report: wire.Report{Epoch: 1, Number: 1, Items: []wire.Item{{Ready: &contracts.EnvironmentReady{Epoch: 1}}}}})
	for i := range n {
		w.submit(thread.Report{Node: "n1", Report: wire.Report{Epoch: 1, Number: 2 + i, Items: []wire.Item{{Text: &contracts.AgentText{Text: "word"}}}}})
	}
	return w
}

func TestAScanYieldsWhatEventsDoesWithFewRequests(t *testing.T) {
	const commits = 1500
	w := talk(t, commits)
	at := w.load()
	w.submit(send("m2", "later"))
	read := func(how func(context.Context, State, uint64) iter.Seq2[contracts.Event, error], after uint64) (events []contracts.Event, requests uint64) {
		before := w.bus.Conn.Stats().OutMsgs
		for e, err := range how(t.Context(), at, after) {
			require.NoError(t, err)
			events = append(events, e)
		}
		return events, w.bus.Conn.Stats().OutMsgs - before
	}
	for _, after := range []uint64{0, 1, commits, at.Family.Seq} {
		want, _ := read(w.Events, after)
		got, requests := read(w.Scan, after)
		require.EqualValues(t, at.Family.Seq-after, len(got))
		require.Equal(t, want, got)
		require.Less(t, requests, uint64(commits/10))
	}
	stream, err := w.bus.JS.Stream(t.Context(), contracts.StreamEvents)
	require.NoError(t, err)
	require.Zero(t, stream.CachedInfo().State.Consumers)
}

func TestTheEndOfEachRunIsFoundWithoutReadingThoseBefore(t *testing.T) {
	const runs = 40
	w := newWriter(t, natstest.Server(t))
	for n := range runs {
		w.submit(send(fmt.Sprint("m", n), "hi"))
		w.submit(command(contracts.VerbStop, fmt.Sprintf(`{"id": "stop%d"}`, n)))
		w.submit(command(contracts.VerbRemove, fmt.Sprintf(`{"id": "remove%d", "message": "m%d"}`, n, n)))
		w.submit(resume(n))
	}
	at := w.load()
	require.EqualValues(t, runs, at.Family.Runs)
	for n := uint64(1); n <= runs; n++ {
		run, before := fmt.Sprint("r", n), w.bus.Conn.Stats().OutMsgs
		end, err := w.RunEnd(t.Context(), at, run, n)
		require.NoError(t, err)
		require.Equal(t, run, end.Run)
		require.IsType(t, new(contracts.RunEnded), end.Data)
		require.Less(t, w.bus.Conn.Stats().OutMsgs-before, uint64(16))
	}
}
