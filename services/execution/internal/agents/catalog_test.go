package agents

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// install returns a folder that has programs of these names.
func install(t *testing.T, programs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, program := range programs {
		require.NoError(t, os.Symlink("/bin/sh", filepath.Join(dir, program)))
	}
	return dir
}

// catalogWith returns a catalog whose node has every preset's program, and my-agent.
func catalogWith(t *testing.T, configured map[string]config.Agent, environ ...string) *Catalog {
	t.Helper()
	path := install(t, "claude-agent-acp", "codex-acp", "gemini", "opencode", "qwen", "my-agent")
	return NewCatalog(configured, append(environ, "PATH="+path), filepath.Join(t.TempDir(), "agents"))
}

func launchOf(t *testing.T, entry config.Agent, model string, environ ...string) Launch {
	t.Helper()
	launch, err := catalogWith(t, map[string]config.Agent{"it": entry}, environ...).Launch("it", Options{Model: model})
	require.NoError(t, err)
	return launch
}

func TestPresetsAreThoseOfTheConfiguration(t *testing.T) {
	assert.ElementsMatch(t, config.Presets, slices.Collect(maps.Keys(presets)))
}

func TestListSaysWhatToInstall(t *testing.T) {
	catalog := NewCatalog(map[string]config.Agent{
		"codex": {Model: "big"},
		"fast":  {Preset: "codex", Model: "small"},
		"mine":  {Command: []string{"my-agent"}},
	}, []string{"PATH=" + install(t, "codex-acp", "claude-agent-acp", "opencode", "qwen")}, t.TempDir())

	assert.Equal(t, []contracts.AgentInfo{
		{Name: "claude", Preset: "claude"},
		{Name: "codex", Preset: "codex", Model: "big"},
		{Name: "fast", Preset: "codex", Model: "small"},
		{Name: "gemini", Preset: "gemini", Problem: "gemini is not on the node's PATH: install it with `npm install -g " + gemini.npm + "`"},
		{Name: "mine", Problem: "cannot find the program \"my-agent\" on the node: install it, or correct the agent's `command`"},
		{Name: "opencode", Preset: "opencode"},
		{Name: "qwen", Preset: "qwen"},
		{Name: "shell", Preset: "shell"},
	}, catalog.List())
}

func TestRefusalsNameTheRemedy(t *testing.T) {
	catalog := catalogWith(t, map[string]config.Agent{
		"empty":    {},
		"typo":     {Preset: "clod"},
		"lost":     {Preset: "codex", Env: map[string]string{"PATH": t.TempDir()}},
		"opencode": {Env: map[string]string{opencodeConfigVariable: "[1]"}},
	})
	for _, tc := range []struct{ agent, model, want string }{
		{"nobody", "", `unknown agent "nobody": choose one of claude, codex, empty,`},
		{"empty", "", "give it a `command` or a `preset`"},
		{"typo", "", `unknown preset "clod": choose one of claude,`},
		{"lost", "", "npm install -g @agentclientprotocol/codex-acp@"},
		{"opencode", "", "OPENCODE_CONFIG_CONTENT must be a JSON object"},
		{"shell", "big", "leave the model out"},
		{"codex", "a\nb", "is not plain text"},
		{"codex", "a\xff", "is not plain text"},
	} {
		_, err := catalog.Launch(tc.agent, Options{Model: tc.model})
		assert.ErrorContains(t, err, tc.want)
	}
}

func TestOnlyAThreadsOwnChoiceIsUnsupported(t *testing.T) {
	catalog := catalogWith(t, map[string]config.Agent{"odd": {Preset: "shell", Model: "big"}, "garbled": {Preset: "codex", Model: "a\nb"}})
	for _, tc := range []struct {
		agent  string
		chosen Options
		theirs bool
	}{
		{"shell", Options{Model: "big"}, true},
		{"shell", Options{Effort: "high"}, true},
		{"shell", Options{Plan: true}, true},
		{"codex", Options{Model: "a\nb"}, true},
		{"nobody", Options{}, true},
		{"odd", Options{}, false},
		{"garbled", Options{}, false},
	} {
		_, err := catalog.Launch(tc.agent, tc.chosen)
		require.Error(t, err, tc)
		assert.Equal(t, tc.theirs, errors.As(err, new(UnsupportedError)), tc)
	}
}

