package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/belay-run/belay/internal/config"
)

const everyKey = `agents:
  claude:
  quick: {preset: Claude, model: haiku}
  mine:
    command: [my-agent, --level, 007, true, ~]
    env: {VERSION: 1.10, DEBUG: no, EMPTY: , WHO: Zoë}
    pass_env: [MY_API_KEY]
    batch_approvals: Yes
nats:
  replicas: "3"
execution:
  node: 12
  pool: Builders
  workspace_roots: [/srv/code/, ~/src, ~]
  max_environments: 010
  isolation: PROCESS_GROUP
  start_timeout: 1d 12h
  cancel_grace: 1.5 S
  kill_grace: 0
  stop_timeout: 500ms
  idle_timeout: 7d
  node_ttl: 1s
  drain_timeout: 90s
  run_as: 1001:1001
  hide: [~/.ssh, /srv/my keys]
  repositories:
    - https://example.com/team/*
    - url: git@example.com:team/app.git
      setup: npm ci
      pass_env: [NPM_TOKEN]
    - ~/git/**
    - '**'
  checkout_timeout: 1h
  projects: [web]
  max_checkpoint: 1GB
retention: {archive_after: 30d, delete_after: 365 D}
approval:
  default: Deny
limits: {depth: 0, tasks: 500, wakeups: "5", tokens: 2000000, cost: 12.50, run_time: 2h, silence: 0, output: 1GB}
`

func load(t *testing.T, text string) (config.Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("belay.yaml", []byte(text), 0o600))
	return config.Load("belay.yaml")
}

