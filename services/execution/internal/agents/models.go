package agents

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/hosts"
	"github.com/belay-run/belay/services/execution/internal/mask"
	"github.com/belay-run/belay/services/execution/internal/proxy"
)

// The vendors' own base URLs.
const (
	anthropicURL = "https://api.anthropic.com"
	openAIURL    = "https://api.openai.com/v1"
	chatGPTURL   = "https://chatgpt.com/backend-api/codex"
	geminiURL    = "https://generativelanguage.googleapis.com"
)

// routers lead each preset's calls of its model through the proxy, and turn its side calls off.
// The one with no name is for agents that have no preset.
var routers = map[string]func(*router){
	"":         routeCustom,
	"claude":   routeClaude,
	"codex":    routeCodex,
	"gemini":   routeGemini,
	"opencode": routeOpencode,
	"qwen":     routeQwen,
}

// A router changes a draft so that the model's keys stay outside the sandbox. It reads only the
// user's own variables and files: whoever can name an upstream is sent the key.
type router struct {
	*draft
	// user is the environment as it was before.
	user environment
	// placeholders has that of each key.
	placeholders map[string]string
	replace      map[string]string
	secrets      []string
}

// routeModels must see the user's own HOME in the environment. It returns the keys, each as NAME=value.
func (d *draft) routeModels(preset string) (secrets []string) {
	route := routers[preset]
	if d.sandbox == nil || route == nil {
		return nil
	}
	r := &router{draft: d, user: maps.Clone(d.env), placeholders: map[string]string{}, replace: map[string]string{}}
	route(r)
	// Another variable may have the same key, or settings that have it.
	for name, value := range d.env {
		for key, placeholder := range r.placeholders {
			if isSecret(key) {
				value = strings.ReplaceAll(value, key, placeholder)
			}
		}
		d.env[name] = value
	}
	if preset != "" && len(d.Models.Routes) > 0 && len(d.Models.Uncounted) == 0 {
		d.Counted = contracts.CoverageAll
	}
	d.Furniture.Replace = r.replace
	return r.secrets
}

// isSecret is false for a word such as "ollama", which settings may have in other places too.
func isSecret(key string) bool { return len(mask.Of("KEY", key, true)) > 0 }

// hide gives a key a placeholder, and returns the key. name is what people know it by.
func (r *router) hide(name, key string) string {
	key = strings.TrimSpace(key)
	if key == "" || r.placeholders[key] != "" {
		return key
	}
	r.placeholders[key] = "belay-" + rand.Text()
	r.secrets = append(r.secrets, mask.Of(name, key, true)...)
	if isSecret(key) {
		r.replace[key] = r.placeholders[key]
	}
	return key
}

