package projection

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestAStreamOverTLSDoesNotHoldUpTheShutdown(t *testing.T) {
	// This server only lends its certificate, and a client that trusts it.
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	lender.Close()
	certificate := lender.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	require.NoError(t, err)

	const token = "a-token-that-may-watch"
	w := newWorld(t)
	w.env.Config.HTTP = &config.HTTP{
		Listen:  "127.0.0.1:0",
		TLSCert: writePEM(t, "CERTIFICATE", certificate.Certificate[0]), TLSKey: writePEM(t, "PRIVATE KEY", key),
		Tokens: []config.Token{{Name: "ada", Token: token, Rights: config.Rights{Role: "viewer", Projects: []string{"web"}}}},
	}
	address := make(chan string, 1)
	w.env.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "address" {
			address <- a.Value.String()
		}
		return a
	}}))
	w.send(ref("a"))
	stop := w.start()
	require.Len(t, address, 1, "the log says where it serves")

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+<-address+"/v1/projects/web/threads/a/events", nil)
	require.NoError(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Accept": {"text/event-stream"}}
	response, err := lender.Client().Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Contains(t, response.Header.Get("Content-Type"), "text/event-stream")
	assert.Equal(t, 2, response.ProtoMajor)

	stop()
	_, _ = io.Copy(io.Discard, response.Body) // It may end with or without an error.
}

func writePEM(t *testing.T, kind string, der []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}
