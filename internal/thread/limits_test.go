package thread_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// fill takes a step n times, unaudited for speed. A # in it counts from 1.
func (d *driver) fill(n int, step string) {
	for i := range n {
		line := strings.ReplaceAll(step, "#", fmt.Sprint(i+1))
		d.take(d.input(line))
	}
}

func (d *driver) take(in thread.Input) {
	defer func(was bool) { d.hurried = was }(d.hurried)
	d.hurried = true
	if receipt := d.decide(in).Receipt; receipt != nil {
		require.NoError(d.t, receipt.Err())
	}
}

func TestQueueIsLimitedInLength(t *testing.T) {
	d := newDriver(t)
	d.given("running")
	d.fill(contracts.MaxQueue, "send f#")
	require.Equal(t, "refused queue_full", d.do("send m2"))
	d.given("stop s1; remove f1; send m3")
}

func TestQueueIsLimitedInSize(t *testing.T) {
	text := strings.Repeat("x", contracts.MaxQueueBytes*2/5)
	d := newDriver(t)
	d.given("steerable; send m2 queue; send m3 queue text=" + text + "; send m4 steer text=" + text)
	require.Equal(t, "refused queue_full", d.do("send m5 text="+text), "an unread steer may come back")
	require.Equal(t, "refused queue_full", d.do("edit m2 "+text))
	d.given("edit m3 short; edit m2 " + text)
}

func TestTooManyOpenCallsFailTheRun(t *testing.T) {
	d := newDriver(t)
	d.given("running")
	d.fill(contracts.MaxOpenCalls, "report call c#")
	require.Equal(t, "environment.closing failure", d.do("report call more"))
	require.Contains(t, d.do("report released"), "run.ended r1 failed")
	require.Contains(t, d.do("detail"), "tool calls open at once")
}

func TestTooManyOpenRequestsFailTheRun(t *testing.T) {
	d := newDriver(t)
	d.given("running")
	d.fill(contracts.MaxOpenRequests, "report ask")
	require.Contains(t, d.do("report ask"), "environment.closing failure")
	require.Equal(t, "nothing", d.do("requests"))
	require.Equal(t, "refused already_settled", d.do("answer q1 deny"), "its outcome is forgotten, but not that it had one")
	require.Contains(t, d.do("report released"), "run.ended r1 failed")
}

func TestAFloodOfStopsGetsOneOutcomeOverSeveralCommits(t *testing.T) {
	d := newDriver(t)
	d.given("running")
	d.fill(100, "stop s#")
	story := d.do("tick 61s")
	require.Less(t, strings.Count(story, "stop.settled"), 100)
	require.False(t, d.family.Effects().Watch.At.IsZero(), "nothing would settle the rest")

	story += d.do("report released")
	require.Contains(t, story, "thread.recovered")
	require.Equal(t, 100, strings.Count(story, "stop.settled"))
	require.NotContains(t, story, "stopped")
}

// MessagePack takes more than twice as much as JSON for a list of fractions.
func TestTheLargestOrdersFit(t *testing.T) {
	fractions := func(size int) contracts.Value { return contracts.Value("[" + strings.Repeat("0.5,", size/4-32) + "0]") }
	for _, first := range []int{contracts.MaxBody * 2 / 5, contracts.MaxBody - 4<<10} {
		for _, paused := range []bool{false, true} {
			d := newDriver(t)
			d.given("running; report tool c1, tool c2, tool c3; screen q1; screen q2; screen q3")
			if paused {
				d.given("tick 5m; report released")
			}
			for i, size := range []int{first, contracts.MaxBody, contracts.MaxBody} {
				answer := &contracts.Answer{Request: fmt.Sprint("q", i+1), Value: fractions(size)}
				d.take(thread.Command{ID: answer.Request, Verb: answer.Verb(), Body: answer})
			}
			if paused {
				d.fill(1, "claim")
				d.fill(1, "report ready steerable")
				d.fill(1, "send m2 text="+strings.Repeat("x", contracts.MaxBody-100))
			}
			orders := d.family.Orders("")
			require.NotEmpty(t, orders.Pending)
			body, err := contracts.MessagePack.Marshal(orders)
			require.NoError(t, err)
			require.Less(t, len(body), maxPayload)
		}
	}
}
