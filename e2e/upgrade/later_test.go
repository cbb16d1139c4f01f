package upgrade

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

type object = puppet.Object

// converse starts a deployment whose thread has had one run, and no longer has an agent.
func converse(t *testing.T, config string) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	d := harness.Start(t, harness.Options{Config: config})
	thread := d.Thread("main", "puppet")
	thread.Send("hello")
	turn := d.Puppet.Turn()
	turn.Say("before")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	d.Node.Stop()
	return d, thread
}

// commit writes to a journal as a later release's dispatch would.
func commit(t *testing.T, d *harness.Deployment, thread *harness.Thread, types string, record object) (body []byte, sequence uint64) {
	t.Helper()
	body, err := contracts.MessagePack.Marshal(record)
	require.NoError(t, err)
	ack, err := d.JS.PublishMsg(t.Context(), &nats.Msg{
		Subject: contracts.EventsSubject(thread.Ref), Header: nats.Header{contracts.HeaderEvents: {types}}, Data: body,
	})
	require.NoError(t, err)
	return body, ack.Sequence
}

// receive returns a configuration with a webhook, and a wait for the next body sent to it.
func receive(t *testing.T) (config string, next func() string) {
	t.Helper()
	bodies := make(chan string, 16)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short body fails the test.
		bodies <- string(body)
	}))
	t.Cleanup(server.Close)
	secret := base64.StdEncoding.EncodeToString([]byte("a key that only this test has"))
	return fmt.Sprintf("approval: {webhooks: [{url: %q, secret: whsec_%s}]}", server.URL, secret), func() string {
		select {
		case body := <-bodies:
			return body
		case <-time.After(harness.Patience):
			return "no webhook arrived"
		}
	}
}

func unackedWebhooks(t *testing.T, events jetstream.Stream) (unacked int) {
	t.Helper()
	consumers := events.ListConsumers(t.Context())
	for c := range consumers.Info() {
		unacked += c.NumAckPending // Other readers of the journals do not ack.
	}
	require.NoError(t, consumers.Err())
	return unacked
}

func TestANewerFormatStopsEachServiceAndCostsNothing(t *testing.T) {
	t.Parallel()
	config, nextWebhook := receive(t)
	d, thread := converse(t, config)
	require.Contains(t, nextWebhook(), "run.ended")
	events, err := d.JS.Stream(t.Context(), contracts.StreamEvents)
	require.NoError(t, err)
	// Its events would pass for none, so only the version can stop a reader.
	_, sequence := commit(t, d, thread, "run.ended", object{"v": contracts.FormatVersion + 1, "facts": []any{1}})

	requireStops := func(s *harness.Service) {
		t.Helper()
		status, lastWords := s.AwaitExit()
		require.Equal(t, 1, status)
		require.Contains(t, lastWords, "written by a later release: upgrade this service")
		require.Contains(t, lastWords, fmt.Sprintf("it has format %d", contracts.FormatVersion+1))
	}
	requireStops(d.Projection)
	requireStops(d.Approval)
	require.Positive(t, unackedWebhooks(t, events), "the webhook waits for a later release")

	answer := ask(t, d, contracts.APISubject(thread.Ref, contracts.VerbGet), "{}")
	require.Contains(t, answer.Bytes, "later release")
	requireStops(d.Dispatch)

	inbox, err := d.JS.Stream(t.Context(), contracts.StreamInbox)
	require.NoError(t, err)
	for _, subject := range []string{"belay.tick.default.main.sweep", contracts.CommandSubject(thread.Ref, contracts.VerbSend)} {
		require.NoError(t, inbox.Purge(t.Context()))
		d.Dispatch.Start()
		ack, err := d.JS.Publish(t.Context(), subject, []byte(`{"text": "kept"}`))
		require.NoError(t, err)
		requireStops(d.Dispatch)
		_, err = inbox.GetMsg(t.Context(), ack.Sequence)
		require.NoError(t, err, "%s waits in the inbox", subject)
	}
	require.Empty(t, d.DeadLetters())

	// Without that commit, this release stands in for the one that can read it.
	require.NoError(t, events.DeleteMsg(t.Context(), sequence))
	_, err = events.GetMsg(t.Context(), sequence+1)
	require.ErrorIs(t, err, jetstream.ErrMsgNotFound, "nothing was written after it")
	d.Dispatch.Start()
	thread.Await("message.queued", harness.Where(func(m *contracts.MessageQueued) bool { return m.Text == "kept" }))
}

