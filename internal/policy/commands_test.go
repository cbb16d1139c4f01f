package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/policy"
)

// commands are judged by teamRules, with the default ask.
var commands = map[string][]string{
	policy.Allow: {
		`ls`,
		`ls -la src/*.go ~/notes "$HOME"`,
		`go test ./... 2>&1 | tail -n 20`,
		`go test -run 'TestA|TestB' ./pkg/... >/dev/null`,
		`cd src && go test ./...`,
		`git status`,
		`git status; git diff --stat`,
		"git status\ngit diff # what changed",
		"go test \\\n  ./...",
		`grep -rn "git push" . || echo 'no rm -rf here'`,
		`bash -lc 'go test ./... && git status'`,
		`/bin/zsh -lc "ls -1"`,
		`sh -c 'bash -c "ls"'`,
		`env ls`,
		`/usr/bin/env CI=1 npm test`,
		`CI=1 npm test`,
		`/usr/bin/git status`,
		`"l"'s' -\l`,
		`grep -c $'\t' go.mod`,
		`grep -E "^a$|b$" "${dir:-.}/go.mod" &>/dev/null`,
		"echo `git status` \"$(git diff \\\n  --stat)\"",
		"cat <<EOF | grep a\n$HOME isn't \"$(ls)\"\nEOF",
		"cat <<-'EOF'\n\ta \\\n\tb\\\n\tEOF\nls",
		"grep 'a\\\nb' go.mod",
		`(ls; { echo a; }) &`,
		`if grep -q x go.mod; then echo yes; else echo no >&2; fi`,
		`for f in *.go; do cat "$f"; done`,
		`ls | while read -r line; do echo "${line%.go}"; done`,
		`echo "$(git status)" $((1 + 2))`,
		`cat <(git diff HEAD@{1})`,
		"git commit -m \"$(cat <<'EOF'\nDon't git push\n\n$(rm -rf x)\nEOF\n)\"",
		"cat > src/a.go <<'EOF'\npackage a\nEOF",
		`echo x >> /ws/src/../src/log`,
		`cat < README.md`,
		`find . -name '*.go' -exec grep -l TODO {} +`,
		`./gradlew test`,
		`command -v rm`,
		`go test | tail; echo "exit ${PIPESTATUS[0]}"`,
		`printf '%s\n' "$x"`,
	},
	policy.Ask: {
		``,
		`# nothing`,
		`lsof -i`,
		`git status --short`,
		`npm test`,
		`CI=2 npm test`,
		`ls && touch x`,
		`ls | tee out`,
		"ls\ntouch x",
		"ls # a \\\ntouch x",
		"ls \r# ; touch x",
		"echo `touch x`",
		`echo ${x:-$(touch x)}`,
		`echo ${x/a/$(touch x)}`,
		`cat < <(touch x)`,
		"cat <<EOF\n$(touch x)\nEOF",
		`case $(touch x) in a) ls;; esac`,
		`git diff --output=x`,
		`git diff $flags`,
		`./ls`,
		`/tmp/x/ls`,
		`/usr/bin/../../tmp/ls`,
		`./bash -c ls`,
		`bash --rcfile x -ic ls`,
		`bash -c "ls $x"`,
		`sh -c 'ls &>/dev/null touch x'`,
		`cd /tmp && ./gradlew test`,
		`PATH=/tmp ls`,
		`LD_PRELOAD=x.so bash -c ls`,
		`env GIT_PAGER=x git diff`,
		`env -i ls`,
		`PATH=/tmp; ls`,
		`export PATH=/tmp && ls`,
		`for PATH in /tmp; do ls; done`,
		`printf -v PATH /tmp; ls`,
		`read PATH; ls`,
		`ls {PATH}>/dev/null`,
		`echo ${PATH:=/tmp}`,
		`echo $((x))`,
		`echo ${x@P}`,
		`echo ${a[x]}`,
		`ls() { echo; }; ls`,
		`alias ls=touch`,
		`$EDITOR x`,
		`go $verb ./...`,
		`go t* ./...`,
		`git {push,}`,
		`git $(echo push)`,
		`sudo ls`,
		`timeout 60 go test ./...`,
		`ls > out`,
		`ls >& out`,
		`ls > src/../out`,
		`ls > src/$name`,
		`ls > /dev/tcp/localhost/1`,
		`cat < /etc/passwd`,
		`cd /etc && echo x > src/a`,
		`cd "$dir" && echo x > src/a`,
		`cd src; for i in 1 2; do echo > /ws/src/a; cd ..; done; ls > src/b`,
		`echo 'ls' | sh`,
		`ls "unclosed`,
		`ls | xargs -I {} grep rm {}`,
	},
	policy.Deny: {
		`git push`,
		`$'\x67it' push`,
		`ls "${x:-'$(git push)'}"`,
		"ls \"$\\\n(git pu\\\nsh)\"",
		`ls &>/dev/null git push`,
		`ls $'\' ; git push #'`,
		`ls ${x:-<(git push)}`,
		`. /dev/stdin <<< "git push"`,
		`sudo -s <<< "git push"`,
		`env -Sgit\ push`,
		`su -lc'git push'`,
		`fish --command "git push"`,
		`fish --command="git push"`,
		`git push -u origin HEAD`,
		`git add -A && git commit -m wip && git push`,
		`git -C /ws -c a=b --no-pager push`,
		`git -C "$dir" push`,
		`g"i"t pu\sh`,
		`git $'\x70ush'`,
		`GIT push`,
		`./bin/git push`,
		`$HOME/bin/git push`,
		`GIT_TRACE=1 git push`,
		`bash -lc "git push"`,
		`/opt/bash -o pipefail -ec "git push $remote"`,
		`env -u X A=b git push`,
		`env -S 'git push'`,
		`sudo -u ci nice -n 5 nohup git push &`,
		`timeout -s KILL 30 git push`,
		`time command git push`,
		`exec git push`,
		`eval git '"push"'`,
		`su ci -c 'git push'`,
		`trap 'git push' EXIT`,
		`alias p='git push'`,
		`f() { git push; }`,
		`echo "$(git push)"`,
		"bash <<'EOF'\ngit push\nEOF",
		`bash <<< 'git push'`,
		"ls # a \\\ngit push",
		`$x; git push`,
		`git push && (`,
		`) ; if git push; then`,
		`rm -rf build`,
		`rm build -f -r`,
		`ls | xargs -n 1 rm -fr`,
		`find . -name x -exec rm -rf {} \;`,
		`find . -exec sh -c 'rm -rf "$1"' _ {} \;`,
		`echo A=b >> src/.env`,
		`cat < .env`,
		`cd deploy && echo x > keys/a`,
		`sudo sh -c 'echo x > deploy/keys/a'`,
		`echo key >> ~/.ssh/authorized_keys`,
	},
}

