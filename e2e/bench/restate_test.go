//go:build restate

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/bench/internal/trivial"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func init() {
	// It is shipped with 24 partitions, and on few cores it is faster with fewer.
	contenders = append(contenders, entrant{"restate", restateWith()}, entrant{"tuned-restate", restateWith("--default-num-partitions", "1")})
	// Even with telemetry off, the server asks GitHub for its latest release.
	enclose = func(run func() int) int {
		return realagents.Isolate(run, harness.BinVariable, restateVariable, temporalVariable)
	}
}

// restateConfig keeps the server on loopback, and from reporting its use. The log's
// fsync is on by default, and is spelled out so that it stays on in a later release.
const restateConfig = `
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-address = %[1]q
advertised-address = "http://%[1]s/"
log-filter = "warn,octocrab=off"

[admin]
bind-address = %[2]q

[ingress]
bind-address = %[3]q

[log-server]
rocksdb-disable-wal-fsync = false
`

func restateWith(flags ...string) starter {
	return func(b *testing.B) contender {
		b.Helper()
		return restateTurns(b, flags)
	}
}

// restateTurns makes a thread a virtual object, and a turn one durable step.
func restateTurns(b *testing.B, flags []string) contender {
	b.Helper()
	admin, ingress := startRestateServer(b, flags)
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: len(threadNames)}, Timeout: harness.Patience}
	b.Cleanup(web.CloseIdleConnections)
	turn := func(thread string) (reply string, err error) {
		body, err := post(web, ingress+"/Thread/"+thread+"/send", `"`+trivial.Answer+`"`)
		if err == nil {
			err = json.Unmarshal(body, &reply)
		}
		return reply, err
	}

	deployment := fmt.Sprintf(`{"uri": %q}`, serveThreads(b))
	require.EventuallyWithT(b, func(t *assert.CollectT) {
		_, err := post(web, admin+"/deployments", deployment)
		require.NoError(t, err)
		// Every partition has to be up, or its start would run beside the first samples.
		for _, thread := range threadNames {
			_, err := post(web, ingress+"/Thread/"+thread+"/ready", "")
			require.NoError(t, err)
		}
	}, harness.Patience, 100*time.Millisecond, "Restate did not get ready")
	return turn
}

// serveThreads keeps the service in this process, which spares Restate one.
func serveThreads(b *testing.B) (url string) {
	b.Helper()
	agents := &trivial.Pool{Program: trivialAgent(b)}
	b.Cleanup(agents.Close)
	send := func(ctx restate.ObjectContext, text string) (string, error) {
		thread := restate.Key(ctx)
		return restate.Run(ctx, func(restate.RunContext) (string, error) { return agents.Prompt(thread, text) })
	}
	ready := func(restate.ObjectContext, restate.Void) (restate.Void, error) { return restate.Void{}, nil }
	object := restate.NewObject("Thread").Handler("send", restate.NewObjectHandler(send)).Handler("ready", restate.NewObjectHandler(ready))
	handler, err := server.NewRestate().WithLogger(slog.DiscardHandler, true).Bind(object).Handler()
	require.NoError(b, err)

	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	service := &http.Server{Handler: handler, Protocols: new(http.Protocols), ReadHeaderTimeout: harness.Patience}
	service.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = service.Serve(listener) }() // It ends when it is closed.
	b.Cleanup(func() { _ = service.Close() })
	return "http://" + listener.Addr().String()
}

func startRestateServer(b *testing.B, flags []string) (adminURL, ingressURL string) {
	b.Helper()
	realagents.RequireIsolation(b)
	program := os.Getenv(restateVariable)
	require.NotEmpty(b, program, restateVariable+" must name the restate-server program")
	dir, admin, ingress := b.TempDir(), harness.FreeAddress(b), harness.FreeAddress(b)
	config := filepath.Join(dir, "restate.toml")
	require.NoError(b, os.WriteFile(config, fmt.Appendf(nil, restateConfig, harness.FreeAddress(b), admin, ingress), 0o600))

	cmd := exec.CommandContext(b.Context(), program, append([]string{"--no-logo", "--config-file", config}, flags...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"HOME=" + dir}, os.Stderr, os.Stderr
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() }) // The context's end has killed it.
	return "http://" + admin, "http://" + ingress
}

func post(web *http.Client, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, answer)
	}
	return answer, err
}
