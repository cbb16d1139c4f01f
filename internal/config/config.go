// Package config reads the one YAML file that all of Belay's programs share.
// Each service uses its own section and checks the whole file.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"
)

// Presets are the agents that need no entry in the configuration.
var Presets = []string{"claude", "codex", "gemini", "opencode", "qwen", "shell"}

// Config is the whole file. Each service checks all of it, and uses its own part. A mistake ends the program
// before it connects, and the error names the line and the key.
//
//   - A key that is left out, or has no value, keeps its default. An unknown or repeated key is an error.
//   - A size has a unit: KiB, MiB, GiB or TiB. KB and so on mean the same, as to nats-server. 0 is no limit.
//   - A duration has a unit: ms, s, m, h or d (24 hours). 0 needs none. Only the grace periods, `drain_timeout`,
//     `park_after`, `closure_timeout`, the `limits` and `retention` may be 0.
//   - Case matters in keys and in the names of agents, nodes and pools, but not in choices such as `ask`.
//   - Text is taken as typed, so `1.10` and `true` need no quotes. `$VARIABLES` are not expanded.
//   - Anchors and `<<` merges work. The file may be UTF-8, or UTF-16 with a byte order mark.
type Config struct {
	Agents    map[string]Agent `yaml:"agents"`
	NATS      NATS             `yaml:"nats"`
	Execution Execution        `yaml:"execution"`
	Sandbox   Sandbox          `yaml:"sandbox"`
	Approval  Approval         `yaml:"approval"`
	Limits    Limits           `yaml:"limits"`
	Retention Retention        `yaml:"retention"`
	HTTP      *HTTP            `yaml:"http,omitempty"`
}

// Agent says how to start an ACP agent. An entry that has a preset's name, or
// names one in Preset, adjusts that preset. Any other needs a `command`.
type Agent struct {
	// Preset is the preset to start from: claude, codex, gemini, opencode, qwen or shell. It is taken as it is
	// shipped, without what another entry has adjusted.
	Preset string `yaml:"preset"`
	// Command is the program and its arguments, with no shell. A bare name is looked for on the agent's PATH, and
	// a relative path starts at the node's working directory. With a preset it replaces the program alone: the
	// arguments that make the agent ask are still appended.
	Command []string `yaml:"command"`
	// Env has variables to set.
	Env map[string]string `yaml:"env"`
	// PassEnv names variables of the node's own environment that the agent gets.
	PassEnv []string `yaml:"pass_env"`
	// Model is used for threads that choose none. The start fails if the agent refuses it.
	Model string `yaml:"model"`
	// BatchApprovals marks an agent that starts none of its parallel calls
	// until all of them are answered. If it does start one, a pause allows that call again.
	BatchApprovals bool `yaml:"batch_approvals"`
	// ToolTimeout is how long the agent waits for an MCP tool, up to 24d. Belay sets that for claude, codex and
	// opencode. For any other, this only tells Belay the agent's own limit, so do not overstate it.
	ToolTimeout time.Duration `yaml:"tool_timeout,omitempty"`
}

// NATS describes the servers.
type NATS struct {
	// Replicas is how many servers keep each stream and bucket, from 1 to 5. More than 1 needs a cluster. It
	// applies when a stream is created, and `belay admin init` raises existing ones.
	Replicas int `yaml:"replicas"`
	// MaxStore is a limit on one copy of the account's data, besides those that Belay finds. Set it for a cluster
	// without the accounts of `belay admin creds`, or a disk that is smaller than `max_file_store`.
	MaxStore Size `yaml:"max_store"`
}

