package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

const firstRule = "approval:\n  rules:\n    - {name: first, decision: Allow, kind: EDIT, path: src/**, project: web, agent: codex, tool: Edit, reason: why}\n"

func TestRulesAreRead(t *testing.T) {
	cfg, err := load(t, firstRule+"    - decision: deny\n      command: >\n        git push *\n")
	require.NoError(t, err)
	assert.Equal(t, []config.Rule{
		{Name: "first", Decision: "allow", Kind: "edit", Path: "src/**", Project: "web", Agent: "codex", Tool: "Edit", Reason: "why"},
		{Decision: "deny", Command: "git push *"},
	}, cfg.Approval.Rules)
}

func TestABadRuleIsRefusedWithItsLine(t *testing.T) {
	for rule, want := range map[string]string{
		``:                                           "has no decision",
		`{kind: read}`:                               "has no decision",
		`allow`:                                      "`key: value` pairs",
		`{decision: permit}`:                         "one of allow, ask, deny",
		`{decision: allow, kind: write}`:             "one of read, edit",
		`{decision: allow, comand: ls}`:              "unknown key",
		`{decision: allow, command: }`:               "this is empty",
		`{decision: allow, project: ""}`:             "this is empty",
		`{decision: allow, name: first}`:             "line 3 has the same name",
		`{decision: deny, tool: "mcp[*"}`:            "a glob such as",
		`{decision: deny, host: ""}`:                 "this is empty",
		`{decision: deny, host: "https://a.com"}`:    "no scheme or path",
		`{decision: deny, host: "a.*.com"}`:          "star in the wrong place",
		`{decision: deny, host: "a.com:0"}`:          "from 1 to 65535",
		`{decision: deny, host: a.com, path: b}`:     "a rule of its own",
		`{decision: deny, host: a.com, command: b}`:  "a rule of its own",
		`{decision: deny, host: a.com, tool: b}`:     "a rule of its own",
		`{decision: deny, host: a.com, kind: read}`:  "has no host",
		`{decision: deny, path: "a[b"}`:              "a glob such as",
		`{decision: deny, path: "~/.ssh/**"}`:        "an absolute path",
		`{decision: deny, path: "../**"}`:            "without ..",
		`{decision: deny, path: 'src\secret'}`:       "forward slashes",
		`{decision: deny, command: "a && b"}`:        "one simple command",
		`{decision: deny, command: "a > b"}`:         "one simple command",
		`{decision: deny, command: "a 'b"}`:          "one simple command",
		`{decision: deny, command: "a # b"}`:         "one simple command",
		`{decision: deny, command: "a * b"}`:         "only alone at the end",
		`{decision: deny, command: "git push*"}`:     "only alone at the end",
		`{decision: deny, command: "a $b"}`:          "no expansions",
		`{decision: deny, command: "a {b,c}"}`:       "no expansions",
		`{decision: deny, command: "git\u00a0push"}`: "plain spaces",
		`{decision: deny, command: “git push *”}`:    "straight quotes",
		`{decision: deny, path: “.env”}`:             "straight quotes",
		`{decision: deny, command: a, path: b}`:      "rules of their own",
		`{decision: deny, command: a, kind: read}`:   "has no command",
		`{decision: allow, path: a, kind: execute}`:  "never allows a command",
	} {
		_, err := load(t, firstRule+"    - "+rule+"\n")
		assert.ErrorContains(t, err, "line 4: approval.rules[1]", rule)
		assert.ErrorContains(t, err, want, rule)
	}
}

func TestACommandPatternLosesItsQuoting(t *testing.T) {
	got, err := config.ParseCommand(`CI="a b" find '*' \* "" *`)
	require.NoError(t, err)
	assert.Equal(t, config.CommandPattern{Env: []string{"CI=a b"}, Words: []string{"find", "*", "*", ""}, Open: true}, got)
}
