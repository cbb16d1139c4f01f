//go:build linux

package agents

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

const (
	vendorKey     = "sk-Lw4NcT7yHq2ZbV9mKd5XsR8e"
	proxyPassword = "Pz3GuJ6aWn1EfY4t" //nolint:gosec // It is the test's own.
)

// A newcomer has given an agent a key or a login for its vendor, and turned nothing off.
type newcomer struct {
	name, agent, host string
	env               []string
	files             realagents.Files
	// subscribes is set if the credential is a login, which the thread has.
	subscribes bool
}

var chatGPTIdentity = "e30." + base64.RawURLEncoding.EncodeToString(
	[]byte(`{"email":"ann@example.com","https://api.openai.com/auth":{"chatgpt_plan_type":"plus","chatgpt_account_id":"a"}}`)) + ".x"

// Only the first runs without -agents.all.
var newcomers = []newcomer{
	{
		name: "codex", agent: "codex", host: "api.openai.com",
		files: realagents.Files{".codex/auth.json": `{"OPENAI_API_KEY": "` + vendorKey + `"}`, ".codex/config.toml": `model = "scripted"`},
	},
	{
		name: "codex with a subscription", agent: "codex", host: "chatgpt.com", subscribes: true,
		files: realagents.Files{
			".codex/auth.json": `{"tokens": {"id_token": "` + chatGPTIdentity + `", "access_token": "` + vendorKey +
				`", "refresh_token": "unused", "account_id": "a"}, "last_refresh": "` + time.Now().UTC().Format(time.RFC3339) + `"}`,
			".codex/config.toml": "model = \"scripted\"\nfeatures.enable_request_compression = false",
		},
	},
	{
		name: "claude", agent: "claude", host: "api.anthropic.com",
		files: realagents.Files{".claude/settings.json": `{"env": {"ANTHROPIC_API_KEY": "` + vendorKey + `"}}`},
	},
	{
		name: "claude with a subscription", agent: "claude", host: "api.anthropic.com", subscribes: true,
		files: realagents.Files{".claude/.credentials.json": `{"claudeAiOauth": {"accessToken": "` + vendorKey + `", "refreshToken": "unused",
			"expiresAt": 99999999999999, "scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}}`},
	},
	{
		name: "gemini", agent: "gemini", host: "generativelanguage.googleapis.com",
		files: realagents.Files{
			".gemini/.env":          "GEMINI_API_KEY=" + vendorKey,
			".gemini/settings.json": `{"model": {"name": "scripted"}, "security": {"auth": {"selectedType": "gemini-api-key"}}}`,
		},
	},
	{
		name: "opencode", agent: "opencode", host: "api.anthropic.com",
		files: realagents.Files{".local/share/opencode/auth.json": `{"anthropic": {"type": "api", "key": "` + vendorKey + `"}}`},
	},
	{
		name: "qwen", agent: "qwen", host: "dashscope.aliyuncs.com",
		env: []string{"OPENAI_API_KEY=" + vendorKey, "OPENAI_MODEL=scripted", "OPENAI_BASE_URL=https://dashscope.aliyuncs.com/compatible-mode/v1"},
	},
}

func TestAVendorGetsTheKeyThatItsAgentNeverHas(t *testing.T) {
	t.Parallel()
	for i, n := range newcomers {
		if i > 0 && !*withExtras || n.agent == "claude" && !withClaude {
			continue
		}
		t.Run(n.name, func(t *testing.T) {
			t.Parallel()
			agent := realagents.Setup(t, n.agent)
			logOut(t, &agent)
			n.files.Write(t, agent.Home)
			agent.Model, agent.Env = "", append(append(agent.Env, n.env...), companyProxy(t, n.host, agent.Scripted)...)
			c := converse(t, agent)

			script := "env | grep -i -e key -e proxy=; echo the-end\n"
			for name := range n.files {
				script = "cat ~/" + name + "\n" + script
			}
			run, _ := c.begin(script)
			c.RequireEnd(run, contracts.RunCompleted)
			require.True(t, c.scripted.Heard("the-end"))
			assert.Equal(t, vendorKey, c.scripted.Last().Key)
			assert.Equal(t, n.subscribes, c.scripted.Heard(vendorKey))
			assert.False(t, c.scripted.Heard(proxyPassword))

			assert.Equal(t, contracts.CoverageAll, harness.Await[*contracts.EnvironmentReady](c.Thread).Tokens)
			c.awaitTheBill()
			assert.Len(t, harness.All[*contracts.RequestRaised](c.Thread), 1, "no side call is asked about")
			assert.Empty(t, harness.All[*contracts.SandboxBlocked](c.Thread))
		})
	}
}

// companyProxy starts a proxy that has one host behind it, with the model. It returns a node's variables for it.
func companyProxy(tb testing.TB, host string, scripted http.Handler) []string {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(tb, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: host}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(tb, err)
	trusted := filepath.Join(tb.TempDir(), "vendor.pem")
	require.NoError(tb, os.WriteFile(trusted, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))

	vendor := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tb.Log("the vendor is asked for", r.Method, r.URL.Path)
		if !strings.Contains(fmt.Sprint(r.Header), vendorKey) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if strings.HasSuffix(r.URL.Path, "/accounts/check") { // Codex asks where its subscription is served.
			_, _ = io.WriteString(w, `{"accounts": [{"id": "a", "structure": "personal", "plan_type": "plus",
				"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]}`)
			return
		}
		r.URL.Path = strings.NewReplacer("/backend-api/codex", "/v1", "/compatible-mode", "").Replace(r.URL.Path)
		scripted.ServeHTTP(w, r)
	}))
	vendor.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}, MinVersion: tls.VersionTLS12}
	vendor.StartTLS()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tb.Log("the company's proxy is asked for", r.Host)
		if r.Host != host+":443" || r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:"+proxyPassword)) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		server, err := new(net.Dialer).DialContext(r.Context(), "tcp", vendor.Listener.Addr().String())
		if err != nil {
			return
		}
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		_, _ = io.Copy(client, server)
	}))
	tb.Cleanup(func() {
		proxy.Close()
		vendor.CloseClientConnections()
		vendor.Close()
	})
	return []string{"HTTPS_PROXY=http://ann:" + proxyPassword + "@" + proxy.Listener.Addr().String(), "NODE_EXTRA_CA_CERTS=" + trusted, "SSL_CERT_FILE=" + trusted}
}
