package api_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/api"
	"github.com/belay-run/belay/internal/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachProjectVerbHasOneOwner(t *testing.T) {
	conn := natstest.Bus(t, natstest.Server(t)).Conn
	serve := func(name string, endpoint api.Endpoint) {
		ready, ended := make(chan struct{}), make(chan error)
		go func() {
			ended <- api.Serve(t.Context(), conn, slog.New(slog.DiscardHandler), name, func() { close(ready) }, endpoint)
		}()
		t.Cleanup(func() { require.NoError(t, <-ended) })
		<-ready
	}
	says := func(word string) api.Handler {
		return func(context.Context, api.Call) (any, error) { return word, nil }
	}
	// One inbox takes all replies, so a second one would show as the next answer.
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	require.NoError(t, err)
	ask := func(verb contracts.Verb) string {
		require.NoError(t, conn.PublishRequest(contracts.ProjectSubject("web", verb), inbox.Subject, []byte("{}")))
		reply, err := inbox.NextMsg(30 * time.Second)
		require.NoError(t, err)
		return string(reply.Data)
	}

	serve("belay-projection", api.ProjectionEndpoint(conn, says("from projection")))
	assert.Contains(t, ask(contracts.VerbGrants), "check that the approval service runs")

	serve(api.ApprovalService, api.ApprovalEndpoint(contracts.VerbGrants, says("from approval")))
	serve(api.ApprovalService, api.ApprovalEndpoint(contracts.VerbGrants, says("from approval")))
	for range 30 {
		require.Contains(t, ask(contracts.VerbGrants), "from approval")
		require.Contains(t, ask(contracts.VerbAudit), "from projection")
		require.Regexp(t, `"invalid".*threads.*revoke`, ask("grnats"))
	}
}
