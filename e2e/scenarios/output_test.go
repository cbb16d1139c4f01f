package scenarios

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
	"github.com/belay-run/belay/pkg/client"
)

func readBlob(t *testing.T, d *harness.Deployment, blob *contracts.Blob) string {
	t.Helper()
	require.NotNil(t, blob)
	r, err := d.Client.Open(t.Context(), blob.Object)
	require.NoError(t, err)
	defer r.Close()
	whole, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(whole)
}

func TestAnOutputPastTheBrokersLimitIsStoredAside(t *testing.T) {
	d, thread := start(t, harness.Options{})
	output := strings.Repeat("a line of output, with é\n", 45_000)
	require.Greater(t, int64(len(output)), d.Conn.MaxPayload())
	turn := begin(d, thread, "work")
	turn.Update(puppet.Call("c1", "cat log"))
	turn.Update(puppet.Result("c1", output))
	turn.Say("after")
	turn.End()

	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Equal(t, "after", thread.Reply("r1"))
	result := thread.AwaitResult("c1")
	require.Less(t, len(result.Output), contracts.MaxInline)
	require.Contains(t, result.Output, "a line of output")
	require.Contains(t, result.Output, "[cut")
	require.True(t, output == readBlob(t, d, result.Whole), "the object holds the whole output")
}

func TestTwentyThousandUpdatesKeepTheirOrder(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	var burst []byte
	var want strings.Builder
	for i := range 20_000 {
		update, trace := puppet.Text(fmt.Sprint(i, " ")), fmt.Sprint(i, " ")
		switch call := fmt.Sprint("c", i/20); i % 20 {
		case 5:
			update, trace = puppet.Call(call, "true"), call+" "
		case 15:
			update, trace = puppet.Result(call, strconv.Itoa(i)), fmt.Sprint(call, "=completed:", i, " ")
		}
		burst = append(burst, turn.Frame(update)...)
		want.WriteString(trace)
	}
	require.NoError(t, turn.Write(burst))
	requireStopped(t, thread, thread.Stop())

	var got strings.Builder
	for _, e := range thread.Events() {
		switch data := e.Data.(type) {
		case *contracts.AgentText:
			got.WriteString(data.Text)
		case *contracts.ToolStarted:
			got.WriteString(data.Call + " ")
		case *contracts.ToolEnded:
			fmt.Fprintf(&got, "%s=%s:%s ", data.Call, data.Outcome, data.Output)
		default:
		}
	}
	require.Equal(t, strings.Fields(want.String()), strings.Fields(got.String()))
}

func TestAStopGetsThroughAnEndlessFlood(t *testing.T) {
	d, thread := start(t, harness.Options{Config: "execution: {cancel_grace: 200ms}"})
	turn := begin(d, thread, "work")
	turn.IgnoreCancel()
	flood := bytes.Repeat(turn.Frame(puppet.Text("on and on ")), 1000)
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			err = turn.Write(flood)
		}
		ended <- err
	}()
	thread.Await("agent.text")

	requireStopped(t, thread, thread.Stop())
	require.False(t, turn.Alive())
	require.Error(t, <-ended)
}

func TestAWatcherThatStopsReadingHoldsNobodyUpAndCanResume(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer cancel()

	var dropped atomic.Bool
	slowClient, err := client.Connect(d.NATS.URL(), thread.Project, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		dropped.CompareAndSwap(false, errors.Is(err, nats.ErrSlowConsumer))
	}))
	require.NoError(t, err)
	defer slowClient.Close()
	// Each begins to listen with its first event.
	watch := func(c *client.Client) (readUntil func(contracts.EventType) []contracts.Event) {
		next, stop := iter.Pull2(c.Watch(ctx, thread.Thread, 0))
		t.Cleanup(stop)
		var seen []contracts.Event
		return func(last contracts.EventType) []contracts.Event {
			for len(seen) == 0 || seen[len(seen)-1].Type != last {
				event, err, ok := next()
				require.NoError(t, err)
				require.True(t, ok, "the watch timed out")
				seen = append(seen, event)
			}
			return seen
		}
	}
	slow, fast := watch(slowClient), watch(d.Client)
	slow("message.delivered")
	fast("message.delivered")

	const rounds = 9 // A watcher may fall 8 MiB behind.
	for i := range rounds {
		turn.Say(strings.Repeat(strconv.Itoa(i), 1<<20))
		turn.Update(puppet.Call(fmt.Sprint("c", i), "true"))
		fast("tool.started")
		turn.Update(puppet.Result(fmt.Sprint("c", i), "ok"))
		fast("tool.ended")
	}
	turn.End()
	all := fast("run.ended")
	require.Equal(t, rounds<<20, len(thread.Reply("r1")))
	d.Until("the slow watcher is dropped", dropped.Load)

	require.True(t, assert.ObjectsAreEqual(thread.Events(), all), "the fast watcher saw the journal")
	require.True(t, assert.ObjectsAreEqual(all, slow("run.ended")), "the slow watcher saw the same")
}
