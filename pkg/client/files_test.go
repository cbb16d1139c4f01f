package client_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/natstest"
	"github.com/belay-run/belay/pkg/client"
)

func TestAnObjectIsLookedUpOnceAndReadAfterOpenHasReturned(t *testing.T) {
	conn := natstest.Bus(t, natstest.Server(t)).Conn
	c, err := client.New(conn, "web")
	require.NoError(t, err)
	attachment, err := c.Attach(t.Context(), "t", "plan.txt", strings.NewReader("the plan"))
	require.NoError(t, err)

	before := conn.Stats().OutMsgs
	object, err := c.Open(t.Context(), attachment.Object)
	require.NoError(t, err)
	defer object.Close()
	require.Equal(t, before+1, conn.Stats().OutMsgs)
	content, err := io.ReadAll(object)
	require.NoError(t, err)
	require.Equal(t, "the plan", string(content))
}