func TestEveryKeyIsReadHoweverTheFileWasSaved(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	want := config.Config{
		Agents: map[string]config.Agent{
			"claude": {},
			"quick":  {Preset: "claude", Model: "haiku"},
			"mine": {
				Command: []string{"my-agent", "--level", "007", "true", "~"},
				Env:     map[string]string{"VERSION": "1.10", "DEBUG": "no", "EMPTY": "", "WHO": "Zoë"},
				PassEnv: []string{"MY_API_KEY"}, BatchApprovals: true,
			},
		},
		NATS:    config.NATS{Replicas: 3},
		Sandbox: config.Default().Sandbox,
		Execution: config.Execution{
			Node: "12", Pool: "Builders", WorkspaceRoots: []string{"/srv/code", "/home/ada/src", "/home/ada"},
			MaxEnvironments: 10, Isolation: "process_group", StartTimeout: 36 * time.Hour, CancelGrace: 1500 * time.Millisecond,
			StopTimeout: 500 * time.Millisecond, IdleTimeout: 168 * time.Hour, NodeTTL: time.Second,
			DrainTimeout: 90 * time.Second, RunAs: "1001:1001", Hide: []string{"/home/ada/.ssh", "/srv/my keys"},
			Repositories: []config.Repository{
				{URL: "https://example.com/team/*"},
				{URL: "git@example.com:team/app.git", Setup: "npm ci", PassEnv: []string{"NPM_TOKEN"}},
				{URL: "/home/ada/git/**"},
				{URL: config.AnyRepository},
			},
			Projects: []string{"web"}, CheckoutTimeout: time.Hour, MaxCheckpoint: 1 << 30,
		},
		Retention: config.Retention{ArchiveAfter: 720 * time.Hour, DeleteAfter: 8760 * time.Hour},
		Approval:  config.Approval{Default: "deny", ParkAfter: 5 * time.Minute, ClosureTimeout: 30 * time.Minute, ExpireAfter: 168 * time.Hour},
		Limits:    config.Limits{Tasks: 500, Wakeups: 5, Tokens: 2_000_000, Cost: 12.5, RunTime: 2 * time.Hour, Output: 1 << 30},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(everyKey)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"plain": everyKey, "BOM": "\ufeff" + everyKey, "CRLF": strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"UTF-16": utf16, "markers": "---\n" + everyKey + "---\n",
	} {
		got, err := load(t, text)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestNothingGivesTheDefaults(t *testing.T) {
	got, err := config.Load("")
	require.NoError(t, err)
	assert.Equal(t, config.Default(), got)

	for _, text := range []string{"", "\ufeff", "# none\n", "---\n", "{}", "agents:\nnats:\nexecution:\n  pool:\n"} {
		got, err := load(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, config.Default(), got, text)
	}
}

// This fails for a field of Config that has no reader.
func TestAMarshalledConfigLoads(t *testing.T) {
	cfg := config.Default()
	cfg.Agents = map[string]config.Agent{"mine": {Command: []string{"mine"}}}
	text, err := yaml.Marshal(cfg)
	require.NoError(t, err)
	got, err := load(t, string(text))
	require.NoError(t, err)
	again, err := yaml.Marshal(got)
	require.NoError(t, err)
	assert.Equal(t, string(text), string(again))
}

func TestAnEntryOverridesWhatItMerges(t *testing.T) {
	got, err := load(t, "agents:\n  a: &a {preset: codex, model: large}\n  b: {model: small, <<: *a}\n  c: *a\n")
	require.NoError(t, err)
	assert.Equal(t, config.Agent{Preset: "codex", Model: "small"}, got.Agents["b"])
	assert.Equal(t, got.Agents["a"], got.Agents["c"])
}

func TestErrorsNameThePlaceAndTheRemedy(t *testing.T) {
	for text, want := range map[string]string{ //nolint:gosec // pass_env is a key, not a password.
		"nats:\nexecutoin:":                         "line 2: executoin: unknown key: use one of agents, approval, execution, http, limits, nats",
		"nats:\n  \"\\e[2J\": 1":                    `line 2: nats."\x1b[2J": unknown key`,
		"nats:\n  replicas: 1\n  replicas: 3":       "line 3: nats.replicas: duplicate key, first set on line 2: keep one",
		"nats: {}\n---\nnats: {}":                   "line 2: a second YAML document starts here: remove",
		"- nats":                                    "line 1: found a list: give `key: value` pairs",
		"nats:\n  replicas:3":                       "line 1: nats: found \"replicas:3\": give `key: value` pairs, with a plain space",
		"nats: {[a]: 1}":                            "line 1: nats: found a list: give a plain word",
		"nats: &n {<<: *n}":                         "line 1: nats: this merges itself",
		"nats:\n\treplicas: 1":                      "line 2: not valid YAML",
		"nats:\n  replicas: 1\n\n approval: 2\n\n":  "line 4: not valid YAML",
		"nats:\n\n  replicas: *three\n\n":           "line 3: not valid YAML",
		"nats:\n# caf\xe9 au lait\napproval:\n":     "line 2: not valid YAML",
		"nats:\n  replicas: 6":                      `line 2: nats.replicas: found "6": give a whole number from 1 to 5`,
		"nats:\n  replicas: 1.5":                    `line 2: nats.replicas: found "1.5": give a whole number`,
		"execution:\n  max_environments: 0":         `line 2: execution.max_environments: found "0": give a whole number from 1 up`,
		"execution:\n  kill_grace: 5":               `line 2: execution.kill_grace: found "5": give a duration with a unit`,
		"execution:\n  kill_grace: 1 5s":            `line 2: execution.kill_grace: found "1 5s": give a duration with a unit`,
		"execution:\n  kill_grace: 999999d":         `line 2: execution.kill_grace: found "999999d": give a duration`,
		"execution:\n  kill_grace: -1s":             `line 2: execution.kill_grace: found "-1s": give a duration of at least 0s`,
		"execution:\n  stop_timeout: 0":             `line 2: execution.stop_timeout: found "0": give a duration of at least 1ms`,
		"execution:\n  node_ttl: 999ms":             `line 2: execution.node_ttl: found "999ms": give a duration of at least 1s`,
		"execution:\n  isolation: docker":           `line 2: execution.isolation: found "docker": give one of auto, namespace,`,
		"execution:\n  node: a.b":                   `line 2: execution.node: "a.b" is no node name: use`,
		"execution:\n  pool: [a]":                   `line 2: execution.pool: found a list: give text`,
		"execution:\n  workspace_roots:\n  - code":  `line 3: execution.workspace_roots[0]: found "code": give an absolute path`,
		"approval:\n  default: [ask]":               `line 2: approval.default: found a list: give one of allow, ask, deny`,
		"limits:\n  depth: 17":                      `line 2: limits.depth: found "17": give a whole number from 0 to 16`,
		"limits:\n  tasks: 0":                       `line 2: limits.tasks: found "0": give a whole number from 1 to 500`,
		"limits:\n  tokens: 2M":                     `line 2: limits.tokens: found "2M": give a whole number from 0 up`,
		"limits:\n  cost: $5":                       `line 2: limits.cost: found "$5": give a number from 0 up, such as 12.50, without a currency`,
		"limits:\n  cost: 12,50":                    `line 2: limits.cost: found "12,50": give a number`,
		"limits:\n  cost: -1":                       `line 2: limits.cost: found "-1": give a number`,
		"limits:\n  cost: NaN":                      `line 2: limits.cost: found "NaN": give a number`,
		"limits:\n  silence: 600":                   `line 2: limits.silence: found "600": give a duration with a unit`,
		"limits:\n  runtime: 1h":                    `line 2: limits.runtime: unknown key: use one of cost, depth, output, run_time,`,
		"agents:\n  my agent: {preset: shell}":      `line 2: agents."my agent": "my agent" is no agent name`,
		"agents:\n  a:\n    model: large":           "line 2: agents.a: the agent names no program: give it a `command`",
		"agents:\n  a: {preset: gpt}":               `line 2: agents.a.preset: found "gpt": give one of claude, codex,`,
		"agents:\n  a: {command: a --acp}":          `line 2: agents.a.command: found "a --acp": give a list, such as [my-agent, --acp]`,
		"agents:\n  a: {command: ['']}":             `line 2: agents.a.command: the first item is empty`,
		"agents:\n  a: {command: [\"\\0\"]}":        `line 2: agents.a.command[0]: found "\x00": give text without a NUL`,
		"agents:\n  a: {env: {A=1}}":                `line 2: agents.a.env."A=1": "A=1" is no variable name`,
		"agents:\n  a: {pass_env: [$KEY]}":          `line 2: agents.a.pass_env[0]: "$KEY" is no variable name`,
		"agents:\n  a: {batch_approvals: possibly}": `line 2: agents.a.batch_approvals: found "possibly": give true or false`,
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, "belay.yaml: "+want)
	}
}

func TestAMissingFileIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent.yaml")
	_, err := config.Load(path)
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, path)
}
