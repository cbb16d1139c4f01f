package toolserver

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

func TestAHookLetsOnlyAnAllowedCallRun(t *testing.T) {
	server, err := Listen(t.Context())
	require.NoError(t, err)
	environment, end := context.WithCancel(t.Context())
	defer end()
	reach, err := server.Open(environment, nil, Backend{Ask: func(ctx context.Context, ask contracts.Ask) wire.Outcome {
		assert.Equal(t, contracts.Action{Tool: "Bash", Input: `{"command":"make"}`, Dir: "/ws"}, ask.Action)
		if ask.Call == "unanswered" {
			end()
			<-ctx.Done()
		}
		return wire.Outcome{Result: contracts.RequestOutcome(ask.Call), Reason: "use yarn"}
	}})
	require.NoError(t, err)
	run := func(token, id string) (int, string) {
		var said strings.Builder
		call := `{"tool_use_id": "` + id + `", "tool_name": "Bash", "tool_input": {"command": "make"}, "cwd": "/ws"}`
		return hookMain(reach.HookArgs[1], token, strings.NewReader(call), &said), said.String()
	}
	denies := func(token, id, why string) {
		t.Helper()
		status, said := run(token, id)
		assert.Equal(t, hookDenies, status, id)
		assert.Contains(t, said, why)
	}

	status, _ := run(reach.Secret, "allowed")
	assert.Zero(t, status)
	denies(reach.Secret, "denied", "> use yarn")
	denies(reach.Secret, "expired", "No one answered")
	denies(reach.Secret, "cancelled", "has not run")
	denies(reach.Secret, `"`, "cannot read it")
	denies(strings.ToLower(reach.Secret), "allowed", "could not be asked")
	denies(reach.Secret, "unanswered", "has not run")
	server.Close()
	denies(reach.Secret, "allowed", "could not be asked")
}
