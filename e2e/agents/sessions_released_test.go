//go:build linux && released

package agents

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestAReleasedThreadKeepsItsSession(t *testing.T) {
	t.Parallel()
	release := os.Getenv("BELAY_RELEASED_BIN")
	require.FileExists(t, filepath.Join(release, "belay"), "run `make test-upgrade`")
	names := []string{"opencode"}
	if *withExtras {
		names = append(names, "gemini")
	}
	if withClaude {
		names = append(names, "claude")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			agent := realagents.Setup(t, name)
			d := harness.Start(t, harness.Options{NodeEnv: agent.Env, Walled: true, Release: release})
			bringIn(t, d, agent, func() {
				services := []*harness.Service{d.Node, d.Dispatch, d.Approval, d.Projection}
				for _, s := range services {
					s.Stop()
				}
				for _, s := range services {
					s.Upgrade()
				}
			}).eraseFrom(agent)
		})
	}
}
