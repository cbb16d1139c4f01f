// Package agents turns an agent's name and the configuration into a launch:
// the program, its arguments and environment, and what to tell it over ACP.
//
// Belay can only gate the calls that an agent asks about, and every vendor's
// agent can be set never to ask. A preset therefore overrides the user's own
// settings for one launch, without touching the files that hold them.
package agents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/belay-run/belay/pkg/config"
)

// Catalog knows the agents that a node can start. It is safe for concurrent use.
type Catalog struct {
	agents map[string]config.Agent
	node   environment
	dir    string
}

// Info describes an agent of the catalog.
type Info struct {
	Name   string
	Preset string
	Model  string
	// Problem is empty if the program is found, and otherwise says what to install.
	Problem string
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

// Launch says how to start an agent and set up its sessions.
type Launch struct {
	Path string
	// Args includes argv[0].
	Args []string
	// Env is the whole environment.
	Env []string
	// SessionMeta is the _meta of session/new, session/resume and session/load.
	SessionMeta map[string]any
	// Settings are sent in order by session/set_config_option after every new,
	// resume and load. If one fails, the agent may not ask, so the start fails.
	Settings []Setting
	// FilesHideImages is set if the agent drops the images of a prompt that also
	// has a resource or a link.
	FilesHideImages bool
	// Login is a sentence to show when the agent says it needs authentication.
	Login string
	// BatchApprovals is set if the agent starts none of its parallel calls
	// until all of them are answered.
	BatchApprovals bool
	// ProgressMeansDescribed is set if the agent calls a call in progress when it
	// has its whole input. That may be just after it asks, and long before it runs.
	ProgressMeansDescribed bool
	// ToolServer is declared with each session, unless the preset has done so otherwise.
	ToolServer *ToolServer
	// ToolTimeout is how long the agent waits for that server to answer a call.
	ToolTimeout time.Duration
	// Secrets are the values in Env that no event may show.
	Secrets []string

	Reporting
	Turns
	Showing
}

// Setting is a value for one of a session's configuration options.
type Setting struct {
	ID    string
	Value string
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
		if entry.Preset == "" {
			entry.Preset = agents[name].Preset
		}
		agents[name] = entry
	}
	return &Catalog{agents: agents, node: parseEnvironment(environ), dir: dir}
}

// List describes every agent, sorted by name. It looks for the programs anew
// each time, so an agent can be installed while the node runs.
func (c *Catalog) List() []Info {
	var infos []Info
	for _, name := range c.names() {
		entry := c.agents[name]
		info := Info{Name: name, Preset: entry.Preset, Model: entry.Model}
		if _, err := c.draft(entry); err != nil {
			info.Problem = err.Error()
		}
		infos = append(infos, info)
	}
	return infos
}

// Launch says how to start the named agent.
func (c *Catalog) Launch(name string, opts Options) (Launch, error) {
	entry, ok := c.agents[name]
	if !ok {
		return Launch{}, fmt.Errorf("unknown agent %q: choose one of %s, or add it under `agents` in the node's configuration",
			name, strings.Join(c.names(), ", "))
	}
	if opts.Model != "" {
		entry.Model = opts.Model
	}
	launch, err := c.launch(entry, opts.ToolServer)
	if err != nil {
		return Launch{}, fmt.Errorf("agent %q: %w", name, err)
	}
	return launch, nil
}

func (c *Catalog) launch(entry config.Agent, tools *ToolServer) (Launch, error) {
	if !utf8.ValidString(entry.Model) || strings.ContainsFunc(entry.Model, unicode.IsControl) {
		return Launch{}, fmt.Errorf("the model %q is not plain text: give the name that the agent knows it by", entry.Model)
	}
	d, err := c.draft(entry)
	if err != nil {
		return Launch{}, err
	}
	d.ToolServer, d.ToolTimeout = tools, min(cmp.Or(entry.ToolTimeout, d.preset.toolTimeout, usualToolTimeout), longestToolTimeout)
	// The preset has the last word, so that the entry cannot undo the asking.
	if err := d.preset.finish(d); err != nil {
		return Launch{}, err
	}
	if err := cmp.Or(d.reporting(entry.Preset), d.turns(entry.Preset), d.showing(entry.Preset)); err != nil {
		return Launch{}, err
	}
	d.Env, d.Secrets = d.env.list(), d.secrets(entry, tools)
	return d.Launch, nil
}

// draft gathers what the entry says and finds the program. It writes nothing.
func (c *Catalog) draft(entry config.Agent) (*draft, error) {
	p, err := presetOf(entry)
	if err != nil {
		return nil, err
	}
	d := &draft{
		Launch: Launch{Login: p.login, BatchApprovals: entry.BatchApprovals},
		preset: p,
		env:    agentEnvironment(c.node, entry, p.variables),
		model:  entry.Model,
		dir:    c.dir,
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
