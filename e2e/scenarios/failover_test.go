package scenarios

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/clocktest"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// addReplica starts a second replica of dispatch, and returns the one of the two that then
// has the thread. The deployment needs Options.Monitor.
func addReplica(t *testing.T, d *harness.Deployment, thread *harness.Thread) (owner *harness.Service) {
	t.Helper()
	second := d.Add("dispatch")
	heartbeats, err := d.Conn.SubscribeSync(wire.ReplicasSubject)
	require.NoError(t, err)
	for heard := map[string]bool{}; len(heard) < 2; {
		beat, err := heartbeats.NextMsg(harness.Patience)
		require.NoError(t, err)
		heard[string(beat.Data)] = true
	}
	require.NoError(t, heartbeats.Unsubscribe())

	// Only the replica that commits a command counts it.
	thread.Do(new(contracts.Resume))
	for _, replica := range []*harness.Service{d.Dispatch, second} {
		response, err := http.Get(replica.MonitorURL() + "/metrics") //nolint:noctx // The service answers in time, or has ended.
		require.NoError(t, err)
		metrics, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		if regexp.MustCompile(`(?m)^belay_commands_total\{.*verb="resume".* 1$`).Match(metrics) {
			owner = replica
		}
	}
	require.NotNil(t, owner, "no replica has counted the command")
	return owner
}

func TestEachPublishersOrderSurvivesAFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ fail, mend func(*harness.Service) }{
		"killed": {(*harness.Service).Kill, (*harness.Service).Start},
		"frozen": {(*harness.Service).Freeze, (*harness.Service).Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			d, thread := start(t, harness.Options{Monitor: true})
			begin(d, thread, "work")
			owner := addReplica(t, d, thread)

			const rounds, burst = 18, 10
			var published, requested []string
			for round := range rounds {
				for range burst {
					published = append(published, fmt.Sprint("cmd", len(published)))
					require.NoError(t, d.Conn.Publish("belay.cmd.default.main.send", fmt.Appendf(nil, `{"text": %q}`, published[len(published)-1])))
				}
				switch round {
				case rounds / 3:
					fault.fail(owner)
				case rounds * 2 / 3:
					fault.mend(owner)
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

func TestAReplicaThatIsShutDownHandsItsFamiliesOver(t *testing.T) {
	d, thread := start(t, harness.Options{Monitor: true})
	turn := begin(d, thread, "work")
	owner := addReplica(t, d, thread)
	heartbeats, err := d.Conn.SubscribeSync(wire.ReplicasSubject)
	require.NoError(t, err)
	require.NoError(t, d.Conn.Flush())

	owner.Stop()
	// Without its goodbye, the other replica would wait until it missed the heartbeats.
	d.Until("the replica has said goodbye", func() bool {
		return slices.ContainsFunc(received(t, heartbeats), func(m *nats.Msg) bool { return bytes.HasSuffix(m.Data, []byte(" leaves")) })
	})
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
}

func TestAReplicaThatWakesDoesNotPassOnTheCommandsThatItSleptOn(t *testing.T) {
	d, thread := start(t, harness.Options{})
	begin(d, thread, "work")
	d.Dispatch.Freeze()
	frozen := time.Now()
	replies, err := d.Conn.SubscribeSync(nats.NewInbox())
	require.NoError(t, err)
	require.NoError(t, d.Conn.PublishRequest("belay.api.default.main.stop", replies.Subject, nil))
	require.NoError(t, d.Conn.Flush())

	d.Add("dispatch")
	requireStopped(t, thread, thread.Stop())
	later := begin(d, thread, "later")
	clocktest.Outlast(frozen.Add(times.Freeze + times.ReplicaBeat))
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