// Execution configures a node.
type Execution struct {
	// Node is the node's name, which no other may have. By default it is that of its credentials, or else one is
	// made from the host name and kept in the data folder.
	Node string `yaml:"node"`
	// Pool is the pool whose threads the node takes.
	Pool string `yaml:"pool"`
	// WorkspaceRoots are the folders under which a thread's `workspace.dir` may lie: absolute, or under `~/`.
	WorkspaceRoots []string `yaml:"workspace_roots"`
	// MaxEnvironments is how many agents may be alive at once, at least 1. Each level of tasks may add one.
	MaxEnvironments int `yaml:"max_environments"`
	// Isolation is how an agent's processes are held together. `auto` takes the first of these that the host
	// allows, and the node does not start with one that it does not. `namespace` (Linux) is a PID namespace, which
	// no process can leave, and a whole sandbox needs it; `sudo` fails in it unless the node is root, and a root
	// agent cannot mount or open raw sockets. `subreaper` (Linux) adopts orphans, and kills until no descendant is
	// left; root without CAP_SYS_ADMIN, as in most containers, gets this one. `process_group`, all that macOS
	// offers, signals the agent's group; a process that leaves it can survive a Stop, and the four vendors' agents
	// run each command in a group of its own.
	Isolation string `yaml:"isolation"`
	// StartTimeout is how long an agent may take to open its session.
	StartTimeout time.Duration `yaml:"start_timeout"`
	// CancelGrace is how long an agent has to end its turn after a cancel, before its processes get SIGTERM.
	CancelGrace time.Duration `yaml:"cancel_grace"`
	// KillGrace is the time between SIGTERM and SIGKILL.
	KillGrace time.Duration `yaml:"kill_grace"`
	// StopTimeout is how long a teardown may take before the thread is quarantined. It may be shorter than the
	// grace periods.
	StopTimeout time.Duration `yaml:"stop_timeout"`
	// IdleTimeout is how long an idle agent is kept alive for the next message.
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	// NodeTTL is how long after its last heartbeat a node counts as lost, at least 1s. It bounds the outage of
	// NATS that costs no run.
	NodeTTL time.Duration `yaml:"node_ttl"`
	// DrainTimeout is how long the node lets its runs go on after SIGTERM. A second signal ends the wait, and
	// `belay up` does not wait.
	DrainTimeout time.Duration `yaml:"drain_timeout"`
	// RunAs is the user of agents and setup commands: a name or a uid, and then perhaps a colon and a group. The
	// node must be root. By default it is the node's own user. One that owns no home gets `execution/home` in the
	// data folder. The node's `TMPDIR` is not passed on, and the owner of a `workspace.dir` is never changed.
	RunAs string `yaml:"run_as,omitempty"`
	// Hide are files and folders that the sandbox's wall for files hides, besides Belay's own. Each is
	// absolute or under `~/`, and is no pattern.
	Hide []string `yaml:"hide,omitempty"`
	// Projects are the only projects whose threads the node runs. The default is all. A run of another fails there.
	Projects []string `yaml:"projects"`
	// Repositories are the repositories that a thread may check out. The first that matches counts. The node
	// fetches with the git settings for credentials, URLs, HTTP and ssh that its user had when it started.
	Repositories []Repository `yaml:"repositories"`
	// CheckoutTimeout bounds a checkout with its setup command, a save and a rewind. Past it, that fails.
	CheckoutTimeout time.Duration `yaml:"checkout_timeout"`
	// MaxCheckpoint bounds a checkpoint's new and changed files, and apart from those each repository's new
	// commits. Past it, the largest files, or all those commits, are left out and named. The old side of a change
	// is stored whatever its size.
	MaxCheckpoint Size `yaml:"max_checkpoint"`
}

// Repository allows threads to check out a repository, or several. An entry may be an address alone.
type Repository struct {
	// URL may have `*` within any one part of the path, and end in `**` for the rest. A path may start with `~/`.
	// `'**'` alone allows any.
	URL string `yaml:"url"`
	// Setup is a `/bin/sh` command that runs in each new checkout, before the agent and with its rights. After a
	// move or a fork it finds the checkpoint's files. What it leaves in the background is killed.
	Setup string `yaml:"setup"`
	// PassEnv names variables of the node's own environment that Setup gets.
	PassEnv []string `yaml:"pass_env"`
}

// Retention says how long a family may go unused. Dispatch reads it. `6m` is refused here, as it could
// mean months: write `180d` or `6m0s`.
type Retention struct {
	// ArchiveAfter is how long after its last use a thread is archived. 0 is never.
	ArchiveAfter time.Duration `yaml:"archive_after"`
	// DeleteAfter is how long after its last use it is deleted, and may not be below ArchiveAfter. 0 is never.
	DeleteAfter time.Duration `yaml:"delete_after"`
}

// Approval configures how requests are screened. It alone is reloaded when the file changes. A request
// keeps the times that were in force when it was screened.
type Approval struct {
	// Default settles a request for permission that no rule covers: `allow`, `deny`, or `ask` for a person.
	Default string `yaml:"default"`
	// Most is the most that a sender's `approvals` counts for: `ask`, `edits` or `auto`. By default it is `auto`
	// under `belay up`, and else `ask`.
	Most string `yaml:"most,omitempty"`
	// ParkAfter is how long a run waits for an answer before it pauses. With 0, it pauses at once.
	ParkAfter time.Duration `yaml:"park_after"`
	// ClosureTimeout is how much longer it waits for calls that are still working.
	ClosureTimeout time.Duration `yaml:"closure_timeout"`
	// ExpireAfter is how long a request stays pending.
	ExpireAfter time.Duration `yaml:"expire_after"`
	Rules       []Rule        `yaml:"rules"`
	Webhooks    []Webhook     `yaml:"webhooks"`
}

