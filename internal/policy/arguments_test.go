package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/policy"
)

func TestARuleOnAPathHoldsForArguments(t *testing.T) {
	p := load(t, policy.Allow, `{decision: deny, path: "**/{.env,.ssh/**}"}, {decision: deny, path: build/, kind: read},
		{decision: deny, path: go.mod, kind: edit}, {decision: ask, path: notes/}, {decision: deny, path: "**", kind: fetch}`)
	for want, lines := range map[string][]string{
		policy.Deny: {
			`cat .env`, `cp a/.env x`, `run --file=.env`, `run -f.env`, `dd if=/a/.ENV`, `curl -d @.env a`, `git show HEAD:.env`,
			`A=.env run`, `cat ~/.ssh/id`, `cat "$HOME/.ssh/id"`, `cat */.env`, `sudo sh -c 'cat .e"n"v'`, `source .env`,
			`cd a && ls ../build/b`, `go vet build`, `make -C build`, `cat .env "`,
			`rm go.mod`, `sed -i s/a/b/ go.mod`, `cp a go.mod`, `ls | tee go.mod`,
		},
		policy.Ask: {`cat notes/a`, `cat .env*`, `cat a/.e?v`, `cat {a,.env}`, `ls bui*/a`, `fmt go.mod`, `cp go.mod a`},
		policy.Allow: {
			`cat .env.example a/build`, `cat go.mod`, `bash -c 'grep a go.mod'`, `echo .env >> .gitignore`, `go build ./...`,
			`npm run build`, `make clean build`, `ls * *.go *env "$x"`, `curl https://example.com/build`,
		},
	} {
		for _, line := range lines {
			assert.Equal(t, want, p.Judge(execute(line)).Decision, line)
		}
	}
}

func TestAnAskRuleOnAnArgumentAsksUnderADefaultOfDeny(t *testing.T) {
	p := load(t, policy.Deny, `{decision: allow, command: "git *"}, {decision: ask, kind: edit, path: go.mod}`)
	assert.Equal(t, policy.Ask, p.Judge(execute("git add go.mod")).Decision)
	assert.Equal(t, policy.Deny, p.Judge(execute("fmt go.mod")).Decision)
}

func TestArgumentsInManyFoldersAreResolvedOnlySoFar(t *testing.T) {
	command := "cd " + strings.Repeat("a", 900) + "; cd b; cd c; cat"
	for n := range 1000 {
		command += fmt.Sprintf(" %x", n)
	}
	assert.Less(t, len(policy.Named(execute(command))), 1000)
	p := load(t, policy.Allow, `{decision: deny, path: keys/}, {decision: deny, path: "**/.env"}`)
	assert.Equal(t, policy.Ask, p.Judge(execute(command+" keys/a")).Decision)
	assert.True(t, p.Judge(execute(command+" .env")).Forbidden)
}

func TestRulesHoldThroughLinks(t *testing.T) {
	assert.Equal(t, []string{"/ws", "/ws/out/../b", "/ws/a", "/etc/c"},
		policy.Named(execute(`cat a /etc/c $d /proc/self/cwd > out/../b 2>/dev/stderr`)))

	p := load(t, policy.Ask, teamRules)
	for _, c := range []struct{ command, path, target, want string }{
		{`cat a`, "/ws/a", "/ws/.env", policy.Deny},
		{`cat < a`, "/ws/a", "/ws/.env", policy.Deny},
		{`cd src && cat a`, "/ws/src/a", "/ws/deploy/keys/a", policy.Deny},
		{`cat .env`, "/ws/.env", "/ws/a", policy.Deny},
		{`cat a`, "/ws/a", "/etc/hosts", policy.Allow},
		{`ls > src/out/a`, "/ws/src/out/a", "/ws/src/b/a", policy.Allow},
		{`ls > src/out/a`, "/ws/src/out/a", "/etc/a", policy.Ask},
		{`ls > src/out/../a`, "/ws/src/out/../a", "/a", policy.Ask},
		// The workspace is at /real.
		{`ls > src/a`, "/ws/src/a", "/real/src/a", policy.Allow},
		{`cat a`, "/ws/a", "/real/deploy/keys/a", policy.Deny},
	} {
		call := linked(linked(execute(c.command), c.path, c.target), "/ws", "/real")
		assert.Equal(t, c.want, p.Judge(call).Decision, "%+v", c)
	}
	assert.Equal(t, "/ws/src/a leads to /etc/a", p.Judge(linked(execute(`ls > src/a`), "/ws/src/a", "/etc/a")).Reason)
}
