//go:build unix

package doctor

import (
	"context"
	"strings"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution"
)

// Node checks whether this machine, as this user, could run agents.
func (r *Report) Node(ctx context.Context, cfg config.Config, file string) {
	r.Git(ctx, Failed)
	machine, greetings, err := execution.Rehearse(ctx, service.Env{Config: cfg, ConfigFile: file})
	if err != nil {
		r.Add("isolation", Failed, "a node would not start: %v", err).
			Try("Change sandbox.mode, execution.isolation or execution.run_as, or run this as the node's own user.")
		return
	}
	r.ok("isolation", "%s", machine.Isolation)
	if machine.Sandbox.Whole() {
		r.ok("sandbox", "walls for files, network and resources")
	} else {
		r.Add("sandbox", Warning, "%s", machine.Exposure).Try(machine.Remedy)
	}
	var absent []string
	for _, g := range greetings {
		_, configured := cfg.Agents[g.Agent]
		switch check := "agent " + g.Agent; {
		case g.Missing != "" && !configured:
			absent = append(absent, g.Agent)
		case g.Missing != "":
			r.Add(check, Failed, "%s", g.Missing).Try("Install it, or mend its entry under agents.")
		case g.Err != nil:
			r.Add(check, Failed, "%v", g.Err).
				Try("Check that its command speaks ACP on stdin and stdout, and that pass_env names what it needs.")
		default:
			r.ok(check, "it speaks ACP")
		}
	}
	if len(absent) > 0 {
		r.Add("agents", Unseen, "not installed: %s", strings.Join(absent, ", ")).
			Try("`belay agents` says how to install each.")
	}
}
