package agents

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

//go:embed models_opencode.js
var opencodeRouting string

// opencodeVendor is an entry of opencode's catalogue. API may have several base URLs, with spaces between.
type opencodeVendor struct {
	API string
	Env []string
}

// opencodeVendors are the common ones, and those whose address the catalogue leaves to a library.
var opencodeVendors = map[string]opencodeVendor{
	"anthropic":  {anthropicURL, []string{"ANTHROPIC_API_KEY"}},
	"cerebras":   {"https://api.cerebras.ai", []string{"CEREBRAS_API_KEY"}},
	"deepseek":   {"https://api.deepseek.com", []string{"DEEPSEEK_API_KEY"}},
	"google":     {geminiURL, []string{"GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"}},
	"groq":       {"https://api.groq.com/openai", []string{"GROQ_API_KEY"}},
	"mistral":    {"https://api.mistral.ai", []string{"MISTRAL_API_KEY"}},
	"openai":     {openAIURL, []string{"OPENAI_API_KEY"}},
	"openrouter": {"https://openrouter.ai/api", []string{"OPENROUTER_API_KEY"}},
	"togetherai": {"https://api.together.xyz", []string{"TOGETHER_API_KEY"}},
	"xai":        {"https://api.x.ai", []string{"XAI_API_KEY"}},

	"github-copilot": {API: "https://api.githubcopilot.com"},
	"opencode":       {opencodeHosted(""), []string{"OPENCODE_API_KEY"}},
	"opencode-go":    {opencodeHosted("/go"), []string{"OPENCODE_API_KEY"}},
}

func opencodeHosted(plan string) string {
	return fmt.Sprintf("%[1]s/zen%[2]s %[1]s/inference%[2]s/openai %[1]s/inference%[2]s/anthropic "+
		"%[1]s/inference%[2]s/google", "https://opencode.ai", plan)
}

// opencodeModels is what opencode's settings say of its providers.
type opencodeModels struct {
	Model    string
	Enabled  []string `json:"enabled_providers"`
	Disabled []string `json:"disabled_providers"`
	Provider map[string]struct {
		opencodeVendor
		Options struct {
			BaseURL, APIKey, Region, Location, Endpoint string
			Headers                                     map[string]string
		}
	}
}

func (r *router) opencodeSettings() (own opencodeModels) {
	texts := [][]byte{readOwn(r.user.folder("XDG_CONFIG_HOME", ".config"), "opencode", "config.json")}
	for i, dir := range []string{r.opencodeFolder(), r.user.folder("", ".opencode"), r.user["OPENCODE_CONFIG_DIR"]} {
		texts = append(texts, readOwn(dir, "opencode.json"), readOwn(dir, "opencode.jsonc"))
		if i == 0 {
			texts = append(texts, readOwn(r.user["OPENCODE_CONFIG"]))
		}
	}
	settings := map[string]any{}
	for _, text := range append(texts, []byte(r.user[opencodeConfigVariable])) {
		var more map[string]any
		decodeJSON(text, &more)
		layOver(settings, more)
	}
	merged, _ := json.Marshal(settings) // What was decoded always encodes.
	decodeJSON(merged, &own)
	return own
}

func (r *router) opencodeFolder() string {
	return filepath.Join(r.user.folder("XDG_CONFIG_HOME", ".config"), "opencode")
}

// opencodeReference matches what a setting takes from a variable or a file.
var opencodeReference = regexp.MustCompile(`\{(env|file):([^}]+)\}`)

func (r *router) opencodeExpand(setting string) string {
	return opencodeReference.ReplaceAllStringFunc(setting, func(reference string) string {
		m := opencodeReference.FindStringSubmatch(reference)
		if m[1] == "env" {
			return r.user[m[2]]
		}
		path := m[2]
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			path = r.user.folder("", rest)
		} else if !filepath.IsAbs(path) {
			path = filepath.Join(r.opencodeFolder(), path)
		}
		return strings.TrimSpace(string(readOwn(path)))
	})
}

