package agents

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
)

// qwenVendors has the variables and the usual base URL for each kind of provider.
var qwenVendors = map[string]struct{ key, base, usual string }{
	"openai":    {"OPENAI_API_KEY", "OPENAI_BASE_URL", "https://dashscope.aliyuncs.com/compatible-mode/v1"},
	"anthropic": {"ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", anthropicURL},
	"gemini":    {"GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", geminiURL},
}

func routeQwen(r *router) {
	r.suggest("QWEN_USAGE_STATISTICS_ENABLED", "false")
	r.suggest("QWEN_CODE_DISABLE_PRECONNECT", "1")
	r.refuseQuietly("*.rum.aliyuncs.com")

	var own struct {
		Env            environment
		ModelProviders map[string][]struct{ BaseURL, EnvKey string }
		Security       struct {
			Auth struct{ SelectedType, APIKey, BaseURL string }
		}
	}
	folder := r.user.folder("QWEN_HOME", ".qwen")
	decodeJSON(readOwn(folder, "settings.json"), &own)
	files := []environment{readDotenv(folder, ".env"), readDotenv(r.user.folder("", ""), ".env"), own.Env}
	env, auth := over(r.user, files[0], files[1], files[2]), own.Security.Auth
	hide := func(name string) []string {
		keys := r.hideVariables(files, name)
		if placeholder := r.placeholders[env[name]]; placeholder != "" { // The thread may lack its file.
			r.env[name] = placeholder
		}
		return keys
	}
	// A setting may name a variable, as $NAME or ${NAME}.
	route := func(setting string, keys []string) string {
		base := os.Expand(setting, func(name string) string { return env[name] })
		routed := r.route(base, keys)
		if routed != base {
			r.replace[`"`+setting+`"`] = `"` + routed + `"`
		}
		if _, host := parseBase(base); strings.HasSuffix(host.Name, ".aliyuncs.com") {
			r.suggest("DASHSCOPE_PROXY_BASE_URL", routed) // It knows its maker's API by the host, or by this.
		}
		return routed
	}

	hide("BAILIAN_CODING_PLAN_API_KEY")
	hide("DASHSCOPE_API_KEY")
	for _, kind := range slices.Sorted(maps.Keys(qwenVendors)) {
		vendor, listed := qwenVendors[kind], own.ModelProviders[kind]
		var unplaced []string // These are the keys of models that name no base URL.
		for _, model := range listed {
			if keys := hide(cmp.Or(model.EnvKey, vendor.key)); model.BaseURL != "" {
				route(model.BaseURL, keys)
			} else {
				unplaced = append(unplaced, keys...)
			}
		}
		if kind != cmp.Or(auth.SelectedType, "openai") && len(listed) == 0 && env[vendor.base] == "" {
			continue
		}
		keys := hide(vendor.key)
		if name, ok := strings.CutPrefix(auth.APIKey, "$"); ok {
			keys = append(keys, hide(strings.Trim(name, "{}"))...)
		} else {
			keys = append(keys, r.hide(vendor.key, auth.APIKey))
		}
		keys = append(keys, unplaced...)
		switch {
		case env[vendor.base] != "":
			r.env[vendor.base] = route(env[vendor.base], keys)
		case auth.BaseURL != "":
			route(auth.BaseURL, keys)
		case len(unplaced) > 0 || len(listed) == 0 && cmp.Or(keys...) != "":
			r.env[vendor.base] = route(vendor.usual, keys)
		}
	}
	switch auth.SelectedType {
	case "qwen-oauth": // Its login names the model's host.
		r.openUncounted("portal.qwen.ai", qwenVendors["openai"].usual)
		r.openLogin("chat.qwen.ai")
	case "vertex-ai":
		r.openVertex(env["GOOGLE_CLOUD_LOCATION"], "")
	}
}
