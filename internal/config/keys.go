package config

import (
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

func (c *Config) read(v value) error {
	return v.section(keys{
		"agents":    c.readAgents,
		"nats":      c.NATS.read,
		"execution": c.Execution.read,
		"approval":  c.Approval.read,
		"limits":    c.Limits.read,
		"retention": c.Retention.read,
		"http":      c.readHTTP,
	})
}

func (c *Config) readAgents(v value) error {
	c.Agents = map[string]Agent{}
	return v.entries(func(name string, entry value) error {
		if err := entry.checkName("agent", name); err != nil {
			return err
		}
		var a Agent
		if err := a.read(entry); err != nil {
			return err
		}
		if len(a.Command) == 0 && a.Preset == "" && !slices.Contains(Presets, name) {
			return entry.errorf("the agent names no program: give it a `command`, or a `preset` from %s", strings.Join(Presets, ", "))
		}
		c.Agents[name] = a
		return nil
	})
}

func (a *Agent) read(v value) error {
	return v.section(keys{
		"preset":          oneOf(&a.Preset, Presets...),
		"command":         a.readCommand,
		"env":             a.readEnv,
		"pass_env":        list(&a.PassEnv, "[MY_API_KEY]", variable),
		"model":           text(&a.Model),
		"batch_approvals": boolean(&a.BatchApprovals),
		"tool_timeout":    duration(&a.ToolTimeout, time.Second),
	})
}

func (a *Agent) readCommand(v value) error {
	if err := list(&a.Command, "[my-agent, --acp], with the program and each argument as an item", text)(v); err != nil {
		return err
	}
	if len(a.Command) > 0 && a.Command[0] == "" {
		return v.errorf("the first item is empty: give the program there")
	}
	return nil
}

func (a *Agent) readEnv(v value) error {
	a.Env = map[string]string{}
	return v.entries(func(name string, entry value) error {
		if err := entry.checkVariable(name); err != nil {
			return err
		}
		var content string
		err := text(&content)(entry)
		a.Env[name] = content
		return err
	})
}

func (n *NATS) read(v value) error {
	return v.section(keys{"replicas": number(&n.Replicas, 1, 5), "max_store": size(&n.MaxStore)})
}

func (e *Execution) read(v value) error {
	err := v.section(keys{
		"node":             name(&e.Node, "node"),
		"pool":             name(&e.Pool, "pool"),
		"projects":         list(&e.Projects, "[web, data]", func(to *string) reader { return name(to, "project") }),
		"workspace_roots":  list(&e.WorkspaceRoots, "[~/src, /srv/work]", folder),
		"max_environments": number(&e.MaxEnvironments, 1, unbounded),
		"isolation":        oneOf(&e.Isolation, "auto", "namespace", "subreaper", "process_group"),
		"run_as":           e.readRunAs,
		"hide":             list(&e.Hide, "[~/.ssh, /etc/ssl/private]", hidden),
		"start_timeout":    duration(&e.StartTimeout, time.Millisecond),
		"cancel_grace":     duration(&e.CancelGrace, 0),
		"kill_grace":       duration(&e.KillGrace, 0),
		"stop_timeout":     duration(&e.StopTimeout, time.Millisecond),
		"idle_timeout":     duration(&e.IdleTimeout, time.Millisecond),
		"node_ttl":         duration(&e.NodeTTL, time.Second),
		"repositories":     e.readRepositories,
		"drain_timeout":    duration(&e.DrainTimeout, 0),
		"checkout_timeout": duration(&e.CheckoutTimeout, time.Millisecond),
		"max_checkpoint":   size(&e.MaxCheckpoint),
	})
	if err != nil {
		return err
	}
	return v.entries(refuseNoUser)
}

func (a *Approval) read(v value) error {
	return v.section(keys{
		"default":         oneOf(&a.Default, "allow", "ask", "deny"),
		"park_after":      duration(&a.ParkAfter, 0),
		"closure_timeout": duration(&a.ClosureTimeout, 0),
		"expire_after":    duration(&a.ExpireAfter, time.Millisecond),
		"rules":           a.readRules,
		"webhooks":        a.readWebhooks,
	})
}

func (l *Limits) read(v value) error {
	return v.section(keys{
		"depth":    number(&l.Depth, 0, 16),
		"tasks":    number(&l.Tasks, 1, contracts.MaxChildren),
		"wakeups":  number(&l.Wakeups, 0, unbounded),
		"tokens":   number(&l.Tokens, 0, unbounded),
		"cost":     amount(&l.Cost),
		"run_time": duration(&l.RunTime, 0),
		"silence":  duration(&l.Silence, 0),
		"output":   size(&l.Output),
	})
}