func routeOpencode(r *router) {
	r.suggest("OPENCODE_DISABLE_AUTOUPDATE", "1")
	r.suggest("OPENCODE_DISABLE_LSP_DOWNLOAD", "1")
	r.refuseQuietly("models.opencode.ai", "models.dev")

	own := r.opencodeSettings()
	var logins map[string]struct{ Type, Key string }
	decodeJSON(readOwn(r.user.folder("XDG_DATA_HOME", ".local/share"), "opencode", "auth.json"), &logins)
	catalogue := sync.OnceValue(func() (vendors map[string]opencodeVendor) {
		decodeJSON(readOwn(r.user.folder("XDG_CACHE_HOME", ".cache"), "opencode", "models.json"), &vendors)
		return vendors
	})
	chosen, _, _ := strings.Cut(cmp.Or(r.Model, own.Model), "/")
	names := slices.Concat(slices.Collect(maps.Keys(opencodeVendors)), slices.Collect(maps.Keys(own.Provider)),
		slices.Collect(maps.Keys(logins)), []string{chosen})
	slices.Sort(names)

	routes := [][2]string{}
	for _, name := range slices.Compact(names) {
		entry, configured := own.Provider[name]
		vendor, known := opencodeVendors[name]
		bases := cmp.Or(r.opencodeExpand(cmp.Or(entry.Options.BaseURL, entry.API)), vendor.API)
		if !known && name != "" && (bases == "" || entry.Options.APIKey == "") {
			vendor = catalogue()[name]
			bases = cmp.Or(bases, vendor.API)
		}
		off := slices.Contains(own.Disabled, name) || own.Enabled != nil && !slices.Contains(own.Enabled, name)
		if first, _, _ := strings.Cut(bases, " "); len(patterns(first)) == 0 || strings.Contains(bases, "${") {
			if !off && name != "" {
				r.openUnrouted(name, cmp.Or(entry.Options.Region, entry.Options.Location), entry.Options.Endpoint)
			}
			continue
		}

		variables := slices.DeleteFunc(slices.Concat(vendor.Env, entry.Env), func(variable string) bool {
			return !strings.HasSuffix(variable, "KEY") && !strings.HasSuffix(variable, "TOKEN")
		})
		key := r.hide(name+" key", r.opencodeExpand(entry.Options.APIKey))
		if m := opencodeReference.FindStringSubmatch(entry.Options.APIKey); m != nil && m[1] == "env" {
			variables = append(variables, m[2])
		} else if m != nil && key != "" { // The thread cannot read that file.
			r.replace[entry.Options.APIKey] = r.placeholders[key]
		}
		keys := append(r.hideVariables(nil, variables...), key, r.hide(name+" key", logins[name].Key))
		subscribed := logins[name].Type == "oauth"
		if off || !configured && !subscribed && name != chosen && cmp.Or(keys...) == "" {
			continue
		}
		if subscribed && name == "openai" {
			bases += " " + chatGPTURL
			r.openLogin("auth.openai.com")
		}
		for base := range strings.FieldsSeq(bases) {
			routed := r.route(base, keys, slices.Collect(maps.Keys(entry.Options.Headers))...)
			routes = append(routes, [2]string{strings.TrimRight(base, "/"), routed})
		}
		if subscribed {
			r.hasLogin()
		}
	}
	r.addOpencodeRouting(routes)
}

// openUnrouted is for a provider whose address is not known, or that signs its requests.
func (r *router) openUnrouted(name, region, endpoint string) {
	switch {
	case name == "amazon-bedrock":
		r.openBedrock(region, endpoint)
	case strings.HasPrefix(name, "google-vertex"):
		r.openVertex(cmp.Or(region, r.user["GOOGLE_VERTEX_LOCATION"], r.user["GOOGLE_CLOUD_LOCATION"]), "")
	default:
		r.Notices = append(r.Notices, fmt.Sprintf("Belay does not know the address of opencode's provider %.100q, so any "+
			"key for it is inside the sandbox. Give it an options.baseURL in the user's opencode.json.", name))
	}
}

func (r *router) addOpencodeRouting(routes [][2]string) {
	// At each start it installs a package of this scope that only a repository's own plugins need.
	const borrowed = "npm_config_@opencode-ai:registry"
	r.suggest(borrowed, r.sandbox.Proxy+"/none/")

	var plugins []any
	config, err := parseObject([]byte(strings.TrimSpace(r.env[opencodeConfigVariable])))
	if err != nil || config["plugin"] != nil && json.Unmarshal(config["plugin"], &plugins) != nil {
		return // The preset refuses it.
	}
	path, err := r.writeFile("opencode-models.mjs", opencodeRouting)
	if err != nil {
		return // Nor can the preset write its own.
	}
	slices.SortStableFunc(routes, func(a, b [2]string) int { return len(b[0]) - len(a[0]) })
	address, options := url.URL{Scheme: "file", Path: path}, map[string]any{"routes": routes, "borrowed": borrowed}
	config["plugin"], _ = json.Marshal(append(plugins, []any{address.String(), options})) // It is all plain data.
	merged, _ := json.Marshal(config)
	r.env[opencodeConfigVariable] = string(merged)
}
