package agents

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// codexModels is what Codex's settings say of its providers.
type codexModels struct {
	Provider  string `json:"model_provider"`
	Profile   string
	Profiles  map[string]codexModels
	OpenAI    string `json:"openai_base_url"`
	Providers map[string]struct {
		Base       string            `json:"base_url"`
		Variable   string            `json:"env_key"`
		Token      string            `json:"experimental_bearer_token"`
		UsesLogin  bool              `json:"requires_openai_auth"`
		Headers    map[string]string `json:"http_headers"`
		EnvHeaders map[string]string `json:"env_http_headers"`
		AWS        struct{ Region string }
	} `json:"model_providers"`
}

func routeCodex(r *router) {
	const variable = "CODEX_CONFIG"
	folder := r.user.folder("CODEX_HOME", ".codex")
	// The variable is laid over the file, and gets what the file cannot be given.
	overrides, err := readCodexSettings(r.user[variable])
	if err != nil {
		return // The preset refuses it.
	}
	settings := codexSettings{}
	_ = toml.Unmarshal(readOwn(folder, "config.toml"), &settings) // To complain is the agent's part.
	layOver(settings, overrides)
	var own codexModels
	merged, _ := json.Marshal(settings) // Only a number such as inf would not encode.
	decodeJSON(merged, &own)

	var auth struct {
		Key    string `json:"OPENAI_API_KEY"`
		Mode   string `json:"auth_mode"`
		Tokens *struct{}
	}
	decodeJSON(readOwn(folder, "auth.json"), &auth)
	files := []environment{readDotenv(folder, ".env")}
	login := append(r.hideVariables(files, "CODEX_API_KEY", "OPENAI_API_KEY"), r.hide("OPENAI_API_KEY", auth.Key))
	usual := openAIURL
	if auth.Tokens != nil && (auth.Key == "" || auth.Mode == "chatgpt") {
		usual = chatGPTURL
		r.openLogin("auth.openai.com", chatGPTURL)
	}

	chosen := cmp.Or(r.user["MODEL_PROVIDER"], own.Profiles[own.Profile].Provider, own.Provider, "openai")
	for _, name := range slices.Sorted(maps.Keys(own.Providers)) {
		p := own.Providers[name]
		keys := append(r.hideVariables(files, p.Variable), r.hide(name+" token", p.Token))
		if p.UsesLogin {
			keys = append(keys, login...)
		}
		if name != chosen || name == "amazon-bedrock" {
			continue
		}
		headers := slices.AppendSeq(slices.Collect(maps.Keys(p.Headers)), maps.Keys(p.EnvHeaders))
		var routed string
		if p.Base != "" {
			routed = r.routeInFiles(p.Base, keys, headers...)
		} else {
			routed = r.route(usual, keys, headers...)
		}
		// The adapter starts Codex with this entry in place of the file's, so it must be whole.
		entry := settings.table("model_providers", name)
		entry["base_url"], overrides.table("model_providers")[name] = routed, entry
	}
	switch chosen {
	case "openai":
		if own.OpenAI != "" {
			overrides["openai_base_url"] = r.routeInFiles(own.OpenAI, login)
		} else {
			overrides["openai_base_url"] = r.route(usual, login)
		}
	case "amazon-bedrock":
		r.openBedrock(own.Providers[chosen].AWS.Region, own.Providers[chosen].Base)
	case "ollama", "lmstudio":
		port := cmp.Or(r.user["CODEX_OSS_PORT"], map[string]string{"ollama": "11434", "lmstudio": "1234"}[chosen])
		r.env["CODEX_OSS_BASE_URL"] = r.route(cmp.Or(r.user["CODEX_OSS_BASE_URL"], "http://localhost:"+port+"/v1"), nil)
	}
	if usual == chatGPTURL {
		r.hasLogin()
	}
	r.refuseQuietly("ab.chatgpt.com", "chatgpt.com")
	r.env[variable] = asJSON(overrides)
}

// layOver merges objects, and lets any other value of more replace that of base.
func layOver(base, more map[string]any) {
	for name, value := range more {
		inner, isObject := value.(map[string]any)
		if !isObject {
			base[name] = value
			continue
		}
		if _, isObject := base[name].(map[string]any); !isObject {
			base[name] = map[string]any{}
		}
		layOver(base[name].(map[string]any), inner)
	}
}
