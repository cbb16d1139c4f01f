package agents

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

// A preset is what Belay knows about one kind of agent.
type preset struct {
	// program is looked for on the PATH unless the entry has a command.
	program string
	// npm is the package that has the program, at the version Belay is tested with.
	npm string
	// name is what the program calls itself in the handshake.
	name string
	// builtin marks a program that is this very executable.
	builtin bool
	// variables are taken from the node's environment without being asked for.
	variables []string
	login     string
	// toolTimeout is how long the finished agent waits for Belay's MCP server.
	toolTimeout time.Duration
	// choosing has all but the thread's settings, and the commands that are barred for every agent.
	choosing  Choosing
	reporting Reporting
	turns     Turns
	showing   Showing
	// sessions says where the agent keeps those. It is nil if that is nowhere, or not known.
	sessions func(environment) sessions.Layout
	// finish makes the agent ask, but not for Belay's tools, and chooses the model.
	finish func(*draft) error
}

// A draft is a launch that its preset has yet to finish.
type draft struct {
	Launch
	preset preset
	env    environment
	dir    string
}

var presets = map[string]preset{
	"claude":   claude,
	"codex":    codex,
	"gemini":   gemini,
	"opencode": opencode,
	"qwen":     qwen,
	"shell":    shell,
}

// custom stands in for an agent that has no preset.
var custom = preset{
	login:     "Log in with the agent's own command as the node's user, or name the variable that holds its key under `pass_env`.",
	reporting: Reporting{Tokens: contracts.CoverageUnknown, Cost: contracts.CoverageUnknown},
	finish:    func(*draft) error { return nil },
}

// locate returns the program's path and its first arguments.
func (p preset) locate(command []string, searchPath string) (path string, args []string, err error) {
	switch {
	case len(command) > 0:
		path, ok := lookPath(command[0], searchPath)
		if !ok {
			return "", nil, fmt.Errorf("cannot find the program %q on the node: install it, or correct the agent's `command`", command[0])
		}
		return path, slices.Clone(command), nil
	case p.builtin:
		path, err := ownExecutable()
		return path, []string{p.program}, err
	}
	path, ok := lookPath(p.program, searchPath)
	if !ok {
		return "", nil, fmt.Errorf("%s is not on the node's PATH: install it with `npm install -g %s`", p.program, p.npm)
	}
	return path, []string{p.program}, nil
}

// lookPath is exec.LookPath on the agent's PATH instead of our own. Its answer
// is absolute: the agent starts in a workspace, where a relative path would
// name whatever the repository put there.
func lookPath(program, searchPath string) (string, bool) {
	if strings.ContainsRune(program, filepath.Separator) {
		path, err := filepath.Abs(program)
		return path, err == nil && isExecutable(path)
	}
	for _, dir := range filepath.SplitList(searchPath) {
		if path := filepath.Join(dir, program); filepath.IsAbs(path) && isExecutable(path) {
			return path, true
		}
	}
	return "", false
}

func isExecutable(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}
