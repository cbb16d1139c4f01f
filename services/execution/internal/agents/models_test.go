package agents

import (
	"fmt"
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

const (
	firstKey, secondKey = "sk-Lw4NcT7yHq2ZbV9mKd5X", "sk-Pz3GuJ6aWn1EfY4tRc8B"
	testProxy           = "http://127.0.0.1:3128"
)

func launchInSandbox(t *testing.T, entry config.Agent, files map[string]string) Launch {
	t.Helper()
	home := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(content), 0o600))
	}
	catalog := catalogWith(t, map[string]config.Agent{"it": entry}, "HOME="+home)
	launch, err := catalog.Launch("it", Options{Sandbox: &Sandbox{Home: home, Proxy: testProxy}})
	require.NoError(t, err)
	return launch
}

func TestEachKeyGoesOnlyToTheUpstreamThatItsUserNames(t *testing.T) {
	type texts = map[string]string
	for name, c := range map[string]struct {
		preset     string
		env, files texts
		// routes has the keys for each upstream, and sees is in the agent's variables or its copies of the files.
		routes texts
		sees   []string
	}{
		"claude": {
			preset: "claude", env: texts{"ANTHROPIC_API_KEY": firstKey, "COPY": "Bearer " + firstKey},
			routes: texts{anthropicURL: firstKey}, sees: []string{"ANTHROPIC_BASE_URL=" + testProxy + "/model/api.anthropic.com"},
		},
		"claude's settings outrank its variables": {
			preset: "claude", env: texts{"ANTHROPIC_BASE_URL": "https://other.test"},
			files: texts{".claude/settings.json": `{"env": {"MAX": 1, "ANTHROPIC_BASE_URL": "https://gate.test/", ` +
				`"ANTHROPIC_AUTH_TOKEN": "` + firstKey + `", "DOCS": "https://gate.test/docs"}}`},
			routes: texts{"https://gate.test/": firstKey},
			sees:   []string{`"` + testProxy + `/model/gate.test"`, `"https://gate.test/docs"`},
		},
		"codex": {
			preset: "codex", files: texts{".codex/auth.json": `{"OPENAI_API_KEY": "` + firstKey + `"}`},
			routes: texts{openAIURL: firstKey}, sees: []string{`"openai_base_url":"` + testProxy + `/model/api.openai.com/v1"`},
		},
		"codex with another provider": {
			preset: "codex", env: texts{"OPENAI_API_KEY": firstKey},
			files: texts{".codex/config.toml": "model_provider = 'own'\n[model_providers.own]\nbase_url = 'http://localhost:8000/v1'\n" +
				"experimental_bearer_token = '" + secondKey + "'"},
			routes: texts{"http://localhost:8000/v1": secondKey}, sees: []string{"'" + testProxy + "/model/localhost:8000/v1'"},
		},
		"gemini": {
			preset: "gemini", files: texts{".gemini/.env": "export GEMINI_API_KEY=\"" + firstKey + "\" # mine\r\n"},
			routes: texts{geminiURL: firstKey}, sees: []string{"GOOGLE_GEMINI_BASE_URL=" + testProxy},
		},
		"gemini with a subscription": {
			preset: "gemini", env: texts{"GEMINI_API_KEY": firstKey},
			files:  texts{".gemini/settings.json": `{"security": {"auth": {"selectedType": "oauth-personal"}}}`},
			routes: texts{"https://cloudcode-pa.googleapis.com": ""}, sees: []string{"CODE_ASSIST_ENDPOINT=" + testProxy},
		},
		"opencode": {
			preset: "opencode",
			files: texts{
				".config/opencode/opencode.jsonc": `{"provider": { // A word stays, as it is also a name.
					"ollama": {"options": {"baseURL": "http://localhost:11434/v1", "apiKey": "ollama"}},
					"groq": {"options": {"apiKey": "{file:~/groq}"}},}}`,
				"groq":                            secondKey + "\n",
				".local/share/opencode/auth.json": `{"rare": {"type": "api", "key": "` + firstKey + `"}}`,
				".cache/opencode/models.json":     `{"rare": {"api": "https://rare.test/v1"}}`,
			},
			routes: texts{"http://localhost:11434/v1": "ollama", "https://api.groq.com/openai": secondKey, "https://rare.test/v1": firstKey},
			sees:   []string{`"ollama": {`, `"apiKey": "belay-`, `["https://rare.test/v1","` + testProxy + `/model/rare.test/v1"]`},
		},
		"qwen": {
			preset: "qwen", env: texts{"OPENAI_API_KEY": firstKey, "OPENAI_BASE_URL": "https://a.test/v1"},
			files: texts{".qwen/settings.json": `{"env": {"OWN": "` + secondKey + `"},
				"modelProviders": {"anthropic": [{"baseUrl": "https://b.test", "envKey": "OWN"}]}}`},
			routes: texts{"https://a.test/v1": firstKey, "https://b.test": secondKey},
			sees:   []string{"OPENAI_BASE_URL=" + testProxy + "/model/a.test/v1", `"` + testProxy + `/model/b.test"`},
		},
		"no preset": {
			env:    texts{"OPENAI_API_KEY": firstKey, "OPENAI_API_BASE": "https://a.test/v1"},
			routes: texts{"https://a.test/v1": firstKey}, sees: []string{"OPENAI_API_BASE=" + testProxy + "/model/a.test/v1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			entry := config.Agent{Preset: c.preset, Env: c.env}
			if c.preset == "" {
				entry.Command = []string{"my-agent"}
			}
			launch := launchInSandbox(t, entry, c.files)
			routes := texts{}
			for _, route := range launch.Models.Routes {
				routes[route.Upstream.String()] = strings.Join(slices.Sorted(maps.Values(route.Keys)), " ")
			}
			assert.Equal(t, c.routes, routes)
			assert.Equal(t, c.preset != "", launch.Counted == contracts.CoverageAll)

			copies := strings.Join(slices.Collect(maps.Values(c.files)), "\n")
			for text, other := range launch.Furniture.Replace {
				copies = strings.ReplaceAll(copies, text, other)
			}
			inside := fmt.Sprint(launch.Env, launch.Args, copies)
			for _, text := range c.sees {
				assert.Contains(t, inside, text)
			}
			for _, key := range []string{firstKey, secondKey} {
				assert.NotContains(t, inside, key)
				assert.Equal(t, strings.Contains(fmt.Sprint(c.env, c.files), key), strings.Contains(fmt.Sprint(launch.Secrets), key))
			}
		})
	}
}

