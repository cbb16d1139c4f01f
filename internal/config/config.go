// Package config reads the one YAML file that all of Belay's programs share.
// Each service uses its own section and checks the whole file.
package config

import "time"

// Presets are the agents that need no entry in the configuration.
var Presets = []string{"claude", "codex", "gemini", "opencode", "qwen", "shell"}

// Config is the whole file.
type Config struct {
	Agents    map[string]Agent `yaml:"agents"`
	NATS      NATS             `yaml:"nats"`
	Execution Execution        `yaml:"execution"`
	Approval  Approval         `yaml:"approval"`
	Limits    Limits           `yaml:"limits"`
	Retention Retention        `yaml:"retention"`
	// HTTP is nil if none is to be served.
	HTTP *HTTP `yaml:"http,omitempty"`
}

// Agent says how to start an ACP agent. An entry that has a preset's name, or
// names one in Preset, adjusts that preset.
type Agent struct {
	Preset string `yaml:"preset"`
	// Command is the program and its arguments. With a preset it replaces the
	// program alone: the arguments that make the agent ask are still appended.
	Command []string          `yaml:"command"`
	Env     map[string]string `yaml:"env"`
	// PassEnv names variables of the node's own environment that the agent gets.
	PassEnv []string `yaml:"pass_env"`
	// Model is used for threads that choose none.
	Model string `yaml:"model"`
	// BatchApprovals marks an agent that starts none of its parallel calls
	// until all of them are answered.
	BatchApprovals bool `yaml:"batch_approvals"`
	// ToolTimeout is how long the agent waits for an MCP tool.
	ToolTimeout time.Duration `yaml:"tool_timeout,omitempty"`
}

// NATS describes the servers.
type NATS struct {
	// Replicas applies to streams and buckets that do not exist yet.
	Replicas int `yaml:"replicas"`
	// MaxStore is a limit on the store besides those that Belay finds.
	MaxStore Size `yaml:"max_store"`
}

// Execution configures a node.
type Execution struct {
	// Node is the node's name. By default it is that of its credentials, or else one
	// is made up and kept in the data folder.
	Node            string        `yaml:"node"`
	Pool            string        `yaml:"pool"`
	WorkspaceRoots  []string      `yaml:"workspace_roots"`
	MaxEnvironments int           `yaml:"max_environments"`
	Isolation       string        `yaml:"isolation"`
	StartTimeout    time.Duration `yaml:"start_timeout"`
	CancelGrace     time.Duration `yaml:"cancel_grace"`
	KillGrace       time.Duration `yaml:"kill_grace"`
	StopTimeout     time.Duration `yaml:"stop_timeout"`
	IdleTimeout     time.Duration `yaml:"idle_timeout"`
	NodeTTL         time.Duration `yaml:"node_ttl"`
	// DrainTimeout is how long a node that is told to shut down lets its runs go on.
	DrainTimeout time.Duration `yaml:"drain_timeout"`
	// RunAs is the user of agents and setup commands: a name or a uid, and then
	// perhaps a colon and a group. By default it is the node's own.
	RunAs string `yaml:"run_as,omitempty"`
	// Hide are files and folders that agents are not to see, besides Belay's own.
	Hide []string `yaml:"hide,omitempty"`
	// Projects are the only ones whose threads the node runs. None is all.
	Projects []string `yaml:"projects"`
	// Repositories are those that a thread may check out. The first that matches counts.
	Repositories []Repository `yaml:"repositories"`
	// CheckoutTimeout bounds the making of a workspace, with its setup command.
	CheckoutTimeout time.Duration `yaml:"checkout_timeout"`
	// MaxCheckpoint bounds the files that one checkpoint covers, together.
	MaxCheckpoint Size `yaml:"max_checkpoint"`
}

// Repository allows threads to check out a repository, or several.
type Repository struct {
	// URL may have * within any one part of the path, and end in ** for the rest.
	URL string `yaml:"url"`
	// Setup is a shell command that runs once in each new checkout, before the agent.
	Setup string `yaml:"setup"`
	// PassEnv names variables of the node's own environment that Setup gets.
	PassEnv []string `yaml:"pass_env"`
}

// Retention says how long a family may go unused. 0 is for ever.
type Retention struct {
	ArchiveAfter time.Duration `yaml:"archive_after"`
	DeleteAfter  time.Duration `yaml:"delete_after"`
}

// Approval configures how requests are screened.
type Approval struct {
	// Default is allow, ask or deny.
	Default string `yaml:"default"`
	// ParkAfter is how long a run waits for an answer before it pauses, and
	// ClosureTimeout how much longer for calls that are still working.
	ParkAfter      time.Duration `yaml:"park_after"`
	ClosureTimeout time.Duration `yaml:"closure_timeout"`
	ExpireAfter    time.Duration `yaml:"expire_after"`
	Rules          []Rule        `yaml:"rules"`
	Webhooks       []Webhook     `yaml:"webhooks"`
}

// Limits bound each family that a node runs. From Tokens on, 0 is no limit.
type Limits struct {
	Depth   int           `yaml:"depth"`
	Tasks   int           `yaml:"tasks"`
	Wakeups int           `yaml:"wakeups"`
	Tokens  int           `yaml:"tokens"`
	Cost    float64       `yaml:"cost"`
	RunTime time.Duration `yaml:"run_time"`
	Silence time.Duration `yaml:"silence"`
	Output  Size          `yaml:"output"`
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
		Limits:   Limits{Depth: 3, Tasks: 64, Wakeups: 20, Output: 256 << 20},
		Approval: Approval{Default: "ask", ParkAfter: 5 * time.Minute, ClosureTimeout: 30 * time.Minute, ExpireAfter: 7 * 24 * time.Hour},
	}
}
