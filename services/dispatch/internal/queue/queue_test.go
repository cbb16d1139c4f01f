package queue_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/services/dispatch/internal/queue"
)

func family(n int) contracts.Ref { return contracts.Ref{Project: "p", Thread: fmt.Sprint("t", n)} }

// block returns once the family's queue is busy, which it stays until gate is closed.
func block(s *queue.Set, ref contracts.Ref, gate <-chan struct{}) {
	begun := make(chan struct{})
	s.Add(ref, queue.Job{Run: func() {
		close(begun)
		<-gate
	}})
	<-begun
}

func TestJobsKeepTheirOrderAndARepeatGetsNoPlaceOfItsOwn(t *testing.T) {
	var s queue.Set
	gate := make(chan struct{})
	block(&s, family(0), gate)
	var ran []string
	for n, key := range []string{"a", "", "b", "", "a", "b"} {
		require.True(t, s.Add(family(0), queue.Job{Key: key, Replaces: key == "a", Run: func() { ran = append(ran, fmt.Sprint(key, n)) }}))
	}
	close(gate)
	s.Close()
	require.Equal(t, []string{"a4", "1", "b2", "3"}, ran)
	require.False(t, s.Add(family(0), queue.Job{Run: func() {}}))
}

func TestFloodsOfStuckFamiliesKeepOutNeitherAStopNorAnotherFamily(t *testing.T) {
	var s queue.Set
	gate := make(chan struct{})
	flood := func(ref contracts.Ref) (taken int) {
		block(&s, ref, gate)
		for s.Add(ref, queue.Job{Kind: "send", Run: func() {}}) {
			taken++
		}
		return taken
	}
	require.Equal(t, bus.Backlog, flood(family(0)))
	const enough = api.WaitingBytes / api.VerbBytes
	for n := 1; n <= enough; n++ {
		flood(family(n))
	}
	require.Equal(t, 1, flood(family(enough+1)), "the backlogs have taken all of their memory")

	require.True(t, s.Add(family(0), queue.Job{Kind: "stop", Run: func() {}}))
	done := make(chan struct{})
	require.True(t, s.Add(family(100), queue.Job{Kind: "send", Run: func() { close(done) }}))
	<-done
	close(gate)
	s.Close()
}

func TestRoomComesBackWhenAJobIsDone(t *testing.T) {
	var s queue.Set
	for range 3 * api.WaitingBytes / contracts.MaxBody {
		done := make(chan struct{})
		require.True(t, s.Add(family(0), queue.Job{Kind: "send", Bytes: contracts.MaxBody, Run: func() { close(done) }}))
		<-done
	}
	s.Close()
}
