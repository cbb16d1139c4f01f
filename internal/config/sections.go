package config

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/belay-run/belay/contracts"
)

func (c *Config) read(v value) error {
	return v.section(keys{
		"agents":    c.readAgents,
		"nats":      c.NATS.read,
		"execution": c.Execution.read,
		"sandbox":   c.Sandbox.read,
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
			return entry.errorf("the agent names no program: give it a `command`, or a `preset` from %s",
				strings.Join(Presets, ", "))
		}
		c.Agents[name] = a
		return nil
	})
}

func (a *Agent) read(v value) error {
	const commandExample = "[my-agent, --acp], with the program and each argument as an item"
	return v.section(keys{
		"preset":          oneOf(&a.Preset, Presets...),
		"command":         list(&a.Command, commandExample, text).then(a.checkCommand),
		"env":             a.readEnv,
		"pass_env":        list(&a.PassEnv, "[MY_API_KEY]", variable),
		"model":           text(&a.Model),
		"batch_approvals": boolean(&a.BatchApprovals),
		"tool_timeout":    duration(&a.ToolTimeout, time.Second),
	})
}

func (a *Agent) checkCommand(v value) error {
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
		"run_as":           trimmed(&e.RunAs).then(e.checkRunAs),
		"hide":             list(&e.Hide, "[~/.ssh, /etc/ssl/private]", plainPath),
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
		"most":            oneOf(&a.Most, "ask", "edits", "auto"),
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

var (
	userAndGroup = regexp.MustCompile(`^\w[\w.@$-]*(:\w[\w.@$-]*)?$`)
	rootUser     = regexp.MustCompile(`^(root|0+)(:|$)`)
)

// checkRunAs checks only the form, as the user need not exist where the other services run.
func (e *Execution) checkRunAs(v value) error {
	switch {
	case !userAndGroup.MatchString(e.RunAs):
		return v.mismatch("a user's name, or a uid and a gid such as 1001:1001")
	case rootUser.MatchString(e.RunAs):
		return v.errorf("root can read all that the node can: name another user, or remove the key")
	}
	return nil
}

// refuseNoUser keeps a template's unset value from leaving agents to run as root.
func refuseNoUser(key string, entry value) error {
	if key != "run_as" {
		return nil
	}
	return refuseBlank(key, entry)
}

// AnyRepository is the Repository.URL that matches all.
const AnyRepository = "**"

func (e *Execution) readRepositories(v value) error {
	const example = "[https://example.com/team/*, {url: /srv/git/app.git, setup: make deps}]"
	shadows := func(earlier, later Repository) bool { return earlier.URL == later.URL || earlier.URL == AnyRepository }
	return v.secretList(example, distinct(&e.Repositories, example, (*Repository).read, shadows,
		"the entry on line %d matches first, so this one would never count: join the two, or put this one before it"))
}

func (r *Repository) read(v value) error {
	var err error
	switch {
	case v.node.Kind == yaml.ScalarNode && !isNull(v.node):
		err = r.readURL(v)
	case v.node.Kind == yaml.MappingNode && hasColonInKey(v.node):
		err = v.errorf("give a URL alone, or `url: …` with a space after the colon")
	default:
		err = v.section(keys{
			"url": r.readURL, "setup": text(&r.Setup), "pass_env": list(&r.PassEnv, "[NPM_TOKEN]", variable),
		})
	}
	switch {
	case err != nil:
		return err
	case r.URL == "":
		return v.errorf("the entry has no `url`: give a repository's, or '**' for any")
	case len(r.PassEnv) > 0 && strings.TrimSpace(r.Setup) == "":
		return v.errorf("pass_env is for the `setup` command, and there is none: an agent's variables go under agents")
	}
	return nil
}

func (r *Repository) readURL(v value) error {
	if err := trimmed(&r.URL)(v); err != nil {
		return err
	}
	switch {
	case r.URL == "", r.URL == AnyRepository:
		return nil
	case strings.HasPrefix(r.URL, "url:"): // It would pass for a path on the host "url".
		return v.errorf("put a space after `url:`")
	case strings.HasPrefix(r.URL, "~/"):
		if err := folder(&r.URL)(v); err != nil {
			return err
		}
	}
	if no := contracts.CheckRepo("the url", r.URL); no != nil {
		return v.errorf("%s", no.Detail)
	}
	switch {
	case strings.ContainsAny(r.URL, pasted):
		return v.mismatch("it with plain hyphens, and no curly quotes")
	case strings.Contains(strings.TrimSuffix(r.URL, "*"), "**"):
		return v.mismatch("** only at the end, and * within one part of the path, as in https://example.com/*/apps/**")
	}
	return nil
}

func (r *Retention) read(v value) error {
	if err := v.section(keys{"archive_after": age(&r.ArchiveAfter), "delete_after": age(&r.DeleteAfter)}); err != nil {
		return err
	}
	if r.DeleteAfter > 0 && r.DeleteAfter < r.ArchiveAfter {
		return v.errorf("delete_after is below archive_after, and both count from a thread's last use: " +
			"raise delete_after, or remove archive_after")
	}
	return nil
}

var bareMinutes = regexp.MustCompile(`^[\d.]+ *m$`)

// age is a duration where someone who means months must not get minutes.
func age(to *time.Duration) reader {
	return func(v value) error {
		if bareMinutes.MatchString(v.word()) {
			return v.mismatch("months as days, such as 180d, or minutes with their seconds, such as 30m0s")
		}
		return duration(to, 0)(v)
	}
}
