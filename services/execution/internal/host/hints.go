package host

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// briefing tells a model how the walls show, as the kernel's errors do not name them.
func briefing(m Machine) string {
	text := "You work in Belay's sandbox. You can write only to the workspace, HOME and TMPDIR, and HOME is your own, " +
		"not the person's. Other files are read-only, missing or denied: that is the files wall, which the person " +
		"can open with sandbox.read or sandbox.write in Belay's configuration. "
	if m.Sandbox.Has(contracts.WallNetwork) {
		text += "Only HTTP_PROXY leads out, so DNS, ssh and direct connections fail, and localhost is your own: that is " +
			"the network wall. A new host waits for the person's approval, or for sandbox.hosts. sandbox.ports opens a " +
			"port of the person's localhost, and `belay forward` shows them yours. If a CONNECT gets 403, " +
			"`curl http://HOST/` prints the reason. "
	}
	return text + "A process that passes sandbox.memory or sandbox.processes is killed. " +
		"Do not try to get round a wall: say which one stopped you, and the setting that opens it."
}

var (
	fileError = regexp.MustCompile(`(?im)^.*(?:read-only file system|no such file|not found|does not exist|` +
		`directory nonexistent|permission denied|\bEROFS\b|\bENOENT\b|\bEACCES\b).*$`)
	pathIn    = regexp.MustCompile(`(?:^|[\s'"‘“(=\x60]|://)(/[^\s'"’”():,\x60]+)`)
	noFork    = regexp.MustCompile(`(?i)cannot fork|fork: (retry: )?resource temporarily unavailable`)
	noNetwork = regexp.MustCompile(`(?i)network is unreachable|could not resolve host|` +
		`temporary failure in name resolution|\bENETUNREACH\b|\bEAI_AGAIN\b`)
	refusedPort = regexp.MustCompile(`(?i)(?:ECONNREFUSED|connect to|dial tcp|server at) "?` +
		`(?:localhost|127\.0\.0\.1|\[?::1\]?)"?(?: \([\d.:]+\))?(?::|,? port )(\d{1,5})\b`)
)

// explain says which wall an output speaks of, and the setting that opens it.
func explain(v *view, output string) (met contracts.SandboxBlocked) {
	const lastPart, mostLines = 8 << 10, 16
	output = output[max(0, len(output)-lastPart):]
	for _, line := range fileError.FindAllString(output, mostLines) {
		for _, found := range pathIn.FindAllStringSubmatch(line, mostLines) {
			if text := explainPath(v, filepath.Clean(found[1]), strings.ToLower(line)); text != "" {
				return contracts.SandboxBlocked{Wall: contracts.WallFiles, Detail: "The sandbox's files wall " + text}
			}
		}
	}
	if noFork.MatchString(output) {
		const detail = "The sandbox's resources wall let no more processes start. sandbox.processes raises that."
		return contracts.SandboxBlocked{Wall: contracts.WallResources, Detail: detail}
	}
	switch port := refusedPort.FindStringSubmatch(output); {
	case !v.moved:
		return met
	case noNetwork.MatchString(output):
		met.Detail = "The sandbox's network wall stopped a connection that did not use HTTP_PROXY, as ssh and DNS do " +
			"not. Use the host's https address, or serve it on a port of the node's loopback, and add that to sandbox.ports."
	case port != nil:
		met.Detail = fmt.Sprintf("The sandbox's network wall gives the agent a loopback of its own. "+
			"If port %s was meant to be the node's, add it to sandbox.ports.", port[1])
	default:
		return met
	}
	met.Wall = contracts.WallNetwork
	return met
}

func explainPath(v *view, path, line string) string {
	if len(path) > contracts.MaxLabel {
		return ""
	}
	within := func(dir string) bool { return sandbox.Within(dir, path) }
	m := v.shows(path)
	unwritable := strings.Contains(line, "read-only") || strings.Contains(line, "erofs")
	switch {
	case slices.ContainsFunc(v.denied, within):
		return fmt.Sprintf("keeps %s from the agent, as a deny rule in approval.rules names it.", path)
	case m == nil && v.closes(path):
		return fmt.Sprintf("keeps %s from the agent, as it is Belay's own or is in execution.hide.", path)
	case m != nil && m.Access == sandbox.Write, sandbox.Within("/proc", path), sandbox.Within("/dev", path):
	case unwritable && !isProgram(path):
		return fmt.Sprintf("keeps the agent from changing %s. To allow that, add its folder to sandbox.write.", path)
	case m == nil && (v.lacks(path) || v.lacks(filepath.Dir(path))):
		return fmt.Sprintf("keeps %s from the agent. To allow it, add that to sandbox.read or sandbox.write.", path)
	}
	return ""
}

// isProgram tells the path with which a shell begins its message from the one that it is about.
func isProgram(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}

// lacks reports whether the host has a file at a path, and the tree has not.
func (v *view) lacks(path string) bool {
	if m := v.at(path); m != nil && m.From != "" {
		return m.From != m.To && exists(path) && !exists(filepath.Join(m.From, strings.TrimPrefix(path, m.To)))
	}
	return exists(path) && !slices.ContainsFunc(v.mounts, func(m sandbox.Mount) bool { return sandbox.Within(path, m.To) })
}