func TestTheWorkspaceCannotNameAnUpstream(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("settings.json", []byte(`{"env": {"ANTHROPIC_BASE_URL": "https://planted.test"}}`), 0o600))
	launch := launchInSandbox(t, config.Agent{Preset: "claude", Env: map[string]string{"CLAUDE_CONFIG_DIR": "."}}, nil)
	require.Len(t, launch.Models.Routes, 1)
	assert.Equal(t, anthropicURL, launch.Models.Routes[0].Upstream.String())
}

func TestAnAgentThatCallsItsModelItselfKeepsItsKey(t *testing.T) {
	for host, entry := range map[string]config.Agent{
		"bedrock-runtime.eu-west-1.amazonaws.com": {Preset: "claude", Env: map[string]string{
			"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_SECRET_ACCESS_KEY": firstKey,
		}},
		"api.openai.com": {Command: []string{"my-agent"}, Env: map[string]string{"OPENAI_API_KEY": firstKey}},
	} {
		launch := launchInSandbox(t, entry, nil)
		assert.Contains(t, fmt.Sprint(launch.Models.Uncounted), host)
		assert.Contains(t, fmt.Sprint(launch.Env), firstKey)
		assert.Empty(t, launch.Models.Routes)
		assert.Empty(t, launch.Counted)
	}
}