func TestCommands(t *testing.T) {
	p := load(t, policy.Ask, teamRules)
	for want, lines := range commands {
		for _, line := range lines {
			v := p.Judge(execute(line))
			assert.Equal(t, want, v.Decision, "%s\n%+v", line, v.Parts)
			assert.Equal(t, want == policy.Deny, v.Forbidden, line)
		}
	}
}

func TestWhatIsNotUnderstoodIsNeverAllowedByARule(t *testing.T) {
	cut := execute("ls")
	cut.Cut = true
	calls := []policy.Call{cut}
	for _, line := range []string{
		``, `ls "`, `$x`, `eval "$x"`, `curl x | sh`, `echo $((x))`,
		"ls " + strings.Repeat("a", 32<<10),
		strings.Repeat("( ", 10500) + "ls" + strings.Repeat(")", 10500),
		strings.Repeat("$(", 16000),
		strings.Repeat("env ", 8000) + "ls",
		strings.Repeat("sudo -a ", 4000),
		strings.Repeat("eval ", 6000),
		strings.Repeat("#\\\n", 10000),
	} {
		calls = append(calls, execute(line))
	}
	const everything = `{decision: allow}, {decision: allow, kind: execute}, {decision: allow, command: "*"}`
	for _, c := range []struct{ fallback, rules, want string }{
		{policy.Ask, everything, policy.Ask},
		{policy.Deny, everything, policy.Deny},
		{policy.Allow, `{decision: deny, command: "git push *"}`, policy.Ask},
		{policy.Allow, `{decision: ask, kind: edit, path: go.mod}`, policy.Ask},
		{policy.Allow, `{decision: deny, kind: fetch}, {decision: deny, project: other}`, policy.Allow},
	} {
		p := load(t, c.fallback, c.rules)
		for _, call := range calls {
			v := p.Judge(call)
			assert.Equal(t, c.want, v.Decision, "%v: %.40s", c, call.Command)
			assert.False(t, v.Forbidden)
		}
	}
}

