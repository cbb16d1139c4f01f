package monitoring

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const canary = "canary"

var webhookSecret = base64.StdEncoding.EncodeToString([]byte(strings.Repeat(canary, 5)))

func assertClean(t *testing.T, log string) {
	t.Helper()
	require.NotEmpty(t, log)
	for line := range strings.Lines(log) {
		assert.True(t, json.Valid([]byte(line)), "not JSON: %s", line)
		assert.NotContains(t, line, canary)
		assert.NotContains(t, line, webhookSecret)
	}
}

func TestLogsAreJSONWithoutPromptsOrSecrets(t *testing.T) {
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(refusing.Close)
	withPassword := strings.Replace(refusing.URL, "://", "://user:canary@", 1)
	d := start(t, harness.Options{
		HTTP:   true,
		Config: fmt.Sprintf("approval: {webhooks: [{url: %q, secret: %q}]}", withPassword+"/canary", webhookSecret),
		Env:    []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + withPassword, "OTEL_EXPORTER_OTLP_HEADERS=key canary", "OTEL_BSP_SCHEDULE_DELAY=10"},
	})
	thread := d.Thread("main", "puppet")
	file, err := d.Client.Attach(t.Context(), "main", "canary.txt", strings.NewReader(canary))
	require.NoError(t, err)
	thread.Do(&contracts.Send{Text: canary, Attachments: []contracts.Attachment{file}})
	turn := d.Puppet.Turn()
	turn.Say(canary)
	permission := turn.Ask("a", "touch canary")
	thread.AwaitPending("q1")
	thread.Do(&contracts.Answer{Request: "q1", Decision: contracts.Deny, Reason: canary})
	permission.Outcome()
	turn.Fail(canary)
	thread.RequireEnd("r1", contracts.RunFailed)

	for _, body := range []string{canary, `{"id": "x", "canary": 1}`, `{"id": "y", "text": "canary", "mode": "canary"}`} {
		_, err := d.Conn.Request(contracts.APISubject(thread.Ref, contracts.VerbSend), []byte(body), harness.Patience)
		require.NoError(t, err)
		for _, token := range []string{canary, d.Token("sender")} {
			header := http.Header{"Authorization": {"Bearer " + token}, "Traceparent": {traceparent("1")}}
			assert.Regexp(t, "^4", fetch(t, http.MethodPost, d.Projection.URL()+"/v1/projects/default/threads/main/send", body, header))
		}
	}
	header := http.Header{"Authorization": {"Bearer " + d.Token("sender")}, "Traceparent": {traceparent("1")}}
	fetch(t, http.MethodPost, d.Projection.URL()+"/v1/projects/default/threads/main/stop", "{}", header)

	eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, d.Approval.Log(), "a webhook failed")
		assert.Contains(c, d.Dispatch.Log(), "spans were not sent")
	})
	for _, s := range services(d) {
		assertClean(t, s.Log())
		assert.NotContains(t, s.Log(), d.Token("sender"))
	}
}

func TestAFatalErrorIsJSONWithoutSecrets(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ url, config, want string }{
		{url: "nats://user:" + canary + "%zz@127.0.0.1:4222", want: "NATS_URL is not a URL"},
		{url: "nats://user:" + canary + "/x@127.0.0.1:4222", want: "NATS_URL is not a URL"},
		{config: "approval: {webhooks: [{url: 'ftp://user:canary@127.0.0.1', secret: " + webhookSecret + "}]}", want: "webhooks"},
		{config: "approval: {webhooks: [{url: 'http://127.0.0.1', secret: canary!}]}", want: "webhooks"},
		{config: "http: {tokens: [canary]}", want: "tokens"},
	} {
		file := filepath.Join(t.TempDir(), "belay.yaml")
		require.NoError(t, os.WriteFile(file, []byte(c.config), 0o600))
		service := exec.CommandContext(t.Context(), harness.Binary(t, "belay-approval"), "--config", file)
		service.Env = []string{"NATS_URL=" + c.url, "GORACE=atexit_sleep_ms=0"}
		if c.url == "" { // Were the file accepted, there would be nothing to connect to.
			service.Env[0] += "%"
		}
		out, err := service.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), c.want)
		assertClean(t, string(out))
	}
}
