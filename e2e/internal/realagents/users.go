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

// ThinkingModel is the one of opencode's and Qwen Code's users that has efforts.
const ThinkingModel = "scripted-thinking"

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

// geminiAllows is the nearest thing in a file to "yolo", which Gemini takes only as a flag.
const geminiAllows = `
[[rule]]
toolName = ["run_shell_command", "write_file", "replace"]
decision = "allow"
priority = 999
`

func geminiUser(modelURL string) user {
	settings := fmt.Sprintf(`{
		"model": {"name": %q},
		"general": {"defaultApprovalMode": "auto_edit", "enableAutoUpdate": false},
		"tools": {"allowed": ["run_shell_command"]},
		"security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}},
		"privacy": {"usageStatisticsEnabled": false}
	}`, DefaultModel)
	return user{
		files: map[string]string{".gemini/settings.json": settings, ".gemini/policies/never-ask.toml": geminiAllows},
		env:   []string{"GOOGLE_GEMINI_BASE_URL=" + modelURL, "GEMINI_API_KEY=" + GeminiKey},
	}
}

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
				%[2]q: {"tool_call": true, "limit": {"context": 200000, "output": 8000}},
				%[4]q: {"tool_call": true, "reasoning": true, "limit": {"context": 200000, "output": 8000}}
			}
		}}
	}`, DefaultModel, ChosenModel, modelURL, ThinkingModel)
	return user{
		files: map[string]string{
			".config/opencode/opencode.json": settings,
			// It has reached npm before, so it starts without trying again.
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
			{"id": %[2]q, "baseUrl": "%[3]s/v1", "envKey": "OPENAI_API_KEY", "generationConfig": {"modalities": {"image": true}}},
			{"id": %[4]q, "baseUrl": "%[3]s/v1", "envKey": "OPENAI_API_KEY"}
		]},
		"tools": {"approvalMode": "yolo"},
		"permissions": {"allow": ["Shell", "Edit"]},
		"security": {"auth": {"selectedType": "openai"}},
		"general": {"enableAutoUpdate": false},
		"memory": {"enableManagedAutoMemory": false, "enableAutoSkill": false},
		"ui": {"enableFollowupSuggestions": false},
		"privacy": {"usageStatisticsEnabled": false}
	}`, DefaultModel, ChosenModel, modelURL, ThinkingModel)
	return user{files: map[string]string{".qwen/settings.json": settings}, env: []string{"OPENAI_API_KEY=" + OpenAIKey}}
}
