package console

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/admission"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// replica has no rows, and has come as far as a test says.
type replica struct {
	model.Reader
	progress model.Progress
}

func (r replica) Progress() model.Progress { return r.progress }

func (replica) Projects(context.Context) ([]string, error) { return nil, nil }

func (replica) CatchUp(context.Context) error {
	return contracts.Refuse(contracts.CodeBusy, "the lists are behind")
}

func TestAReplicaThatLagsShowsWhatItHasUnderABanner(t *testing.T) {
	t.Parallel()
	for _, lagging := range []bool{true, false} {
		c := &console{pools: admission.NewPools(), models: replica{progress: model.Progress{Applied: 1200, Stored: 3400, Lagging: lagging}}}
		response := httptest.NewRecorder()
		c.serve(c.inbox)(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/inbox", nil))
		require.Contains(t, response.Body.String(), "Nothing is waiting for you")
		require.Equal(t, lagging, strings.Contains(response.Body.String(), "catching up, at 1,200 of 3,400 commits"))
	}
}
