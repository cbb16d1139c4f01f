package agents

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/sessions"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
	"github.com/belay-run/belay/services/execution/internal/shim"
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
	// sandbox is nil if the agent has none.
	sandbox *Sandbox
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
	login: "Log in with the agent's own command as the node's user, " +
		"or name the variable that holds its key under `pass_env`.",
	reporting: Reporting{Tokens: contracts.CoverageUnknown, Cost: contracts.CoverageUnknown},
	finish:    func(*draft) error { return nil },
}

// locate returns the program's path and its first arguments.
func (p preset) locate(command []string, searchPath string) (path string, args []string, err error) {
	switch {
	case len(command) > 0:
		path, ok := lookPath(command[0], searchPath)
		if !ok {
			return "", nil, fmt.Errorf("cannot find the program %q on the node: "+
				"install it, or correct the agent's `command`", command[0])
		}
		return path, slices.Clone(command), nil
	case p.builtin:
		path, err := shim.Executable()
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

var shell = preset{
	program:   shellagent.Name,
	builtin:   true,
	login:     "The shell agent needs no login.",
	reporting: Reporting{Tokens: contracts.CoverageNoModel, Cost: contracts.CoverageNoModel},
	turns:     Turns{Denials: TellNothing},
	showing:   Showing{Shell: true},
	finish: func(d *draft) error {
		if err := (contracts.Offer{}).Lacks(d.Chosen); err != nil {
			return UnsupportedError{err}
		}
		if d.Model != "" {
			return fmt.Errorf("the shell agent is not an AI and cannot use the model %q: leave the model out", d.Model)
		}
		return nil
	},
}

// writeFile puts a file in the node's folder, and returns its absolute path. It
// renames, because an agent that is starting meanwhile would take a half-written
// file for the whole.
func (d *draft) writeFile(name, content string) (string, error) {
	dir, err := filepath.Abs(d.dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	f, err := os.CreateTemp(dir, "."+name+"-*")
	if err != nil {
		return "", err
	}
	defer os.Remove(f.Name())
	// The agent may be another user. The folder says who can come this far.
	_, err = f.WriteString(content)
	if err := errors.Join(err, f.Chmod(0o644), f.Close()); err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	return path, os.Rename(f.Name(), path)
}

// definesHook matches a list of hooks in the form that agents share, in JSON or in TOML.
// The files may have comments, and only a notice depends on this.
var definesHook = regexp.MustCompile(`\bhooks"?\s*[:=]\s*\[\s*\{|\[\[\s*hooks\.`)

// hooksOffIn has the thread told which of the files have hooks, as those will not run.
// Whoever relies on one as a guard would not notice otherwise.
func (l *Launch) hooksOffIn(workspace string, files ...string) {
	var found []string
	for _, file := range files {
		if text, _ := readSettings(workspace, file); definesHook.Match(text) && !slices.Contains(found, file) {
			found = append(found, file)
		}
	}
	if len(found) > 0 {
		l.Notices = append(l.Notices, fmt.Sprintf("The hooks in %s do not run, "+
			"as a hook could approve a call in Belay's place. Repeat what they deny as deny rules "+
			"in the agent's own settings, or as Belay's approval rules.", strings.Join(found, " and ")))
	}
}

// readSettings reads a file as an agent that starts in workspace would name it. The agent
// may have put anything there, such as a pipe that no one writes to.
func readSettings(workspace, path string) ([]byte, error) {
	const most = 4 << 20
	if !filepath.IsAbs(path) {
		path = filepath.Join(workspace, path)
	}
	// To open a device can have effects of its own.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > most {
		return nil, fmt.Errorf("%s is no ordinary file of at most %d MiB", path, most>>20)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// A pipe may have taken its place meanwhile, and would be waited for.
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(f, min(info.Size(), most)))
}

// notAnObject is the error for settings that a preset cannot add to.
const notAnObject = "%s must be a JSON object without comments, so that Belay can add its permissions: %w"

// setMember sets config[key][name] to a JSON value.
func setMember(config map[string]json.RawMessage, key, name, value string) error {
	members, err := parseObject(config[key])
	if err != nil {
		return fmt.Errorf("%q: %w", key, err)
	}
	members[name] = json.RawMessage(value)
	config[key], err = json.Marshal(members)
	return err
}

// parseObject leaves the values raw, as the order of their keys has meaning to opencode.
func parseObject(data []byte) (map[string]json.RawMessage, error) {
	object := make(map[string]json.RawMessage)
	if len(data) == 0 || string(data) == "null" {
		return object, nil
	}
	return object, json.Unmarshal(data, &object)
}

// addToList appends to the list of strings at config[key][name].
func addToList(config map[string]json.RawMessage, key, name string, values ...string) error {
	members, err := parseObject(config[key])
	list := []string{}
	if err == nil && members[name] != nil {
		err = json.Unmarshal(members[name], &list)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", key, err)
	}
	longer, _ := json.Marshal(append(list, values...)) // Strings always encode.
	return setMember(config, key, name, string(longer))
}
