package host

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
	"github.com/belay-run/belay/services/execution/internal/shim"
)

// Machine is what this one can do for a configuration.
type Machine struct {
	Isolation shim.Isolation
	Sandbox   contracts.Sandbox
	// Exposure says what agents can reach for want of a wall, and Remedy how to mend that.
	// Sandbox.Unwalled has both.
	Exposure, Remedy string

	method sandbox.Method
	config config.Config
}

// Examine tries the walls out. An error is one with which a node must not start.
func Examine(cfg config.Config) (Machine, error) {
	isolation, err := shim.Choose(cfg.Execution.Isolation)
	if err != nil {
		return Machine{}, err
	}
	m := Machine{Isolation: isolation, config: cfg}
	if cfg.Sandbox.Mode == config.SandboxOff {
		m.lack("sandbox.mode is off, so "+m.unconfined(), "Remove that key to have the sandbox.")
		return m, nil
	}
	denied := shim.ProbeWalls(isolation, sandbox.Namespaces)
	switch {
	case denied == nil:
		m.method, m.Sandbox.Walls = sandbox.Namespaces, contracts.AllWalls
		return m, nil
	case shim.ProbeWalls(isolation, sandbox.Landlock) == nil:
		m.method, m.Sandbox.Walls = sandbox.Landlock, []contracts.Wall{contracts.WallFiles}
		m.lack(m.cause(denied)+", so the sandbox has no network wall: an agent can reach any host and this machine's "+
			"ports, and read hidden or denied files in its workspace", m.remedy())
	default:
		m.lack(m.cause(denied)+", and there is no Landlock, so "+m.unconfined(), m.remedy())
	}
	if isolation != shim.ProcessGroup {
		m.Sandbox.Walls = append(m.Sandbox.Walls, contracts.WallResources)
	}
	if cfg.Sandbox.Mode == config.SandboxRequired {
		return m, fmt.Errorf("sandbox.mode is required, but %s. %s", m.Exposure, m.Remedy)
	}
	if projects := cfg.Execution.Projects; len(projects) > 1 {
		return m, m.mayShare(projects[1])
	}
	return m, nil
}

func (m *Machine) lack(exposure, remedy string) {
	m.Exposure, m.Remedy = exposure, remedy
	m.Sandbox.Unwalled = exposure + ". " + remedy
}

func (m Machine) unconfined() string {
	if user := m.config.Execution.RunAs; user != "" {
		return "an agent has the network, and all files that user " + user + " has, other threads' too"
	}
	return "an agent has the network and all its user's files, and can read Belay's secrets and approve its own calls"
}

func (m Machine) cause(denied error) string {
	switch {
	case runtime.GOOS != "linux":
		return "this system has no namespaces"
	case m.Isolation == shim.Namespace:
		return fmt.Sprintf("this host denies a part of the namespaces (%v)", denied)
	case m.config.Execution.Isolation != "auto":
		return "execution.isolation is " + m.config.Execution.Isolation
	}
	return "this host denies user namespaces"
}

func (m Machine) remedy() string {
	restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") // Most hosts lack it.
	switch {
	case runtime.GOOS != "linux":
		return "Run the node on Linux, as in a virtual machine."
	case m.config.Execution.Isolation != "auto" && m.Isolation != shim.Namespace:
		return "Remove that key to have every wall."
	case strings.TrimSpace(string(restricted)) == "1":
		return "Load Belay's AppArmor profile, deploy/apparmor/belay, to have every wall."
	}
	return "Every wall needs Linux 5.12, and user namespaces or else root with CAP_SYS_ADMIN and CAP_NET_ADMIN."
}

// mayShare refuses a second project on a node whose agents could read each other's files.
func (m Machine) mayShare(project string) error {
	first := contracts.DefaultProject
	if projects := m.config.Execution.Projects; len(projects) > 0 {
		first = projects[0]
	}
	if m.method != "" || m.config.Sandbox.Mode == config.SandboxOff || project == first {
		return nil
	}
	return errors.New("the node has no wall to put between projects " + first + " and " + project + ": " +
		m.Remedy + " Or name one project in execution.projects, or write sandbox.mode: off")
}
