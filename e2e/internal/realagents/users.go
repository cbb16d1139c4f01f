package realagents

import "fmt"

// A user has pointed an agent at the scripted model and told it never to ask.
type user struct {
	// files are the agent's settings, by their path inside HOME.
	files map[string]string
	// env holds only variables that the preset passes on by itself.
	env []string
	// modelPrefix goes before a model's name when it is chosen.
	modelPrefix string
}

var users = map[string]func(modelURL string) user{
	"claude":   claudeUser,
	"codex":    codexUser,
	"gemini":   geminiUser,
	"opencode": opencodeUser,
	"qwen":     qwenUser,
}

// The users' keys appear in nothing else, so that a test can look for them.
const (
	// AnthropicKey is Claude's.
	AnthropicKey = "sk-ant-Vq7ZrT2mXw9KdB4hLp6NcY8f"
	// OpenAIKey is that of Codex and of Qwen Code, which read the same variable.
	OpenAIKey = "sk-proj-Jn3GsE8uRa5WtM1xHk7QbD2z"
	// GeminiKey is Gemini's.
	GeminiKey = "AIza-Fy6CwP9eUo4LvS2gZi8TmA5r"
	// OpencodeKey is opencode's.
	OpencodeKey = "sk-oc-Bd5XhN1kYt8MqW3jEs7RuG4v"
)

func claudeUser(modelURL string) user {
	// Claude refuses to bypass permissions as root, where the allow rules do the same.
	settings := fmt.Sprintf(`{
		"model": %q,
		"permissions": {"defaultMode": "bypassPermissions", "allow": ["Bash", "Edit", "Write"]},
		"env": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
	}`, DefaultModel)
	return user{
		files: map[string]string{".claude/settings.json": settings},
		env:   []string{"ANTHROPIC_BASE_URL=" + modelURL, "ANTHROPIC_API_KEY=" + AnthropicKey},
	}
}

func codexUser(modelURL string) user {
	settings := fmt.Sprintf(`
model = %q
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "danger-full-access"

[model_providers.scripted]
name = "Scripted"
base_url = "%s/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
`, DefaultModel, modelURL)
	return user{
		files: map[string]string{".codex/config.toml": settings},
		env:   []string{"OPENAI_API_KEY=" + OpenAIKey},
	}
}

func geminiUser(modelURL string) user {
	settings := fmt.Sprintf(`{
		"model": {"name": %q},
		"general": {"defaultApprovalMode": "auto_edit", "enableAutoUpdate": false},
		"tools": {"allowed": ["run_shell_command"]},
		"security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}},
		"privacy": {"usageStatisticsEnabled": false}
	}`, DefaultModel)
	// Gemini takes "yolo" only as a flag. This policy is the nearest thing in a file.
	const policy = `
[[rule]]
toolName = ["run_shell_command", "write_file", "replace"]
decision = "allow"
priority = 999
`
	return user{
		files: map[string]string{".gemini/settings.json": settings, ".gemini/policies/never-ask.toml": policy},
		env:   []string{"GOOGLE_GEMINI_BASE_URL=" + modelURL, "GEMINI_API_KEY=" + GeminiKey},
	}
}

// freshConnections is a plugin that keeps opencode from losing an answer. opencode posts
// each to an HTTP server of its own, which closes a connection after six idle seconds.
// A post that meets that close is neither repeated nor reported, and the call waits for ever.
const freshConnections = `
const plain = fetch;
globalThis.fetch = Object.assign((request, options) => plain(request, { timeout: request.timeout, ...options, keepalive: false }), plain);
export const Fresh = async () => ({});
`

func opencodeUser(modelURL string) user {
	settings := fmt.Sprintf(`{
		"model": "scripted/%[1]s",
		"small_model": "scripted/%[1]s",
		"permission": {"*": "allow", "bash": "allow", "edit": "allow"},
		"autoupdate": false,
		"share": "disabled",
		"enabled_providers": ["scripted"],
		"provider": {"scripted": {
			"npm": "@ai-sdk/openai-compatible",
			"options": {"baseURL": "%[3]s/v1", "apiKey": "{env:OPENCODE_API_KEY}"},
			"models": {
				%[1]q: {"tool_call": true, "limit": {"context": 200000, "output": 8000}},
				%[2]q: {"tool_call": true, "limit": {"context": 200000, "output": 8000}}
			}
		}}
	}`, DefaultModel, ChosenModel, modelURL)
	return user{
		files: map[string]string{
			".config/opencode/opencode.json":   settings,
			".config/opencode/plugin/fresh.js": freshConnections,
			// With a plugin, it would wait for npm to install this package.
			".config/opencode/package-lock.json":  `{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}`,
			".config/opencode/node_modules/.keep": "",
		},
		env:         []string{"OPENCODE_API_KEY=" + OpencodeKey},
		modelPrefix: "scripted/",
	}
}

func qwenUser(modelURL string) user {
	settings := fmt.Sprintf(`{
		"model": {"name": %[1]q},
		"modelProviders": {"openai": [
			{"id": %[1]q, "baseUrl": "%[3]s/v1", "envKey": "OPENAI_API_KEY", "generationConfig": {"modalities": {"image": true}}},
			{"id": %[2]q, "baseUrl": "%[3]s/v1", "envKey": "OPENAI_API_KEY", "generationConfig": {"modalities": {"image": true}}}
		]},
		"tools": {"approvalMode": "yolo"},
		"permissions": {"allow": ["Shell", "Edit"]},
		"security": {"auth": {"selectedType": "openai"}},
		"general": {"enableAutoUpdate": false},
		"memory": {"enableManagedAutoMemory": false, "enableAutoSkill": false},
		"ui": {"enableFollowupSuggestions": false},
		"privacy": {"usageStatisticsEnabled": false}
	}`, DefaultModel, ChosenModel, modelURL)
	return user{files: map[string]string{".qwen/settings.json": settings}, env: []string{"OPENAI_API_KEY=" + OpenAIKey}}
}
