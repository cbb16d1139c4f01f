//go:build linux

package deploy

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/config"
)

func load(t *testing.T, file string) config.Config {
	t.Helper()
	loaded, err := config.Load(file)
	require.NoError(t, err)
	return loaded
}

func requireTimeToDrain(t *testing.T, file string, grace time.Duration) {
	t.Helper()
	node := load(t, file).Execution
	require.Greater(t, grace, node.DrainTimeout+node.StopTimeout, "a node would be killed while it drains")
}

func requireSameLimit(t *testing.T, file, serverLimit string) {
	t.Helper()
	parsed, err := conf.Parse("limit: " + serverLimit)
	require.NoError(t, err)
	require.EqualValues(t, parsed["limit"], load(t, file).NATS.MaxStore)
}

// requireFlags relies on a program reading its flags in order, up to --help.
func requireFlags(t *testing.T, program string, args ...string) {
	t.Helper()
	run(t, nil, append(append([]string{harness.Binary(t, filepath.Base(program))}, args...), "--help")...)
}
