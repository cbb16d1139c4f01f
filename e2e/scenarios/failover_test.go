package scenarios

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestEachPublishersOrderSurvivesAFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ fail, mend func(*harness.Service) }{
		"killed": {(*harness.Service).Kill, (*harness.Service).Start},
		"frozen": {(*harness.Service).Freeze, (*harness.Service).Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{})
			begin(d, thread, "work") // The thread's partition is now pinned to the first replica.
			d.Add("dispatch")

			const rounds, burst = 18, 10
			var published, requested []string
			for round := range rounds {
				for range burst {
					published = append(published, fmt.Sprint("cmd", len(published)))
					require.NoError(t, d.Conn.Publish("belay.cmd.default.main.send", fmt.Appendf(nil, `{"text": %q}`, published[len(published)-1])))
				}
				switch round {
				case rounds / 3:
					fault.fail(d.Dispatch)
				case rounds * 2 / 3:
					fault.mend(d.Dispatch)
				}
				requested = append(requested, "api"+strconv.Itoa(round))
				sendUntilAccepted(d, requested[round])
				require.Equal(t, contracts.StatusRunning, thread.Get().Status)
			}
			awaitQueued(thread, published[len(published)-1])
			got := map[string][]string{}
			for _, text := range thread.Queue() {
				got[text[:3]] = append(got[text[:3]], text)
			}
			require.Equal(t, map[string][]string{"cmd": published, "api": requested}, got)
		})
	}
}

func TestAReplicaThatIsShutDownHandsItsPartitionsOver(t *testing.T) {
	d, thread := start(t, harness.Options{})
	turn := begin(d, thread, "work")
	unpinned, err := d.Conn.SubscribeSync("$JS.EVENT.ADVISORY.CONSUMER.UNPINNED." + contracts.StreamInbox + ".*")
	require.NoError(t, err)
	require.NoError(t, d.Conn.Flush())

	d.Dispatch.Stop()
	// The server's other reason is "timeout", which the next replica would have waited for.
	for advisory := (struct{ Reason string }{}); advisory.Reason != "admin"; {
		msg, err := unpinned.NextMsg(harness.Patience)
		require.NoError(t, err, "no pin was given up")
		require.NoError(t, json.Unmarshal(msg.Data, &advisory))
	}
	d.Add("dispatch")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
}

func TestAReplicaThatWakesDoesNotPassOnTheCommandsThatItSleptOn(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "work")
	d.Dispatch.Freeze()
	replies, err := d.Conn.SubscribeSync(nats.NewInbox())
	require.NoError(t, err)
	require.NoError(t, d.Conn.PublishRequest("belay.api.default.main.stop", replies.Subject, nil))
	require.NoError(t, d.Conn.Flush())

	d.Add("dispatch")
	requireStopped(t, thread, thread.Stop())
	later := begin(d, thread, "later")
	<-time.After(time.Second) // With the failover, the freeze surely outlasts what counts as a hiccup.
	d.Dispatch.Thaw()

	reply, err := replies.NextMsg(harness.Patience)
	require.NoError(t, err)
	var receipt contracts.Receipt
	require.NoError(t, contracts.Unmarshal(reply.Data, &receipt))
	require.Equal(t, contracts.CodeBusy, receipt.Code)
	later.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
}

// sendUntilAccepted is a careful publisher on belay.api: it has one command under
// way, and repeats that with its id until it has a receipt.
func sendUntilAccepted(d *harness.Deployment, text string) {
	d.Until(text+" is accepted", func() bool {
		reply, err := d.Conn.Request("belay.api.default.main.send", fmt.Appendf(nil, `{"id": %[1]q, "text": %[1]q}`, text), 250*time.Millisecond)
		var receipt contracts.Receipt
		return err == nil && contracts.Unmarshal(reply.Data, &receipt) == nil && receipt.Err() == nil
	})
}
