package agents

import (
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/mask"
)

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
