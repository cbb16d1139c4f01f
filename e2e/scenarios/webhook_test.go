package scenarios

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const webhookKey = "a key that only this test has"

// receiver holds each webhook until the test answers it.
type receiver struct {
	// entry is its part of the configuration.
	entry   string
	arrived chan *webhook
}

type webhook struct {
	Type string
	Data struct {
		contracts.Ref
		Event contracts.Event
	}
	header http.Header
	body   []byte
	status chan int
}

func newReceiver(t *testing.T) receiver {
	t.Helper()
	arrived := make(chan *webhook, 64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short body fails the signature.
		hook := &webhook{header: r.Header, body: body, status: make(chan int, 1)}
		arrived <- hook
		select {
		case status := <-hook.status:
			w.WriteHeader(status)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	secret := base64.StdEncoding.EncodeToString([]byte(webhookKey))
	return receiver{fmt.Sprintf("{url: %q, secret: whsec_%s}", server.URL, secret), arrived}
}

// next checks the signature by the words of the standard, without the sender's library.
func (r receiver) next(t *testing.T) (hook *webhook) {
	t.Helper()
	select {
	case hook = <-r.arrived:
	case <-time.After(harness.Patience):
		t.Fatal("no webhook arrived")
	}
	mac := hmac.New(sha256.New, []byte(webhookKey))
	fmt.Fprintf(mac, "%s.%s.%s", hook.id(), hook.header.Get("Webhook-Timestamp"), hook.body)
	require.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), hook.header.Get("Webhook-Signature"))
	require.NoError(t, json.Unmarshal(hook.body, hook))
	return hook
}

func (w *webhook) id() string { return w.header.Get("Webhook-Id") }

func TestWebhooksArriveSignedAndAreRetriedWhileAnotherReceiverHangs(t *testing.T) {
	dead, live := newReceiver(t), newReceiver(t)
	d, thread := start(t, harness.Options{Config: fmt.Sprintf("approval: {webhooks: [%s, %s]}", dead.entry, live.entry)})
	turn := begin(d, thread, "work")
	ask := turn.Ask("c1", "make")
	dead.next(t) // It is never answered.

	pending := live.next(t)
	require.Equal(t, "request.pending", pending.Type)
	require.Equal(t, thread.Ref, pending.Data.Ref)
	require.Equal(t, "make", pending.Data.Event.Data.(*contracts.RequestPending).Command)
	pending.status <- http.StatusInternalServerError
	retry := live.next(t)
	require.Equal(t, pending.id(), retry.id())
	require.Equal(t, pending.body, retry.body)
	retry.status <- http.StatusNoContent

	thread.Answer("q1", contracts.Allow)
	require.Equal(t, "allow", ask.Outcome())
	turn.End()
	ended := live.next(t)
	ended.status <- http.StatusNoContent
	require.Equal(t, "run.ended", ended.Type)
	require.Equal(t, contracts.RunCompleted, ended.Data.Event.Data.(*contracts.RunEnded).Outcome)
	require.NotEqual(t, pending.id(), ended.id())
}