func TestAnUnknownEventOrFieldBreaksNoReader(t *testing.T) {
	t.Parallel()
	config, nextWebhook := receive(t)
	d, thread := converse(t, config)
	require.Contains(t, nextWebhook(), `"r1"`)
	seq, now := thread.Get().Seq, time.Now()

	var body []byte
	var watched []contracts.Event
	for e, err := range d.Client.Watch(t.Context(), thread.Thread, seq-1) {
		require.NoError(t, err)
		if e.Seq == seq { // From here on, the watch is live.
			// The header names an event that the webhook wants, so that it reads the commit.
			body, _ = commit(t, d, thread, "moon.rose moon.set run.ended", object{
				"v": contracts.FormatVersion, "seq": seq + 3, "tide": []any{1}, "events": []object{
					{"seq": seq + 1, "time": now, "type": "moon.rose", "child": "c9", "data": object{"phase": 0.5}},
					{"seq": seq + 2, "time": now, "type": "moon.set", "data": []any{"x"}},
					{"seq": seq + 3, "time": now, "type": "command.refused", "tide": 1, "data": object{"detail": "between", "tide": object{}}},
				},
			})
		} else if watched = append(watched, e); e.Seq == seq+3 {
			break
		}
	}
	require.Equal(t, &contracts.Unknown{Value: `{"phase":0.5}`}, watched[0].Data)
	require.Equal(t, "between", watched[2].Data.(*contracts.CommandRefused).Detail)

	d.Node.Start()
	thread.Send("again")
	turn := d.Puppet.Turn()
	require.Contains(t, turn.Text(), "before", "the transcript")
	turn.Say("after")
	turn.End()
	thread.RequireEnd("r2", contracts.RunCompleted)
	require.Contains(t, nextWebhook(), `"r2"`)
	events, err := d.JS.Stream(t.Context(), contracts.StreamEvents)
	require.NoError(t, err)
	d.Until("the webhook has got past every commit", func() bool { return unackedWebhooks(t, events) == 0 })

	d.Node.Stop()
	belay := func(stdin []byte, args ...string) string {
		cmd := exec.CommandContext(t.Context(), harness.Binary(t, "belay"), args...)
		cmd.Env, cmd.Stdin = []string{"NATS_URL=" + d.NATS.URL(), "HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}, bytes.NewReader(stdin)
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	require.Contains(t, belay(nil, "show", "main"), "r2")
	timeline := belay(nil, "watch", "main", "--after", fmt.Sprint(seq), "--until", "run.ended")
	require.Regexp(t, `(?s)moon\.set.*between.*after`, timeline)
	require.Regexp(t, `moon\.rose +\{"phase":0\.5\}`, belay(nil, "events", "main"))
	require.Contains(t, belay(body, "decode"), `"tide":[1]`)

	page, err := d.Client.Threads(t.Context(), contracts.ThreadsQuery{})
	require.NoError(t, err)
	require.Equal(t, thread.Get().Summary, page.Threads[0])
}

func TestAWatchReadsANewerFormatThroughDispatch(t *testing.T) {
	t.Parallel()
	d, thread := converse(t, "")
	seq := thread.Get().Seq
	for e, err := range d.Client.Watch(t.Context(), thread.Thread, seq-1) {
		require.NoError(t, err)
		if e.Seq > seq {
			require.EqualValues(t, "message.queued", e.Type)
			break
		}
		// They go to the live subject alone, so that this release's dispatch lives on.
		for _, events := range []any{"of another shape", []object{{"seq": seq + 1, "type": "of.another.meaning"}}} {
			// The version comes last, behind what this release cannot read.
			body, err := contracts.MessagePack.Marshal(struct {
				Events any    `json:"events"`
				Seq    uint64 `json:"seq"`
				V      int    `json:"v"`
			}{events, seq + 1, contracts.FormatVersion + 1})
			require.NoError(t, err)
			require.NoError(t, d.Conn.Publish(contracts.LiveSubject(thread.Ref), body))
		}
		thread.Send("again")
	}
}