func TestProxiesCertificatesAndToolchainsPassButNoCredentials(t *testing.T) {
	passed := []string{
		"CARGO_HOME=/c", "GOPATH=/g", "HTTPS_PROXY=http://p", "JAVA_HOME=/j", "NODE_EXTRA_CA_CERTS=/n", "SSL_CERT_DIR=/d", "SSL_CERT_FILE=/f",
		"TZ=Asia/Tokyo", "VIRTUAL_ENV=/v", "https_proxy=http://p", "no_proxy=corp",
	}
	node := append([]string{"NATS_CREDS=1", "NATS_CA=2", "BELAY_TOKEN=3", "CARGO_REGISTRY_TOKEN=4", "GOAUTH=5", "NODE_OPTIONS=6"}, passed...)
	assert.Equal(t, passed, Environment(node, nil), "for a setup command")
	launch := launchOf(t, config.Agent{Preset: "shell"}, "", node...)
	assert.Equal(t, passed, slices.DeleteFunc(launch.Env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }))
}

func TestOwnAgent(t *testing.T) {
	entry := config.Agent{Command: []string{"my-agent", "--acp"}, BatchApprovals: true}
	launch := launchOf(t, entry, "")
	assert.Equal(t, "my-agent", filepath.Base(launch.Path))
	assert.Equal(t, []string{"my-agent", "--acp"}, launch.Args)
	assert.True(t, launch.BatchApprovals)
	assert.Empty(t, launch.Model)
	assert.Equal(t, []string{"login", "logout"}, launch.Barred)

	entry.Model = "usual"
	assert.Equal(t, "usual", launchOf(t, entry, "").Model)
	assert.Equal(t, "chosen", launchOf(t, entry, "chosen").Model)
}

func TestProgramDoesNotDependOnTheWorkspace(t *testing.T) {
	dir := install(t, "codex-acp")
	t.Chdir(dir)
	catalog := NewCatalog(map[string]config.Agent{"mine": {Command: []string{"./codex-acp"}}}, []string{"PATH=.:../" + filepath.Base(dir)}, dir)

	_, err := catalog.Launch("codex", Options{})
	require.ErrorContains(t, err, "not on the node's PATH")

	launch, err := catalog.Launch("mine", Options{})
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(dir, "codex-acp"), launch.Path)
}

func TestEnvironmentIsPassedByNameOnly(t *testing.T) {
	launch := launchOf(t,
		config.Agent{Preset: "codex", PassEnv: []string{"MY_KEY", "UNSET"}, Env: map[string]string{"LOG": "a=b", "USER": "agent"}},
		"",
		"HOME=/home/node", "USER=node", "LANG=C.UTF-8", "LC_TIME=C", "MY_KEY=1", "OPENAI_API_KEY=2",
		"ANTHROPIC_API_KEY=3", "NATS_URL=4", "NATS_CREDS=5", "BELAY_TOKEN=6", "SSH_AUTH_SOCK=7")

	assert.Equal(t, []string{
		"HOME=/home/node", "LANG=C.UTF-8", "LC_TIME=C", "LOG=a=b", "MY_KEY=1", "OPENAI_API_KEY=2",
		"PATH=" + filepath.Dir(launch.Path), "USER=agent",
	}, slices.DeleteFunc(launch.Env, func(set string) bool { return strings.Contains(set, "CODEX") }))
}

func TestEmptyEnvironmentIsNotInherited(t *testing.T) {
	launch, err := NewCatalog(nil, []string{"NATS_URL=secret"}, t.TempDir()).Launch("shell", Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{}, launch.Env)
}
