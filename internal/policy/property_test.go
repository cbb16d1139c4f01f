package policy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/internal/policy"
)

// defaults are in order of strictness.
var defaults = []string{policy.Allow, policy.Ask, policy.Deny}

func allCommands() []string {
	return slices.Concat(commands[policy.Allow], commands[policy.Ask], commands[policy.Deny])
}

func TestAddingAPartIsNeverMorePermissive(t *testing.T) {
	// A part must be whole, or it would swallow its neighbour instead of joining it.
	whole := slices.DeleteFunc(allCommands(), func(line string) bool {
		file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
		return err != nil || len(file.Stmts) == 0
	})
	joints := []string{
		"%s\n%s", "{ %s\n} && { %s\n}", "( %s\n) || ( %s\n)", "{ %s\n} | { %s\n}", "{ %s\n} & %s",
		"if %s\nthen %s\nfi", "while %s\ndo %s\ndone", "echo \"$( %s\n)\"; %s", "cat <( %s\n); %s",
	}
	for _, fallback := range defaults {
		for _, rules := range []string{teamRules, teamRules + ", {decision: allow, kind: execute}"} {
			p := load(t, fallback, rules)
			random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The seed makes a failure repeat.
			pick := func(from []string) string { return from[random.IntN(len(from))] }
			for range 500 {
				line := pick(whole)
				for range 3 {
					pair := []any{line, pick(whole)}
					if random.IntN(2) == 0 {
						slices.Reverse(pair)
					}
					longer := fmt.Sprintf(pick(joints), pair...)
					before, after := p.Judge(execute(line)), p.Judge(execute(longer))
					require.GreaterOrEqual(t, slices.Index(defaults, after.Decision), slices.Index(defaults, before.Decision),
						"default %s\n%s\nbecame\n%s", fallback, line, longer)
					require.True(t, after.Forbidden || !before.Forbidden, longer)
					line = longer
				}
			}
		}
	}
}

func FuzzJudge(f *testing.F) {
	for _, line := range allCommands() {
		f.Add(line)
	}
	team, none := load(f, policy.Ask, teamRules), load(f, policy.Ask, "")
	f.Fuzz(func(t *testing.T, line string) {
		require.Equal(t, policy.Ask, none.Judge(execute(line)).Decision)
		require.True(t, team.Judge(execute("git push\n"+line)).Forbidden)
		if team.Judge(execute(line)).Decision == policy.Allow {
			_, err := syntax.NewParser().Parse(strings.NewReader(line), "")
			require.NoError(t, err)
		}
	})
}
