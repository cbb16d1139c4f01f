//go:build linux && released

package agents

import (
	"flag"
	"testing"

	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

var released = flag.String("agents.released", "", "the folder with the released programs, to test an upgrade from those")

func TestAReleasedThreadKeepsItsSession(t *testing.T) {
	t.Parallel()
	if *released == "" {
		t.Skip("`make test-agents` builds the released programs for this")
	}
	names := []string{"opencode", "gemini"}
	if withClaude {
		names = append(names, "claude")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			agent := realagents.Setup(t, name)
			d := harness.Start(t, harness.Options{NodeEnv: agent.Env, Walled: true, Release: *released})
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
