package webhook

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBackoffDoublesUpToItsCap(t *testing.T) {
	for attempts, want := range map[uint64]time.Duration{1: time.Second, 2: 2 * time.Second, 10: 512 * time.Second, 11: lastDelay, 500: lastDelay} {
		assert.Equal(t, want, backoff(attempts), attempts)
	}
}

// dayOld is a real message whose commit seems to have been stored a day earlier.
type dayOld struct{ jetstream.Msg }

func (m dayOld) Metadata() (*jetstream.MsgMetadata, error) {
	meta, err := m.Msg.Metadata()
	if err == nil {
		meta.Timestamp = meta.Timestamp.Add(-24 * time.Hour)
	}
	return meta, err
}

func TestAnOldCommitIsGivenUp(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	receiver, err := newReceiver(config.Webhook{URL: server.URL, Secret: "a2V5"})
	require.NoError(t, err)
	b := natstest.Bus(t, natstest.Server(t))
	f := &feed{bus: b, log: slog.New(slog.DiscardHandler), receiver: receiver, client: newClient(), since: time.Now(), slots: make(chan struct{}, 1)}
	consumer, err := f.open(t.Context())
	require.NoError(t, err)
	givenUp, err := b.Conn.SubscribeSync("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.>")
	require.NoError(t, err)

	commit := contracts.Commit{Events: []contracts.Event{{Type: "run.ended", Data: &contracts.RunEnded{}}}}
	require.NoError(t, b.Store(t.Context(), "belay.events.web.fix", commit))
	msg, err := consumer.Next()
	require.NoError(t, err)
	f.deliver(t.Context(), dayOld{msg})
	_, err = givenUp.NextMsg(30 * time.Second)
	require.NoError(t, err)
}