// hideVariables hides the keys that the variables have, in the environment and in those of files.
func (r *router) hideVariables(files []environment, names ...string) (keys []string) {
	for _, name := range names {
		if key := r.hide(name, r.user[name]); key != "" {
			r.env[name], keys = r.placeholders[key], append(keys, key)
		}
		for _, file := range files {
			if key := r.hide(name, file[name]); key != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// parseBase returns nil for what no agent could call.
func parseBase(base string) (*url.URL, hosts.Host) {
	u, err := url.Parse(strings.TrimSpace(base))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, hosts.Host{}
	}
	host, err := hosts.Parse(u.Host)
	if err != nil {
		return nil, hosts.Host{}
	}
	return u, host
}

// route lets hidden keys go to a base URL, and returns what the agent gets in its place. One that
// is no URL stays as it is, for the agent to complain of.
func (r *router) route(base string, keys []string, headers ...string) string {
	upstream, _ := parseBase(base)
	if upstream == nil {
		return base
	}
	routes := &r.Models.Routes
	i := slices.IndexFunc(*routes, func(other proxy.Route) bool { return other.Upstream.String() == upstream.String() })
	if i < 0 {
		i, *routes = len(*routes), append(*routes, proxy.Route{Upstream: upstream, Keys: map[string]string{}})
		r.secrets = append(r.secrets, mask.Within("base URL", base)...)
	}
	route := &(*routes)[i]
	route.Headers = append(route.Headers, headers...)
	for _, key := range keys {
		if key != "" {
			route.Keys[r.placeholders[key]] = key
		}
	}
	return r.sandbox.Proxy + route.Path()
}

// routeInFiles is route for a base URL that the user's files may have. Only a whole string is
// replaced there, as another may begin with it.
func (r *router) routeInFiles(base string, keys []string, headers ...string) string {
	routed := r.route(base, keys, headers...)
	if routed != base {
		r.replace[`"`+base+`"`], r.replace[`'`+base+`'`] = `"`+routed+`"`, `'`+routed+`'`
	}
	return routed
}

// hasLogin notes that the agent has a credential of its own for the routes so far.
func (r *router) hasLogin() {
	for i := range r.Models.Routes {
		r.Models.Routes[i].Login = true
	}
}

// patterns takes names, patterns and URLs, and leaves out what is none of these.
func patterns(names ...string) (found []hosts.Pattern) {
	for _, name := range names {
		if u, host := parseBase(name); u != nil {
			found = append(found, hosts.Pattern{Host: host})
		} else if pattern, err := hosts.ParsePattern(name); err == nil && pattern.Name != "" {
			found = append(found, pattern)
		}
	}
	return found
}

func (r *router) openUncounted(names ...string) {
	r.Models.Uncounted = append(r.Models.Uncounted, patterns(names...)...)
}

func (r *router) openLogin(names ...string) {
	r.Models.Logins = append(r.Models.Logins, patterns(names...)...)
}

func (r *router) refuseQuietly(names ...string) {
	r.Models.Quiet = append(r.Models.Quiet, patterns(names...)...)
}

// openBedrock and openVertex are for providers whose requests the agent signs itself.
func (r *router) openBedrock(region, base string) {
	region = cmp.Or(region, r.user["AWS_REGION"], r.user["AWS_DEFAULT_REGION"], "us-east-1")
	r.openUncounted(cmp.Or(base, "bedrock-runtime."+region+".amazonaws.com"), "bedrock-mantle."+region+".api.aws")
	r.openLogin("bedrock."+region+".amazonaws.com", "sts."+region+".amazonaws.com", "sts.amazonaws.com",
		"portal.sso."+region+".amazonaws.com", "oidc."+region+".amazonaws.com")
}

func (r *router) openVertex(region, base string) {
	r.openUncounted(base, "aiplatform.googleapis.com", cmp.Or(region, "us-central1")+"-aiplatform.googleapis.com")
	r.openLogin("oauth2.googleapis.com", "sts.googleapis.com", "iamcredentials.googleapis.com")
}

// suggest sets a variable, unless the user has.
func (r *router) suggest(name, value string) { r.env[name] = cmp.Or(r.env[name], value) }

// readOwn returns one of the user's files, or nothing. A relative path would lie in the workspace.
func readOwn(path ...string) []byte {
	const most = 64 << 20
	file := filepath.Join(path...)
	info, err := os.Stat(file)
	if err != nil || !filepath.IsAbs(path[0]) || !info.Mode().IsRegular() || info.Size() > most {
		return nil
	}
	text, _ := os.ReadFile(file) // The agent could not read it either.
	return text
}

// decodeJSON takes comments too, and leaves empty what does not fit. To complain is the agent's part.
func decodeJSON(text []byte, into any) {
	if !json.Valid(text) {
		text, _ = hujson.Standardize(bytes.TrimPrefix(text, []byte("\uFEFF")))
	}
	_ = json.Unmarshal(text, into)
}

var assignment = regexp.MustCompile(`(?m)^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))`)

// readDotenv reads one of the user's .env files.
func readDotenv(path ...string) environment {
	env := environment{}
	for _, m := range assignment.FindAllStringSubmatch(string(readOwn(path...)), -1) {
		env[m[1]] = strings.TrimSpace(m[2] + m[3] + m[4])
	}
	return env
}

// over returns the variables of all, where the first that has one wins.
func over(all ...environment) environment {
	merged := environment{}
	for _, env := range all {
		for name, value := range env {
			merged[name] = cmp.Or(merged[name], value)
		}
	}
	return merged
}

func isOn(value string) bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(value))
}

// routeCustom keeps a key outside only if the agent is given its base URL too. Nothing else shows
// that the agent reads that variable, and one that does not would send its vendor the placeholder.
func routeCustom(r *router) {
	for _, vendor := range []struct {
		usual       string
		bases, keys []string
	}{
		{anthropicURL, []string{"ANTHROPIC_BASE_URL"}, []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"}},
		{openAIURL, []string{"OPENAI_BASE_URL", "OPENAI_API_BASE"}, []string{"OPENAI_API_KEY"}},
		{geminiURL, []string{"GOOGLE_GEMINI_BASE_URL"}, []string{"GEMINI_API_KEY", "GOOGLE_API_KEY"}},
	} {
		unset := func(name string) bool { return r.user[name] == "" }
		bases := slices.DeleteFunc(vendor.bases, unset)
		for _, name := range bases {
			r.env[name] = r.route(r.user[name], r.hideVariables(nil, vendor.keys...))
		}
		if len(bases) == 0 && len(slices.DeleteFunc(vendor.keys, unset)) > 0 {
			r.openUncounted(vendor.usual)
		}
	}
}
