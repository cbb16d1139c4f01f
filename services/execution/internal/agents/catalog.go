package agents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/user"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/mask"
	"github.com/belay-run/belay/services/execution/internal/sessions"
)

// Catalog knows the agents that a node can start. It is safe for concurrent use.
type Catalog struct {
	agents map[string]config.Agent
	node   environment
	dir    string
}

// Options are a thread's own choices.
type Options struct {
	// Model overrides the model of the agent's entry.
	Model  string
	Effort string
	Plan   bool
	// ToolServer is Belay's MCP server for the environment.
	ToolServer *ToolServer
	// Sandbox is nil if the agent has none.
	Sandbox *Sandbox
}

// NewCatalog returns the presets together with the configured agents. environ
// is the node's own environment, and dir a folder of the node's for the files
// that presets need.
func NewCatalog(configured map[string]config.Agent, environ []string, dir string) *Catalog {
	agents := make(map[string]config.Agent)
	for name := range presets {
		agents[name] = config.Agent{Preset: name}
	}
	for name, entry := range configured {
		entry.Preset = cmp.Or(entry.Preset, agents[name].Preset)
		agents[name] = entry
	}
	return &Catalog{agents: agents, node: parseEnvironment(environ), dir: dir}
}

// List describes every agent, sorted by name. It looks for the programs anew
// each time, so an agent can be installed while the node runs.
func (c *Catalog) List() (infos []contracts.AgentInfo) {
	for _, name := range c.names() {
		entry := c.agents[name]
		info := contracts.AgentInfo{Name: name, Preset: entry.Preset, Model: entry.Model}
		if _, err := c.draft(entry); err != nil {
			info.Problem = err.Error()
		}
		infos = append(infos, info)
	}
	return infos
}

// Launch says how to start the named agent. An error that the thread's own choice
// has caused is an UnsupportedError.
func (c *Catalog) Launch(name string, opts Options) (Launch, error) {
	entry, ok := c.agents[name]
	if !ok {
		const text = "unknown agent %q: choose one of %s, or add it under `agents` in the node's configuration"
		return Launch{}, UnsupportedError{fmt.Errorf(text, name, strings.Join(c.names(), ", "))}
	}
	if err := checkModel(opts.Model); err != nil {
		return Launch{}, UnsupportedError{err}
	}
	chosen := contracts.Settings{Agent: name, Model: opts.Model, Effort: opts.Effort, Plan: opts.Plan}
	launch, err := c.launch(entry, chosen, opts)
	if _, named := errors.AsType[UnsupportedError](err); err != nil && !named {
		err = fmt.Errorf("agent %q: %w", name, err)
	}
	return launch, err
}

func checkModel(model string) error {
	if !utf8.ValidString(model) || strings.ContainsFunc(model, unicode.IsControl) {
		return fmt.Errorf("the model %q is not plain text: give the name that the agent knows it by", model)
	}
	return nil
}

func (c *Catalog) launch(entry config.Agent, chosen contracts.Settings, opts Options) (Launch, error) {
	d, err := c.draft(entry)
	if err != nil {
		return Launch{}, err
	}
	d.Chosen, d.Model = chosen, cmp.Or(chosen.Model, entry.Model)
	if err := checkModel(d.Model); err != nil {
		return Launch{}, err
	}
	d.ToolServer, d.sandbox = opts.ToolServer, opts.Sandbox
	d.ToolTimeout = min(cmp.Or(entry.ToolTimeout, d.preset.toolTimeout, usualToolTimeout), longestToolTimeout)
	keys := d.routeModels(entry.Preset)
	// The preset has the last word, so that the entry cannot undo the asking.
	if err := d.preset.finish(d); err != nil {
		return Launch{}, err
	}
	d.Sessions = d.preset.layout(d.env)
	if d.sandbox != nil {
		d.moveIn(entry.Preset, c.node)
	}
	d.Env, d.Secrets = d.env.list(), d.secrets(entry, opts.ToolServer)
	d.Secrets = append(d.Secrets, keys...)
	return d.Launch, nil
}

// draft gathers what the entry says and finds the program. It writes nothing.
func (c *Catalog) draft(entry config.Agent) (*draft, error) {
	p, err := presetOf(entry)
	if err != nil {
		return nil, err
	}
	d := &draft{
		Launch: Launch{
			Login: p.login, BatchApprovals: entry.BatchApprovals, Identity: Identity{p.name, p.npm},
			Choosing: p.choosing, Reporting: p.reporting, Turns: p.turns, Showing: p.showing,
		},
		preset: p,
		env:    agentEnvironment(c.node, entry, p.variables),
		dir:    c.dir,
	}
	if d.Tokens != contracts.CoverageNoModel {
		d.Patience = usualPatience
	}
	if !p.builtin {
		d.Barred = slices.Concat(loginCommands, d.Barred)
	}
	d.Path, d.Args, err = p.locate(entry.Command, d.env["PATH"])
	return d, err
}

func presetOf(entry config.Agent) (preset, error) {
	if entry.Preset == "" {
		if len(entry.Command) == 0 {
			return preset{}, errors.New("its entry names no program: give it a `command` or a `preset`")
		}
		return custom, nil
	}
	p, ok := presets[entry.Preset]
	if !ok {
		return preset{}, fmt.Errorf("unknown preset %q: choose one of %s", entry.Preset, strings.Join(config.Presets, ", "))
	}
	return p, nil
}

func (c *Catalog) names() []string {
	return slices.Sorted(maps.Keys(c.agents))
}

// Layouts says where any agent of the catalog keeps its sessions, even if its program is gone.
func (c *Catalog) Layouts() (layouts []sessions.Layout) {
	for _, name := range c.names() {
		p, _ := presetOf(c.agents[name]) // An entry that cannot start has no sessions.
		layout := p.layout(agentEnvironment(c.node, c.agents[name], p.variables))
		if !slices.ContainsFunc(layouts, func(other sessions.Layout) bool { return reflect.DeepEqual(other, layout) }) {
			layouts = append(layouts, layout)
		}
	}
	return layouts
}

func (p preset) layout(env environment) sessions.Layout {
	if p.sessions == nil {
		return sessions.Layout{}
	}
	return p.sessions(env)
}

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
