package session

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/exit"
)

func TestOnlyTheSubcommandsOwnCommandIsToBeRepeatedWithItsID(t *testing.T) {
	withoutDispatch, err := client.New(natstest.Bus(t, natstest.Server(t)).Conn, contracts.DefaultProject)
	require.NoError(t, err)
	thread := &Thread{Session: &Session{Client: withoutDispatch}, Name: "t", CommandID: "m1", Timeout: 50 * time.Millisecond}

	_, err = thread.Do(t.Context(), &contracts.Send{Text: "hi"})
	require.Contains(t, exit.Explain(err).Hint, "--id m1")
	_, err = thread.Issue(t.Context(), &contracts.Answer{Request: "q1", Decision: contracts.Allow})
	require.NotContains(t, exit.Explain(err).Hint, "--id")
	require.Contains(t, exit.Explain(err).Hint, "whether the answer took effect")
}
