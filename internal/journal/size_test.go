package journal

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/wire"
)

// The largest report that a node sends.
const (
	reportItems = 512
	reportBytes = 128 << 10
	itemBytes   = 256 << 10
)

// The largest commit ends a run with everything open at once: the report's own
// output, a queue's worth of unread steers, every call, and every request or Stop.
func TestTheLargestCommitFits(t *testing.T) {
	for _, ending := range []string{"crash", "stop"} {
		t.Run(ending, func(t *testing.T) {
			w := newWriter(t, natstest.Server(t))
			f := thread.New(ref)
			accepts := func(in thread.Input) bool {
				d := f.Decide(in, thread.World{Now: time.Now()})
				f = d.Next
				return d.Receipt == nil || d.Receipt.Err() == nil
			}
			report := func(items ...wire.Item) thread.Report {
				return thread.Report{Node: "n1", Report: wire.Report{Epoch: 1, Number: f.Orders("").Reports + 1, Items: items}}
			}
			label := func(n int) string { return fmt.Sprintf("%0*d", contracts.MaxLabel, n) }

			accepts(send("first", "hi"))
			accepts(claim)
			accepts(report(wire.Item{Ready: &contracts.EnvironmentReady{CanSteer: true}}))
			text := strings.Repeat("x", contracts.MaxQueueBytes/contracts.MaxQueue-4)
			for n := 0; accepts(send(fmt.Sprint(n), text)); n++ {
				require.Empty(t, f.View().Queue)
			}
			for n := range contracts.MaxOpenCalls {
				accepts(report(wire.Item{ToolStarted: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: label(n)}}}))
			}
			for n := range contracts.MaxOpenRequests {
				accepts(report(wire.Item{Asked: &contracts.RequestRaised{Ask: contracts.Ask{Call: label(n)}, Waiting: contracts.Waiting{Wait: 1}}}))
			}
			require.Len(t, f.Requests, contracts.MaxOpenRequests)
			// As many Stops as an inbox holds, or as many as the thread takes.
			for n := 0; ending == "stop" && n < 2000; n++ {
				if !accepts(command(contracts.VerbStop, fmt.Sprintf(`{"id": %q}`, label(n)))) {
					break
				}
			}

			output := func(size int) wire.Item {
				return wire.Item{Text: &contracts.AgentText{Text: strings.Repeat("x", size)}}
			}
			var items []wire.Item
			for range reportItems - 2 {
				items = append(items, output(reportBytes/reportItems))
			}
			e := &entry{known: known{State: State{Family: f}, recent: map[string]answer{}}}
			record, next, err := w.decide(t.Context(), e, report(append(items, output(itemBytes), wire.Item{Released: &wire.Released{}})...), thread.World{})
			require.NoError(t, err)
			require.Nil(t, next.Threads[0].Env)
			require.NoError(t, w.commit(t.Context(), e, record, next))
		})
	}
}