// Limits are the bounds on each family whose root the node runs, from the root's next new environment. A limit that a
// node leaves unset stays as it was, so that no move lifts it: to lift one, set it higher.
//
// Wake-ups, tokens and cost count from the last `resume`, the last message of origin `user`, or the last of
// origin `system` or `schedule` that found the family at rest. From Tokens on, 0 is no limit, and passing one
// causes a Stop with a `reason`: of the whole family, or only of a person's run on a child if that passed it.
type Limits struct {
	// Depth is how deep tasks may nest, up to 16. Past it: a tool error. 0 turns delegation off.
	Depth int `yaml:"depth"`
	// Tasks is how many of a family's tasks may be at work at once. Past it: a tool error.
	Tasks int `yaml:"tasks"`
	// Wakeups bounds the wake-ups in a row, by tasks or an agent's own commands. Past it the queue is held, and an
	// agent that wakes itself is stopped.
	Wakeups int `yaml:"wakeups"`
	// Tokens and Cost bound a family's use as its agents report it, which most do at the end of a turn. Cached
	// tokens count too. If an agent's reports cannot serve the limit, its first run has a notice that says so.
	Tokens int     `yaml:"tokens"`
	Cost   float64 `yaml:"cost"`
	// RunTime bounds one run.
	RunTime time.Duration `yaml:"run_time"`
	// Silence bounds the time without output, and fires up to an eighth late. An agent that waits for a request or
	// a task is not silent, but a quiet command is.
	Silence time.Duration `yaml:"silence"`
	// Output bounds one run's text, thoughts, plans, actions and results, with what went to the object store, what
	// native children put out, and 128 bytes for each event. What was written before the Stop is kept.
	Output Size `yaml:"output"`
}

// Default returns the configuration that an empty file gives.
func Default() Config {
	return Config{
		NATS: NATS{Replicas: 1},
		Execution: Execution{
			Pool:            "default",
			MaxEnvironments: 64,
			Isolation:       "auto",
			StartTimeout:    2 * time.Minute,
			CancelGrace:     2 * time.Second,
			KillGrace:       time.Second,
			StopTimeout:     time.Minute,
			IdleTimeout:     10 * time.Minute,
			NodeTTL:         30 * time.Second,
			DrainTimeout:    5 * time.Minute,
			CheckoutTimeout: 30 * time.Minute,
			MaxCheckpoint:   256 << 20,
		},
		Sandbox: Sandbox{Mode: SandboxAuto, Memory: 8 << 30, Processes: 4096},
		Limits:  Limits{Depth: 3, Tasks: 64, Wakeups: 20, Output: 256 << 20},
		Approval: Approval{
			Default: "ask", ParkAfter: 5 * time.Minute, ClosureTimeout: 30 * time.Minute, ExpireAfter: 7 * 24 * time.Hour,
		},
	}
}

// Load reads a file over the defaults. An empty path gives the defaults.
func Load(path string) (Config, error) {
	if path == "" {
		return Default(), nil
	}
	text, err := Read(path)
	if err != nil {
		return Config{}, err
	}
	return Parse(path, text)
}

// Read returns a file's text, for Parse.
func Read(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w: give --config a YAML file that you can read", err)
	}
	return text, nil
}

// Parse reads the text of the file at path over the defaults.
func Parse(path string, text []byte) (Config, error) {
	cfg := Default()
	root, err := parse(text)
	if err == nil && root != nil {
		err = cfg.read(value{node: root, line: root.Line})
	}
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// parse returns the file's one document, or nil if it has none.
func parse(text []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(text, err)
		case isNull(document.Content[0]): // A stray --- loses nothing.
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document starts here: remove the --- and join the two",
				document.Line)
		default:
			root = document.Content[0]
		}
	}
}

var parserMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// syntaxError finds the line at fault. The parser names the line on which the
// enclosing block starts, or none, so the file is cut ever longer from there
// until it fails in the same way.
func syntaxError(text []byte, err error) error {
	var from int
	if found := parserMessage.FindStringSubmatch(err.Error()); found != nil {
		from, _ = strconv.Atoi(found[1]) // No number is 0.
	}
	var line, end int
	for content := range bytes.Lines(text) {
		line, end = line+1, end+len(content)
		if line < from {
			continue
		}
		if cut := yaml.Unmarshal(text[:end], new(yaml.Node)); cut != nil && cut.Error() == err.Error() {
			from = line
			break
		}
	}
	return fmt.Errorf("line %d: not valid YAML (%s): indent with spaces, close quotes and brackets, "+
		"quote text that has punctuation, and save as UTF-8",
		max(from, 1), parserMessage.ReplaceAllString(err.Error(), ""))
}
