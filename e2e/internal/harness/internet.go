package harness

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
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
