package realagents

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyLoopbackIsUp(t *testing.T) {
	RequireIsolation(t)
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	var up []string
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			up = append(up, i.Name)
		}
	}
	assert.Equal(t, []string{"lo"}, up)
}

func TestOnlyNamedVariablesAreKept(t *testing.T) {
	RequireIsolation(t)
	assert.Empty(t, os.Getenv("OUTSIDE_SECRET"))
	assert.Equal(t, "1", os.Getenv("OUTSIDE_KEPT"))
	assert.Contains(t, os.Getenv("HOME"), "realagents-home-")
}
