package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/bus"
)

// neighbour returns a thread whose stored input has the partition of main's, which must not tie the two together.
func neighbour(t *testing.T, d *harness.Deployment) *harness.Thread {
	t.Helper()
	inbox, err := d.JS.Stream(t.Context(), contracts.StreamInbox)
	require.NoError(t, err)
	config := inbox.CachedInfo().Config.SubjectTransform
	transform, err := server.NewSubjectTransform(config.Source, config.Destination)
	require.NoError(t, err)
	partition := func(thread string) string {
		return strings.Split(transform.TransformSubject("belay.cmd.default."+thread+".send"), ".")[2]
	}
	for n := 0; ; n++ {
		if name := fmt.Sprint("t", n); partition(name) == partition("main") {
			return d.Thread(name, "puppet")
		}
	}
}

func TestAFloodDelaysANeighboursStopByOneBacklogAtMost(t *testing.T) {
	const flood = 3 * bus.Backlog
	for _, door := range []string{"cmd", "api"} {
		t.Run(door, func(t *testing.T) {
			d, flooded := start(t, harness.Options{})
			victim := neighbour(t, d)
			begin(d, flooded, "work")
			begin(d, victim, "work")
			commits, err := d.Conn.SubscribeSync("belay.live.>")
			require.NoError(t, err)

			receipts, err := d.Conn.SubscribeSync(d.Conn.NewInbox())
			require.NoError(t, err)

			// All of the flood is ahead of the Stop, and all its decisions are counted.
			d.Dispatch.Freeze()
			for range flood {
				require.NoError(t, d.Conn.PublishMsg(addressed("belay."+door+".default.main.send", receipts.Subject, []byte(`{"text": "more"}`))))
			}
			stop := addressed("belay."+door+".default."+victim.Thread+".stop", "_INBOX.unread", []byte(`{"id": "s1"}`))
			if door == "cmd" {
				_, err = d.JS.PublishMsg(t.Context(), stop)
			} else {
				err = d.Conn.PublishMsg(stop)
			}
			require.NoError(t, err)
			require.NoError(t, d.Conn.Flush())
			d.Dispatch.Thaw()

			ahead := decidedBeforeAStop(t, commits)
			t.Logf("%d decisions came before the Stop", ahead)
			require.LessOrEqual(t, ahead, bus.Backlog)
			requireStopped(t, victim, contracts.Receipt{ID: "s1"})
			// On belay.cmd, what found the backlog full was never stored.
			for range map[string]int{"cmd": bus.Backlog, "api": flood}[door] {
				_, err := receipts.NextMsg(harness.Patience)
				require.NoError(t, err, "a command of the flood got no receipt")
			}
		})
	}
}

func decidedBeforeAStop(t *testing.T, commits *nats.Subscription) (commands int) {
	t.Helper()
	for {
		commit, err := commits.NextMsg(harness.Patience)
		require.NoError(t, err)
		switch events := commit.Header.Get(contracts.HeaderEvents); {
		case strings.Contains(events, "stop.requested"):
			return commands
		case events == "message.queued" || events == "command.refused":
			commands++
		}
	}
}
