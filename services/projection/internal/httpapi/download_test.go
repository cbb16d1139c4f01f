package httpapi

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
)

func TestAFailedDownloadNeverLooksWhole(t *testing.T) {
	failAfter := func(size int) (*http.Response, error) {
		a := &api{log: slog.New(slog.DiscardHandler)}
		server := httptest.NewServer(a.handler(func(_ context.Context, c *call) error {
			return c.download("a.patch", func(w io.Writer) error {
				_, _ = w.Write(make([]byte, size))
				return contracts.Refuse(contracts.CodeNotFound, "a checkpoint is missing")
			})
		}))
		defer server.Close()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		response, err := server.Client().Do(request)
		require.NoError(t, err)
		defer func() { _ = response.Body.Close() }()
		_, err = io.ReadAll(response.Body)
		return response, err
	}

	early, err := failAfter(10)
	require.NoError(t, err)
	require.Equal(t, http.StatusNotFound, early.StatusCode)
	require.Equal(t, mediaProblem, early.Header.Get("Content-Type"))
	require.Empty(t, early.Header.Get("Content-Disposition"))

	_, err = failAfter(3 * admission.Piece)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
}
