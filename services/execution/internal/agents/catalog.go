package agents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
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
	launch, err := c.launch(entry, chosen, opts.ToolServer)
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

func (c *Catalog) launch(entry config.Agent, chosen contracts.Settings, tools *ToolServer) (Launch, error) {
	d, err := c.draft(entry)
	if err != nil {
		return Launch{}, err
	}
	d.Chosen, d.Model = chosen, cmp.Or(chosen.Model, entry.Model)
	if err := checkModel(d.Model); err != nil {
		return Launch{}, err
	}
	d.ToolServer = tools
	d.ToolTimeout = min(cmp.Or(entry.ToolTimeout, d.preset.toolTimeout, usualToolTimeout), longestToolTimeout)
	// The preset has the last word, so that the entry cannot undo the asking.
	if err := d.preset.finish(d); err != nil {
		return Launch{}, err
	}
	d.Env, d.Secrets, d.Sessions = d.env.list(), d.secrets(entry, tools), d.preset.layout(d.env)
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
