package harness

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Internet serves every host from one handler, behind a company's proxy. It returns the node's variables for that.
func Internet(tb testing.TB, hosts http.Handler) []string {
	tb.Helper()
	server := httptest.NewServer(hosts)
	tb.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	require.NoError(tb, err)
	company := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(address)
		r.Out.Host = r.In.Host
	}})
	tb.Cleanup(company.Close)
	return []string{"http_proxy=" + company.URL, "HTTP_PROXY=" + company.URL, "no_proxy=127.0.0.1,localhost"}
}

// KeyedShell is the entry of an agent that works as the shell agent does, but has no preset. It is
// given the node's ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL, as one with a model would be.
func KeyedShell(tb testing.TB) string {
	tb.Helper()
	link := filepath.Join(tb.TempDir(), "belay-shell-agent")
	require.NoError(tb, os.Symlink(Binary(tb, "belay-execution"), link))
	return fmt.Sprintf("{command: [%q], pass_env: [ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL]}", link)
}
