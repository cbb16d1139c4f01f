package execution

import (
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/runas"
	"github.com/belay-run/belay/services/execution/internal/shim"
)

// Exposure says why the agents of a node on this machine could read Belay's secrets,
// and how to mend that. It is empty if they could not. An error is one with which
// the node would not start. Like Run, it needs Reexec.
func Exposure(cfg config.Execution) (string, error) {
	isolation, err := shim.Choose(cfg.Isolation)
	if err != nil {
		return "", err
	}
	if _, err := runas.Lookup(cfg.RunAs); err != nil {
		return "", err
	}
	return exposure(isolation, cfg), nil
}

func exposure(isolation shim.Isolation, cfg config.Execution) string {
	switch {
	case isolation == shim.Namespace:
		return ""
	case cfg.RunAs == "":
		return "isolation " + string(isolation) + " hides no files, so an agent can read Belay's secrets and may approve its own calls: " +
			"on Linux, set execution.isolation to namespace, or start the node as root with execution.run_as; else wrap each agent's command in a sandbox"
	case len(cfg.Hide) > 0:
		return "isolation " + string(isolation) + " cannot apply execution.hide: set execution.isolation to namespace, " +
			"or close those paths to user " + cfg.RunAs + " and remove the key"
	}
	return ""
}
