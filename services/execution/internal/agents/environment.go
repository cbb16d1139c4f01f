package agents

import (
	"cmp"
	"maps"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/mask"
)

// basics are the variables that every agent gets, besides those named LC_*.
// Each is named in full: a prefix such as CARGO_ would also match a toolchain's tokens.
var basics = slices.Concat(system, proxies, certificates, toolchains)

var (
	system  = []string{"PATH", "HOME", "USER", "TMPDIR", "LANG", "LANGUAGE", "TZ", "TZDIR"}
	proxies = []string{
		"ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
		"all_proxy", "http_proxy", "https_proxy", "no_proxy", "NODE_USE_ENV_PROXY",
	}
	certificates = []string{
		"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "NIX_SSL_CERT_FILE",
		"NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE",
	}
	toolchains = []string{
		"ANDROID_HOME", "ANDROID_SDK_ROOT", "GRADLE_HOME", "GRADLE_USER_HOME", "JAVA_HOME", "M2_HOME", "MAVEN_HOME",
		"SDKMAN_DIR", "GOBIN", "GOCACHE", "GOFLAGS", "GOMODCACHE", "GONOPROXY", "GONOSUMDB", "GOPATH", "GOPRIVATE",
		"GOPROXY", "GOROOT", "GOSUMDB", "GOTOOLCHAIN", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
		"CONDA_DEFAULT_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV",
		"BUN_INSTALL", "NVM_BIN", "NVM_DIR", "PNPM_HOME", "VOLTA_HOME",
		"GEM_HOME", "GEM_PATH", "RBENV_ROOT", "RBENV_VERSION",
		"ASDF_DATA_DIR", "ASDF_DIR", "MISE_DATA_DIR", "DOTNET_ROOT",
		"CC", "CXX", "DEVELOPER_DIR", "PKG_CONFIG_PATH", "SDKROOT",
	}
)

type environment map[string]string

func parseEnvironment(environ []string) environment {
	env := make(environment, len(environ))
	for _, pair := range environ {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	return env
}

// agentEnvironment passes variables by name only. The node's environment holds the
// credentials for NATS, with which an agent could approve its own calls.
func agentEnvironment(node environment, entry config.Agent, vendor []string) environment {
	passed := slices.Concat(basics, vendor, entry.PassEnv)
	env := make(environment)
	for name, value := range node {
		if slices.Contains(passed, name) || strings.HasPrefix(name, "LC_") {
			env[name] = value
		}
	}
	maps.Copy(env, entry.Env)
	return env
}

// Environment is what a program gets of the node's, if it is no agent but just as little trusted.
func Environment(node, pass []string) []string {
	return agentEnvironment(parseEnvironment(node), config.Agent{PassEnv: pass}, nil).list()
}

// bypassProxy exempts hosts from any proxy. Programs differ in which spelling they read.
func (env environment) bypassProxy(hosts ...string) {
	if !slices.ContainsFunc(proxies, func(name string) bool { return env[name] != "" }) {
		return
	}
	upper, lower := env["NO_PROXY"], env["no_proxy"]
	for name, exempt := range map[string]string{"NO_PROXY": cmp.Or(upper, lower), "no_proxy": cmp.Or(lower, upper)} {
		if exempt != "*" { // It stands for all hosts only by itself.
			env[name] = strings.TrimPrefix(exempt+","+strings.Join(hosts, ","), ",")
		}
	}
}

// folder is where an agent keeps its user's settings: where variable says, or else at name in HOME.
func (env environment) folder(variable, name string) string {
	home := env["HOME"]
	if home == "" {
		if account, err := user.Current(); err == nil {
			home = account.HomeDir
		}
	}
	return cmp.Or(env[variable], filepath.Join(home, name))
}

// list is never nil, which os/exec would take as "inherit everything".
func (env environment) list() []string {
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// secrets returns those that the agent is given, each as NAME=value.
func (d *draft) secrets(entry config.Agent, tools *ToolServer) []string {
	found := d.env.secrets(slices.AppendSeq(slices.Clone(entry.PassEnv), maps.Keys(entry.Env)))
	found = append(found, mask.Within("command", strings.Join(entry.Command, " "))...)
	if tools != nil {
		found = append(found, tools.SecretName+"="+tools.Secret)
	}
	return found
}

// SetupSecrets returns those that a repository's setup command has or is given, each as NAME=value.
func SetupSecrets(node []string, rule config.Repository) []string {
	env := parseEnvironment(Environment(node, rule.PassEnv))
	return append(env.secrets(rule.PassEnv), mask.Within("setup", rule.Setup)...)
}

// secrets is told which variables the configuration names.
func (env environment) secrets(named []string) (found []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		found = append(found, mask.Of(name, env[name], slices.Contains(named, name))...)
	}
	return found
}
