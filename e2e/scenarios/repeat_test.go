package scenarios

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
)

// Repeats come when dispatch is behind, so costly ones would keep it there.
func TestRepeatsOfACommandDoNotIssueItsEffectsAgain(t *testing.T) {
	d, thread := start(t, harness.Options{})
	send := &contracts.Send{Text: "work"}
	first := thread.Do(send)
	turn := d.Puppet.Turn()
	thread.Do(send) // Dispatch cannot know that it did not crash before this one.

	reads, err := d.Conn.SubscribeSync("$JS.API.STREAM.MSG.GET.KV_" + contracts.BucketStops)
	require.NoError(t, err)
	// The node reads that bucket too, once a second.
	dispatchHasRead := func() bool {
		require.NoError(t, d.Conn.Flush())
		return slices.ContainsFunc(received(t, reads), func(read *nats.Msg) bool {
			return strings.HasPrefix(read.Reply, bus.InboxPrefix("dispatch"))
		})
	}
	for range 5 {
		thread.Send("more")
		require.Equal(t, first, thread.Do(send))
	}
	require.False(t, dispatchHasRead(), "dispatch went over the thread's Stop marker again")

	thread.AwaitStop(thread.Stop())
	require.True(t, dispatchHasRead(), "the test does not see the reads of a Stop either")
	require.False(t, turn.Alive())
}
