package policy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/policy"
)

const teamRules = `
  {decision: allow, command: "ls *"},
  {decision: allow, command: "cat *"},
  {decision: allow, command: "cd *"},
  {decision: allow, command: "echo *"},
  {decision: allow, command: "printf *"},
  {decision: allow, command: "read *"},
  {decision: allow, command: "grep *"},
  {decision: allow, command: "find *"},
  {decision: allow, command: "tail *"},
  {decision: allow, command: "command -v *"},
  {decision: allow, command: "go test *"},
  {decision: allow, command: "git status"},
  {decision: allow, command: "git diff *"},
  {decision: allow, command: "git commit *"},
  {decision: allow, command: "CI=1 npm test"},
  {decision: allow, command: "./gradlew test"},
  {decision: allow, kind: read, path: "**"},
  {decision: allow, kind: edit, path: "src/**"},
  {decision: ask, command: "git diff --output *"},
  {decision: ask, kind: edit, path: src/go.mod},
  {decision: deny, command: "git push *", name: no-push, reason: open a pull request},
  {decision: deny, command: "rm -rf *"},
  {decision: deny, path: "**/{.env,.ssh/**}"},
  {decision: deny, path: deploy/keys/}`

func load(tb testing.TB, fallback, rules string) *policy.Policy {
	tb.Helper()
	file := filepath.Join(tb.TempDir(), "belay.yaml")
	require.NoError(tb, os.WriteFile(file, []byte("approval: {default: "+fallback+", rules: ["+rules+"]}"), 0o600))
	cfg, err := config.Load(file)
	require.NoError(tb, err)
	return policy.New(cfg.Approval)
}

func touch(kind string, paths ...string) policy.Call {
	ask := contracts.Ask{Kind: contracts.KindApproval, ToolKind: kind, Action: contracts.Action{Paths: paths}}
	return policy.Call{Project: "web", Agent: "codex", Workspace: "/ws", Ask: ask}
}

func execute(command string) policy.Call {
	call := touch("execute")
	call.Command = command
	return call
}

func TestPaths(t *testing.T) {
	p := load(t, policy.Ask, teamRules)
	for want, calls := range map[string][]policy.Call{
		policy.Allow: {
			touch("edit", "src/a.go", "/ws//src/./b/../c.go"),
			touch("read", "/ws"),
		},
		policy.Ask: {
			touch("edit"),
			touch("edit", "src/a.go", "/etc/passwd"),
			touch("edit", "src/../a.go"),
			touch("edit", "SRC/a.go"),
			touch("edit", "src/go.mod"),
			touch("delete", "src/a.go"),
			touch("read", "../other/a"),
			touch("read", "/ws2/a"),
			touch("read", "~/a"),
			touch("read", ""),
			touch("execute", "src/a.go"),
		},
		policy.Deny: {
			touch("edit", "src/a.go", "src/.ENV"),
			touch("read", "/home/me/.ssh/id"),
			touch("delete", "src/../deploy/keys"),
			touch("execute", ".env"),
		},
	} {
		for _, call := range calls {
			assert.Equal(t, want, p.Judge(call).Decision, "%s %q", call.ToolKind, call.Paths)
		}
	}
}

func TestRelativePathsStartWhereTheCallDoes(t *testing.T) {
	p := load(t, policy.Ask, teamRules)
	call := execute("echo > a")
	for dir, want := range map[string]string{"": policy.Ask, "src": policy.Allow, "/ws/src": policy.Allow, "/src": policy.Ask, "deploy/keys": policy.Deny} {
		call.Dir = dir
		assert.Equal(t, want, p.Judge(call).Decision, dir)
	}
	for name, want := range map[string]string{"src/a": policy.Ask, "/src/a": policy.Ask, "/any/deploy/keys/a": policy.Deny} {
		call := touch("edit", name)
		call.Workspace = ""
		assert.Equal(t, want, p.Judge(call).Decision, "%s with no workspace", name)
	}
}

