package agents

import (
	"maps"
	"slices"
	"strings"

	"github.com/belay-run/belay/pkg/config"
)

// basics are the variables that every agent gets, besides those named LC_*.
var basics = []string{"PATH", "HOME", "USER", "TMPDIR", "LANG", "LANGUAGE"}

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

// list is never nil, which os/exec would take as "inherit everything".
func (env environment) list() []string {
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}