// disputed are the commands that some shell reads otherwise than the parser.
var disputed = []string{
	`ls "${x:-'$(touch M)'}"`,
	"ls \"${x-'`touch M`'}\"",
	"ls <<E\n${x:-'$(touch M)'}\nE",
	"ls \"$\\\n(touch M)\"",
	"ls <<E\n$\\\n(touch M)\nE",
	"ls <<EOF\nEO\\\nF\ntouch M\nEOF",
	"ls <<$'E'\nE\ntouch M\n$E",
	"ls <<E\n$(ls '\nE\ntouch M\n')\nE",
	"ls $(ls <<'E'\nE)\ntouch M\nE\n)",
	`ls &>/dev/null touch M`,
	`ls $'\' ; touch M #'`,
	`$'ls'`,
	`ls > $'src/a'`,
	`ls 10>&1`,
	`ls ${x:-<(touch M)}`,
	`ls ${PWD#<(touch M)}`,
	"ls `ls '`;touch M;`'`",
	`ls {Z..a}'$(touch M)'`,
	`ls {a,$}{x@P}`,
	`ls *(e:'touch M':)`,
	`ls =(touch M)`,
	`=ls`,
	`ls $~x`,
	`ls $x['$(touch M)']`,
	`ls >! M`,
}

func TestWhatShellsDisputeIsNeverAllowedByARule(t *testing.T) {
	p := load(t, policy.Ask, `{decision: allow, kind: execute}, {decision: allow, kind: edit, path: "**"}`)
	for _, line := range disputed {
		assert.Equal(t, policy.Ask, p.Judge(execute(line)).Decision, line)
	}
}

func TestAScriptFromAStreamMightBeAnything(t *testing.T) {
	p := load(t, policy.Allow, `{decision: deny, command: "git push *"}`)
	for want, lines := range map[string][]string{
		policy.Ask: {
			`source <(echo git push)`, `echo git push | . /proc/self/fd/0`, `echo git push | bash //dev/stdin`,
			`echo git push | xargs env`, `echo git push | xargs timeout 5`, `echo git push | parallel`,
			`echo git push | sudo -s`, `echo git push | sudo -iu ci`, `echo git push | su ci`,
			`env -Sgit push`, `fish -c 'true; and git push'`,
		},
		policy.Allow: {`source .venv/bin/activate`, `ls | xargs -0 grep x`, `sudo -n ls`, `su ci -c ls`, `env`},
	} {
		for _, line := range lines {
			assert.Equal(t, want, p.Judge(execute(line)).Decision, line)
		}
	}
}

func TestADenialHoldsWhereItOnlyMightApply(t *testing.T) {
	p := load(t, policy.Allow, `{decision: deny, command: "git push *"}, {decision: deny, path: "keys/**"}`)
	for line, want := range map[string]string{
		`git $verb`:             policy.Ask,
		`git p*`:                policy.Ask,
		`echo push | xargs git`: policy.Ask,
		`echo x > "$file"`:      policy.Ask,
		`cd - && echo > a`:      policy.Ask,
		`git log $range`:        policy.Allow,
		`git stash push`:        policy.Allow,
		`ls | xargs grep x`:     policy.Allow,
		`echo x > a`:            policy.Allow,
	} {
		assert.Equal(t, want, p.Judge(execute(line)).Decision, line)
	}
}

func TestARedirectNeedsAPathRuleOfItsKind(t *testing.T) {
	p := load(t, policy.Ask, `{decision: allow, kind: execute}, {decision: allow, kind: edit}, {decision: allow, path: "**"}`)
	assert.Equal(t, policy.Allow, p.Judge(execute("ls")).Decision)
	assert.Equal(t, policy.Ask, p.Judge(execute("ls > a")).Decision)
}
