package monitoring

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }

func start(t *testing.T, options harness.Options) *harness.Deployment {
	t.Helper()
	t.Parallel()
	options.Monitor, options.Secured = true, true
	return harness.Start(t, options)
}

func services(d *harness.Deployment) []*harness.Service {
	return []*harness.Service{d.Dispatch, d.Node, d.Approval, d.Projection}
}

// fetch returns the status and the body as one line, or the error.
func fetch(t *testing.T, method, url, body string, header http.Header) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Close, request.Header = true, header
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // What is cut short fails the comparison.
	return strconv.Itoa(response.StatusCode) + " " + strings.TrimSpace(string(text))
}

func get(t *testing.T, s *harness.Service, path string) string {
	t.Helper()
	return fetch(t, http.MethodGet, s.MonitorURL()+path, "", http.Header{})
}

// eventually polls, as a prober or a scraper does.
func eventually(t *testing.T, check func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, harness.Patience, 20*time.Millisecond)
}

func scrape(t *testing.T, s *harness.Service) map[string]string {
	t.Helper()
	series := map[string]string{}
	for line := range strings.Lines(get(t, s, "/metrics")) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), " "); ok && strings.HasPrefix(name, "belay_") {
			series[name] = value
		}
	}
	return series
}

// awaitMetrics takes series as /metrics spells them, value and all.
func awaitMetrics(t *testing.T, s *harness.Service, want ...string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		got := scrape(t, s)
		for _, line := range want {
			name, value, _ := strings.Cut(line, " ")
			assert.Equal(c, value, got[name], name)
		}
	})
}
