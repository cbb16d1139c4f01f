package config

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/internal/hosts"
)

// The choices of [Sandbox.Mode].
const (
	SandboxAuto     = "auto"
	SandboxRequired = "required"
	SandboxOff      = "off"
)

// Sandbox sets the walls around agents, their hooks and MCP servers, setup commands and git's filters.
// A node reads it when it starts.
type Sandbox struct {
	// Mode is `auto` for all the walls that the host allows, `required` for a node that does not start without
	// every wall, or `off` for none.
	Mode string `yaml:"mode"`
	// Read are further files and folders that agents may read, and Write those that they may change too. Each is
	// absolute or under `~/`, and is no pattern. A socket among them can be connected to.
	Read  []string `yaml:"read"`
	Write []string `yaml:"write"`
	// Hosts are open with no question, besides the model's. Each is a name, `*.` and a name for all below it, or an
	// address, and then perhaps a colon and a port. Without a port it stands for 80 and 443. Only a host that is
	// listed here may have a private address.
	Hosts []string `yaml:"hosts"`
	// Ports are those of the node's loopback that agents have on their own.
	Ports []int `yaml:"ports"`
	// Memory bounds what an environment's processes use together. Past it, the largest is ended.
	Memory Size `yaml:"memory"`
	// Processes bounds their number, with each thread counted as one. 0 is no limit.
	Processes int `yaml:"processes"`
}

func (s *Sandbox) read(v value) error {
	return v.section(keys{
		"mode":      oneOf(&s.Mode, SandboxAuto, SandboxRequired, SandboxOff),
		"read":      list(&s.Read, "[~/notes]", openPath),
		"write":     list(&s.Write, "[/srv/cache]", openPath),
		"hosts":     list(&s.Hosts, `[registry.npmjs.org, "*.example.com"]`, hostPattern),
		"ports":     list(&s.Ports, "[5432]", func(to *int) reader { return number(to, 1, 65535) }),
		"memory":    size(&s.Memory).then(s.checkMemory),
		"processes": number(&s.Processes, 0, unbounded).then(s.checkProcesses),
	})
}

func (s *Sandbox) checkMemory(v value) error {
	if s.Memory != 0 && s.Memory < 64<<20 {
		return v.mismatch("at least 64MiB, or no agent could start, or 0 for no limit")
	}
	return nil
}

func (s *Sandbox) checkProcesses(v value) error {
	if s.Processes != 0 && s.Processes < 32 {
		return v.mismatch("at least 32, as threads count too, or 0 for no limit")
	}
	return nil
}

func hostPattern(to *string) reader {
	return trimmed(to).then(func(v value) error {
		pattern, err := hosts.ParsePattern(*to)
		if err != nil {
			return v.errorf("%v", err)
		}
		*to = pattern.String()
		return nil
	})
}

// openPath refuses HOME, in whose place each thread has its own.
func openPath(to *string) reader {
	return plainPath(to).then(func(v value) error {
		if home, err := os.UserHomeDir(); err == nil && *to == filepath.Clean(home) {
			return v.errorf("that is your whole HOME, with its keys: name the files and folders in it")
		}
		return nil
	})
}

// plainPath refuses a path that would look right and name nothing.
func plainPath(to *string) reader {
	return folder(to).then(func(v value) error {
		*to = strings.TrimSpace(*to)
		switch {
		case *to == "/":
			return v.errorf("that is everything: name the files and folders")
		case strings.ContainsAny(*to, "*?$"):
			return v.mismatch("a path with no pattern or variable, such as that of the whole folder")
		case strings.ContainsAny(*to, pasted):
			return v.mismatch("it with straight quotes, hyphens and plain spaces")
		case strings.Contains(*to, " /"), strings.Contains(*to, " ~/"), strings.Contains(*to, ",/"):
			return v.mismatch("one path in each item of the list")
		}
		return nil
	})
}