func TestEveryConditionMustHold(t *testing.T) {
	p := load(t, policy.Deny, `{decision: allow, project: web, agent: codex, tool: get, kind: fetch}`)
	call := touch("fetch")
	call.Tool = "get"
	require.Equal(t, policy.Allow, p.Judge(call).Decision)
	for _, field := range []*string{&call.Project, &call.Agent, &call.Tool, &call.ToolKind} {
		was := *field
		*field = "other"
		v := p.Judge(call)
		assert.Equal(t, policy.Deny, v.Decision, was)
		assert.Equal(t, policy.Default, v.Rule)
		assert.False(t, v.Forbidden)
		*field = was
	}
}

func TestAVerdictNamesItsRules(t *testing.T) {
	p := load(t, policy.Deny, teamRules)
	assert.Equal(t, policy.Verdict{
		Decision: policy.Deny, Rule: "no-push", Reason: "open a pull request", Forbidden: true,
		Parts: []policy.Part{
			{Text: "ls", Decision: policy.Allow, Rule: "rule 1 (allow command: ls *)"},
			{Text: "make", Decision: policy.Deny, Rule: policy.Default},
			{Text: "git push", Decision: policy.Deny, Rule: "no-push", Reason: "open a pull request"},
		},
	}, p.Judge(execute("ls; make; git push")))
	assert.Equal(t, "rule 1 (allow command: ls *), rule 2 (allow command: cat *)", p.Judge(execute("ls | cat; ls a")).Rule)
	assert.True(t, load(t, policy.Ask, `{decision: deny, name: default}`).Judge(execute("ls")).Forbidden)
}

func TestQuestionsAndClientToolsGoToSomeone(t *testing.T) {
	for _, fallback := range defaults {
		p := load(t, fallback, `{decision: allow, tool: lookup}, {decision: deny}, {decision: deny, tool: deploy}`)
		for _, kind := range []contracts.RequestKind{contracts.KindQuestion, contracts.KindTool} {
			for tool, want := range map[string]string{"": policy.Ask, "lookup": policy.Ask, "deploy": policy.Deny} {
				call := touch("")
				call.Kind, call.Tool = kind, tool
				assert.Equal(t, want, p.Judge(call).Decision, "%s %s, default %s", kind, tool, fallback)
			}
		}
	}
}

func TestRedirectsInManyFoldersAreResolvedOnlySoFar(t *testing.T) {
	command := "cd src/" + strings.Repeat("a", 900) + "; cd b; cd c; cd d; echo"
	for n := range 1000 {
		command += fmt.Sprintf(" >%x", n)
	}
	p := load(t, policy.Allow, `{decision: deny, path: deploy/keys/}, {decision: deny, path: "**/.env"}`)
	verdict := p.Judge(execute(command))
	assert.Less(t, len(verdict.Parts), 1500, "in every folder, they would be 4,000 or more")
	assert.Equal(t, policy.Ask, verdict.Decision, "what was not resolved is in doubt")
	assert.True(t, p.Judge(execute(command+" >.env")).Forbidden)
}

func TestAToolMayBeAGlob(t *testing.T) {
	p := load(t, policy.Ask, `{decision: allow, tool: "mcp__tracker__*"}, {decision: deny, tool: "*{delete,drop}*"},
		{decision: allow, tool: "a[1]"}, {decision: allow, tool: "*", kind: think}`)
	for tool, want := range map[string]string{
		"mcp__tracker__list": policy.Allow, "a[1]": policy.Allow, "mcp__tracker": policy.Ask, "x_mcp__tracker__list": policy.Ask,
		"mcp__tracker__delete": policy.Deny, "db/drop/all": policy.Deny,
	} {
		call := touch("other")
		call.Tool = tool
		assert.Equal(t, want, p.Judge(call).Decision, tool)
	}
	assert.Equal(t, policy.Ask, p.Judge(touch("think")).Decision, "the agent names no tool")
}
