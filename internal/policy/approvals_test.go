package policy_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/policy"
)

var modes = []contracts.Approvals{"", contracts.ApprovalsAsk, contracts.ApprovalsEdits, contracts.ApprovalsAuto}

// unclamped is a default for load that lets every mode count.
func unclamped(fallback string) string { return fallback + ", most: auto" }

func under(mode contracts.Approvals, call policy.Call) policy.Call {
	call.Approvals = mode
	return call
}

func linked(call policy.Call, path, target string) policy.Call {
	call.Links = append(call.Links, contracts.Link{Path: path, Target: target})
	return call
}

func executeAll(lines ...string) (calls []policy.Call) {
	for _, line := range lines {
		calls = append(calls, execute(line))
	}
	return calls
}

func TestEachModeAllowsWhatItNamesAndNoMore(t *testing.T) {
	cut, guessed := touch("read", "a"), touch("search")
	cut.Cut, guessed.Input = true, `{"command":["find",".","-delete"]}`
	// The calls are under the first mode that allows them.
	least := map[contracts.Approvals][]policy.Call{
		contracts.ApprovalsAsk: append(executeAll(
			`ls -la src/*.go ~ "$HOME" 2>/dev/null`, `cd src && cat a | head -n 5 | wc -l`, `/bin/zsh -lc 'pwd; echo ---'`,
			`grep -rn "a b" --include=*.go . || true`, `rg -n --pretty 'a|b' src/*.go`, `wc -l < a`, `cat $(ls) <(ls)`,
			`find . -name '*.go' -not -path './a/*' -print0 | xargs -0 grep -l x | sort -u | uniq -c`,
			`git status --short`, `git --no-pager -C api diff HEAD~1 -- a`, `git log --oneline -5`, `git show HEAD:a`,
			`git branch -avv`, `git stash list`, `sed -n 1,20p a`, `sed -n -e '5,$p;7q' -e '/^a[bc]\//,+2p' a b`,
			`for f in *.go; do [ -f "$f" ] && printf '%s\n' "$f"; done`, `date +%F`, `command -v go`,
		), touch("read", "/etc/hosts"), touch("read"), touch("search")),
		contracts.ApprovalsEdits: append(executeAll(`echo x > a`, "cd src && cat >> b <<'E'\nx\nE"),
			touch("edit", "a", "/ws/.github/b"), touch("delete", "a"), touch("move", "a", "b/c"),
			linked(touch("edit", "/ws/a", "/real/a"), "/ws", "/real"),
			linked(execute(`ls > a`), "/ws/a", "/ws/b"),
		),
		contracts.ApprovalsAuto: append(executeAll(
			`make`, `sleep 1`, `ls; touch a`, `ls $(touch a)`, `ls | tee a`, `./ls`, `sudo ls`, `PAGER=x git log`, `x=1`,
			`eval "$x"`, `ls "`, `ls > /tmp/a`, `ls > "$a"`, `cd .. && ls > a`, `cd -P a/.. && ls > a`, `ls >> .git/config`,
			`cat < /dev/tcp/localhost/1`, "ls > "+strings.Repeat("./", 2046)+"a",
			`find . -exec ls {} +`, `find . -delete`, `find . -fprintf a b`, `find . -fls a`, `find . -okdir ls \;`, `find $x`,
			`rg --pre=x a`, `rg -iz a`, `rg a *`, `grep --filter='*:x' a`, `sort -ro a`, `sort --out=a`, `sort --compress-program x`,
			`uniq a b`, `uniq a*`, `uniq - b`, `tree -o a`, `file -C`, `date -s 1`, `awk 1 a`, `ls | xargs rm`, `ls | xargs sort`,
			`sed -i 1p a`, `sed -n 1p a -i`, `sed -n 'w a'`, `sed -n '1e ls'`, `sed -n '1p;w a'`, `sed -n -e 1p -e 'w a'`,
			`sed -f a`, `sed s/a/b/e`, `sed -n "$x" a`, "sed -n '1p\nw a'", `sed -n '/[/]p;/w a/p'`, `sed -n '/[^]/p;/]/w/p'`,
			`git diff --output=a`, `git log --outp a`, `git log --grep -- --output=a`, `git diff $x`, `git grep -Ox a`,
			`git -c core.pager=x log`, `git --exec-path=. status`, `git show --ext-diff`, `git branch a`, `git branch -D a`,
			`git stash`, `git tag a`, `git commit`, `git`, `printf -v PATH a`, `printf %n PATH`, `[ "$a" "$b" ]`, `read PATH`,
		), touch("edit"), touch("edit", "a", "../b"), touch("move", "a", "/tmp/a"), touch("edit", "~/a"), touch("delete", "."),
			touch("edit", "a/.Git/hooks/b"), touch("fetch"), touch("other", "a"), cut, guessed,
			linked(execute(`ls > out/a`), "/ws/out/a", "/etc/a"),
		),
	}
	p := load(t, unclamped(policy.Ask), "")
	for first, calls := range least {
		for _, call := range calls {
			for i, mode := range modes {
				want := []string{policy.Ask, policy.Default}
				if i >= slices.Index(modes, first) {
					want = []string{policy.Allow, "approvals: " + string(mode)}
				}
				v := p.Judge(under(mode, call))
				assert.Equal(t, want, []string{v.Decision, v.Rule}, "%q: %s %.80s %q", mode, call.ToolKind, call.Command, call.Paths)
			}
		}
	}
}

func TestTheShellAgentAsksAboutReadsUntilItsThreadSaysOtherwise(t *testing.T) {
	p, call := load(t, unclamped(policy.Ask), ""), execute("ls")
	call.Shell = true
	assert.Equal(t, policy.Ask, p.Judge(under(contracts.ApprovalsAsk, call)).Decision)
	assert.Equal(t, policy.Allow, p.Judge(under(contracts.ApprovalsEdits, call)).Decision)
}

func TestNoModeGetsPastARuleADefaultOfDenyOrAPerson(t *testing.T) {
	plan, question := touch("switch_mode"), touch("")
	plan.Plan, question.Kind = "Rewrite it", contracts.KindQuestion
	p := load(t, unclamped(policy.Ask), teamRules)
	for _, mode := range modes {
		for _, call := range append(executeAll(`git diff --output=a`, `git $verb`, `eval "$x"`, `cat .env*`),
			touch("edit", "src/go.mod"), plan, question, connect("example.com")) {
			assert.Equal(t, policy.Ask, p.Judge(under(mode, call)).Decision, "%s: %+v", mode, call)
		}
		for _, call := range append(executeAll(`git push`, `head .env`), touch("read", ".env")) {
			assert.True(t, p.Judge(under(mode, call)).Forbidden, "%s: %+v", mode, call)
		}
		assert.Equal(t, policy.Deny, load(t, unclamped(policy.Deny), "").Judge(under(mode, execute("ls"))).Decision)
	}
}

func TestAClampThatMakesAPersonDecideSaysSo(t *testing.T) {
	p := load(t, "ask, most: edits", `{decision: ask, agent: claude, command: make, reason: it is slow}`)
	assert.Equal(t, "approvals: edits", p.Judge(under(contracts.ApprovalsAuto, touch("edit", "a"))).Rule)

	call := under(contracts.ApprovalsAuto, execute("make"))
	v := p.Judge(call)
	assert.Equal(t, policy.Ask, v.Decision)
	assert.Equal(t, "`approvals: auto` would allow this, but `approval.most` in the configuration is edits", v.Reason)
	call.Lineage = []string{"claude"}
	assert.NotContains(t, p.Judge(call).Reason, "approval.most", "a rule would ask anyway")
}
