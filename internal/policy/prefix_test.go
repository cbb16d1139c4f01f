package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/policy"
)

func TestThePrefixThatIsOffered(t *testing.T) {
	p := load(t, policy.Ask, `{decision: ask, command: "git commit *"}, {decision: deny, command: "cargo test --bless *"}`)
	for want, lines := range map[string][]string{
		"go test":        {`go test ./...`, `cd a && /usr/bin/go test 2>&1 | tail; go test $x`, `bash -lc 'go "test"'`},
		"npm run build":  {`npm run build -- --watch`},
		"git commit":     {`git status && git commit -m "$(cat a)"`},
		"git stash pop":  {`git stash pop`},
		"make":           {`make`, `make -j4 test`},
		"./gradlew test": {`./gradlew test --info`},
		"uv run pytest":  {`uv run pytest -x`},
		"": {
			`go test && go vet`, `go test && rm -rf a`, `go test > out`, `CI=1 go test`, `go $verb`, `cargo test $flag`, `make "`,
			`git -C a commit`, `go`, `npm run`, `$cc a`, `'a b' c`, `cd /tmp && ./a`, `export A=b`,
			`bash a.sh`, `python3.12 a.py`, `.venv/bin/python a`, `node a`, `sudo make`, `env -i make`, `ls | xargs make`, `rm a`,
			`timeout 5 make`, `source a`, `find . -delete`, `npx a`, `npm exec a`, `uv run python a`, `go run .`,
			`docker run a`, `docker compose exec a`, `git config a b`, `git submodule foreach a`,
		},
	} {
		for _, line := range lines {
			assert.Equal(t, want, p.Offer(under(contracts.ApprovalsAsk, execute(line))), line)
		}
	}
}

func TestAPrefixGrantAllowsItsPartsAlone(t *testing.T) {
	const rules = `{decision: ask, kind: execute}, {decision: deny, command: "go test -exec *"}, {decision: ask, path: notes/}`
	for _, fallback := range defaults {
		p := load(t, fallback, rules)
		judge := func(line string) policy.Verdict {
			call := execute(line)
			call.Paths, call.Granted = []string{"a"}, map[string]policy.Grant{"go test": {Rule: "grant g1"}}
			return p.Judge(call)
		}
		v := judge(`go test ./... && go test -run A`)
		assert.Equal(t, []string{policy.Allow, "grant g1"}, []string{v.Decision, v.Rule})
		assert.True(t, judge(`go test -exec a`).Forbidden)
		for _, line := range []string{
			`go test ./... && rm -rf x`, `go test "a$(rm x)"`, `go testing`, `go vet`, `./go test`, `A=b go test`, `sudo go test`,
			`go test > a`, `go test $flags`, `go test notes/a`,
		} {
			assert.NotEqual(t, policy.Allow, judge(line).Decision, "%s, default %s", line, fallback)
		}
	}
}
