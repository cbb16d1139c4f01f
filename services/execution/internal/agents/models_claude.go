package agents

import (
	"cmp"
	"runtime"
)

func routeClaude(r *router) {
	r.suggest("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
	r.suggest("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1")

	var own, managed, state struct {
		Env                         environment
		APIKeyHelper, PrimaryAPIKey string
	}
	folder, system := r.user.folder("CLAUDE_CONFIG_DIR", ".claude"), "/etc/claude-code"
	if runtime.GOOS == "darwin" {
		system = "/Library/Application Support/ClaudeCode"
	}
	decodeJSON(readOwn(folder, "settings.json"), &own)
	decodeJSON(readOwn(system, "managed-settings.json"), &managed)
	decodeJSON(readOwn(r.user.folder("CLAUDE_CONFIG_DIR", ""), ".claude.json"), &state)
	env := over(managed.Env, own.Env, r.user, state.Env)

	const variable = "ANTHROPIC_BASE_URL"
	if managed.Env[variable] != "" { // Nothing outranks that, so the agent needs its key.
		r.openUncounted(managed.Env[variable])
		r.openLogin("platform.claude.com")
		return
	}
	keys := r.hideVariables([]environment{own.Env, state.Env},
		"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
	keys = append(keys, r.hide("ANTHROPIC_API_KEY", state.PrimaryAPIKey))
	switch {
	case isOn(env["CLAUDE_CODE_USE_BEDROCK"]):
		r.openBedrock(env["AWS_REGION"], env["ANTHROPIC_BEDROCK_BASE_URL"])
		return
	case isOn(env["CLAUDE_CODE_USE_VERTEX"]):
		r.openVertex(cmp.Or(env["CLOUD_ML_REGION"], "us-east5"), env["ANTHROPIC_VERTEX_BASE_URL"])
		return
	case isOn(env["CLAUDE_CODE_USE_FOUNDRY"]):
		r.openUncounted(cmp.Or(env["ANTHROPIC_FOUNDRY_BASE_URL"], env["ANTHROPIC_FOUNDRY_RESOURCE"]+".services.ai.azure.com"))
		r.openLogin("login.microsoftonline.com")
		return
	}
	if base := env[variable]; base != "" {
		r.env[variable] = r.routeInFiles(base, keys)
	} else {
		r.env[variable] = r.route(anthropicURL, keys)
	}
	if _, host := parseBase(cmp.Or(env[variable], anthropicURL)); host.Name == "api.anthropic.com" {
		r.env["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"] = "1" // Or it would do without what only Anthropic serves.
	}
	if own.APIKeyHelper != "" || readOwn(folder, ".credentials.json") != nil {
		r.hasLogin()
		r.openLogin("platform.claude.com")
	}
}
