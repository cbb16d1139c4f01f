package thread_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

func TestOutputIsLimitedForEachRun(t *testing.T) {
	const limit, event = 4096, 128
	say := func(size int) string { return "report text " + strings.Repeat("x", size-event) }
	for past, stopped := range []bool{false, true} {
		d := newDriver(t)
		d.limits.Output = limit
		d.given("running; " + say(limit) + "; report finished; send m2; claim; " + say(limit/2))
		require.Equal(t, stopped, strings.Contains(d.do(say(limit/2+past)), "limits.output is 4096"))
	}
}

func TestASubagentsOutputCountsForItsParentsRun(t *testing.T) {
	d := newDriver(t)
	d.limits.Output = 4096
	d.given("running; report subagent sub=a")
	require.Contains(t, d.do("report text "+strings.Repeat("x", 4096)+" sub=a"), "limits.output")
}

func TestNativeChildrenAreLimited(t *testing.T) {
	d := newDriver(t)
	d.given("running")
	d.fill(contracts.MaxChildren, "report subagent sub=s#")
	require.Len(t, d.family.View().Children, contracts.MaxChildren)
	require.False(t, d.family.Orders("").Teardown)
	d.fill(1, "report subagent sub=more")
	require.Len(t, d.family.View().Children, contracts.MaxChildren)
	require.True(t, d.family.Orders("").Teardown)
}

func TestANearlyFullStoreSkipsOnlyFiringsThatComeAgain(t *testing.T) {
	for timing, fires := range map[string]bool{`"cron": "@daily"`: false, `"at": "` + start.Add(time.Hour).Format(time.RFC3339) + `"`: true} {
		c := newCrowd(t)
		c.command(contracts.VerbSchedule, `"text": "report", `+timing)
		d := c.family.Decide(thread.Tick{}, thread.World{Now: start.Add(48 * time.Hour), Store: thread.Store{Fill: thread.NearlyFull}})
		fired := d.Events[0].Data.(*contracts.ScheduleFired)
		require.Equal(t, fires, fired.Message != "", timing)
		require.Equal(t, !fires, fired.Skipped == "the store is nearly full", timing)
	}
}

// A wake-up is queued whether or not there is room, so it comes on top of a full queue.
func TestAFullQueueAndTheLargestWakeUpAreReturnedInOneCommit(t *testing.T) {
	c := fullCrowd(t)
	c.report("", wire.Item{Ready: &contracts.EnvironmentReady{CanSteer: true}})
	label := func(n int) string { return fmt.Sprintf("%0*d", contracts.MaxLabel, n) }
	for n := range contracts.MaxOpenCalls {
		c.report("", wire.Item{ToolStarted: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: label(n)}}})
	}
	for n := range contracts.MaxOpenRequests {
		c.report("", wire.Item{Asked: &contracts.RequestRaised{Ask: contracts.Ask{Call: label(n)}, Waiting: contracts.Waiting{Wait: 1}}})
	}
	for range 2 {
		c.command(contracts.VerbSend, fmt.Sprintf(`"mode": "queue", "text": %q`, strings.Repeat("x", contracts.MaxQueueBytes/2-256)))
	}
	for _, child := range c.family.View().Children {
		c.report(child.Child, wire.Item{Finished: &wire.Finished{Error: strings.Repeat("x\n", 1024)}})
	}
	queue := c.family.View().Queue
	require.Len(t, queue, 3)
	for _, q := range queue {
		c.command(contracts.VerbPromote, fmt.Sprintf(`"message": %q`, q.ID))
	}
	c.fits(c.family.Orders(""))

	// The largest report of a node: 128 KiB, and the item that passes that.
	text := wire.Item{Text: &contracts.AgentText{Text: strings.Repeat("x", contracts.MaxInline)}}
	last := c.from("", append(slices.Repeat([]wire.Item{text}, 6), wire.Item{Released: &wire.Released{}})...)
	last.Done = 0
	c.decide(last)
	require.Len(t, c.family.View().Queue, 3)
	t.Logf("the largest message has %d KiB", c.largest>>10)
}

func TestHundredsOfHostsWaitTheirTurnAndAreThenRefused(t *testing.T) {
	d := newDriver(t)
	d.given("running")
	var connections []string
	for i := range 2 * contracts.MaxOpenRequests {
		connections = append(connections, fmt.Sprint("connect h", i))
	}
	d.given("report " + strings.Join(connections, ", "))
	require.Len(t, d.view().Requests, contracts.MaxOpenHosts)
	require.True(t, d.family.Orders("").Hosts.Crowded, "the policy may yet settle them")

	before := d.family.Orders("")
	for _, r := range d.view().Requests {
		d.given("screen " + r.ID)
	}
	after := d.family.Orders("")
	require.True(t, after.AddsTo(before), "those that wait must hear of it")
	require.False(t, after.Teardown)
	require.Contains(t, after.Hosts.Refusal, "16 requests for other hosts are open")
	require.Equal(t, "nothing", d.do("report connect late"))

	d.given("answer q1 deny")
	require.Equal(t, "request.raised q17 late", d.do("report connect late"))
}
