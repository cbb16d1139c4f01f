package approval

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

const secret = "whsec_dGhlIGtleSB0aGF0IHRoZSB0ZXN0cyBzaWduIHdpdGg=" //nolint:gosec // It signs nothing outside the tests.

type delivery struct {
	id, password string
	Type         string
	Timestamp    time.Time
	Data         struct {
		contracts.Ref
		Event contracts.Event
	}
}

type receiver struct {
	*testing.T
	url string
	got chan delivery
}

// newReceiver checks each signature, and then lets respond answer.
func newReceiver(t *testing.T, respond http.HandlerFunc) *receiver {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	r := &receiver{T: t, got: make(chan delivery, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		assert.NoError(t, verifier.Verify(body, request.Header))
		d := delivery{id: request.Header.Get("webhook-id")}
		_, d.password, _ = request.BasicAuth()
		assert.NoError(t, json.Unmarshal(body, &d))
		r.got <- d
		respond(w, request)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func accept(http.ResponseWriter, *http.Request) {}

func (r *receiver) next() (d delivery) {
	r.Helper()
	select {
	case d = <-r.got:
	case <-time.After(patience):
		require.FailNow(r, "no webhook came")
	}
	return d
}

func hook(url string) string {
	return fmt.Sprintf("{url: %q, secret: %q}", url, secret)
}

func hooks(entries ...string) string {
	return "approval: {webhooks: [" + strings.Join(entries, ", ") + "]}"
}

// commit stores events from seq on, as dispatch does.
func (w *world) commit(ref contracts.Ref, seq uint64, payloads ...contracts.Payload) {
	w.Helper()
	commit, types := contracts.Commit{Version: contracts.FormatVersion}, []string{}
	for _, p := range payloads {
		commit.Events = append(commit.Events, contracts.Event{Seq: seq, Time: time.Now(), Type: contracts.TypeOf(p), Data: p})
		types, seq = append(types, string(contracts.TypeOf(p))), seq+1
	}
	msg, err := bus.Message(contracts.EventsSubject(ref), commit)
	require.NoError(w, err)
	msg.Header.Set(contracts.HeaderEvents, strings.Join(types, " "))
	_, err = w.bus.JS.PublishMsg(w.Context(), msg)
	require.NoError(w, err)
}

func (w *world) consumers() (all []*jetstream.ConsumerInfo) {
	w.Helper()
	stream, err := w.bus.JS.Stream(w.Context(), contracts.StreamEvents)
	require.NoError(w, err)
	for info := range stream.ListConsumers(w.Context()).Info() {
		all = append(all, info)
	}
	return all
}

// awaitAcks returns when nothing more will be sent.
func (w *world) awaitAcks() {
	w.Helper()
	// A consumer counts a commit as pending only some time after it is stored.
	last, err := w.bus.Last(w.Context(), contracts.StreamEvents, ">")
	require.NoError(w, err)
	require.Eventually(w, func() bool {
		var open bool
		for _, c := range w.consumers() {
			open = open || c.Delivered.Stream < last.Sequence || c.NumAckPending > 0
		}
		return !open
	}, patience, 10*time.Millisecond)
}

func TestReplicasSendEachWantedEventOnce(t *testing.T) {
	all, narrow := newReceiver(t, accept), newReceiver(t, accept)
	t.Setenv("HOOK_SECRET", secret)
	w := newWorld(t, hooks(hook(all.url), fmt.Sprintf("{url: %q, secret_env: HOOK_SECRET, events: [run.ended], projects: [api]}", narrow.url)))
	w.commit(fix, 1, &contracts.RunEnded{})
	w.start()
	w.start()

	w.commit(fix, 2, &contracts.AgentText{}, &contracts.RequestPending{Ask: approval("make")}, &contracts.RunEnded{})
	pending, ended := all.next(), all.next()
	assert.Equal(t, []string{"request.pending", "run.ended"}, []string{pending.Type, ended.Type})
	assert.NotEqual(t, pending.id, ended.id)
	assert.Equal(t, fix, pending.Data.Ref)
	assert.Equal(t, pending.Data.Event.Time, pending.Timestamp)
	assert.Equal(t, &contracts.RequestPending{Ask: approval("make")}, pending.Data.Event.Data)

	w.commit(contracts.Ref{Project: "api", Thread: "fix"}, 1, &contracts.RequestPending{}, &contracts.RunEnded{})
	w.awaitAcks()
	assert.Len(t, all.got, 2)
	assert.EqualValues(t, 2, narrow.next().Data.Event.Seq)
	assert.Empty(t, narrow.got)
}

func TestARedirectIsAFailureAndIsRetriedAfterARestart(t *testing.T) {
	var mended atomic.Bool
	elsewhere := newReceiver(t, accept)
	r := newReceiver(t, func(w http.ResponseWriter, request *http.Request) {
		if !mended.Load() {
			http.Redirect(w, request, elsewhere.url, http.StatusTemporaryRedirect)
		}
	})
	w := newWorld(t, hooks(hook(r.url)))
	stop := w.start()
	w.commit(fix, 1, &contracts.RunEnded{})
	first := r.next()
	assert.Equal(t, first.id, r.next().id)
	stop()

	mended.Store(true)
	w.commit(fix, 2, &contracts.RunEnded{})
	w.start()
	assert.ElementsMatch(t, []uint64{1, 2}, []uint64{r.next().Data.Event.Seq, r.next().Data.Event.Seq})
	assert.Empty(t, elsewhere.got)
}

func TestAHangingReceiverDelaysNothingElse(t *testing.T) {
	hanging := newReceiver(t, func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })
	healthy := newReceiver(t, accept)
	w := newWorld(t, hooks(hook(hanging.url), hook(healthy.url)))
	w.start()
	for seq := range uint64(30) {
		w.commit(fix, seq, &contracts.RunEnded{})
		assert.Equal(t, seq, healthy.next().Data.Event.Seq)
	}
	hanging.next()
	assert.Equal(t, undecided, w.decision("make"))
	assert.NotContains(t, w.log.String(), "failed", "all of this came before the first time-out")
}

func TestCredentialsAreSentButNeverShown(t *testing.T) {
	r := newReceiver(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	w := newWorld(t, hooks(hook(strings.Replace(r.url, "//", "//hushuser:hushword@", 1)+"/hushpath?t=hushquery")))
	w.start()
	w.commit(fix, 1, &contracts.RunEnded{})
	assert.Equal(t, "hushword", r.next().password)
	r.next()
	shown := fmt.Sprintf("%s %+v", w.log.String(), w.consumers()[0].Config)
	assert.Contains(t, shown, "a webhook failed")
	assert.NotContains(t, shown, "hush")
	assert.NotContains(t, shown, secret)
}

func TestAReloadAddsAndRemovesReceivers(t *testing.T) {
	removed, added := newReceiver(t, accept), newReceiver(t, accept)
	w := newWorld(t, hooks(hook(removed.url)))
	w.start()
	w.save(hooks(hook(added.url)))
	require.Empty(t, w.status().Error)
	w.commit(fix, 1, &contracts.RunEnded{})
	assert.EqualValues(t, 1, added.next().Data.Event.Seq)
	assert.Empty(t, removed.got)
	consumers := w.consumers()
	require.NotEmpty(t, consumers)
	for _, c := range consumers {
		assert.Positive(t, c.Config.InactiveThreshold)
	}
}

func TestAMissingSecretStopsTheStart(t *testing.T) {
	w := newWorld(t, hooks("{url: 'http://127.0.0.1', secret_env: BELAY_UNSET}"))
	require.ErrorContains(t, Run(t.Context(), w.env()), "approval.webhooks[0]: BELAY_UNSET is not set")
}
