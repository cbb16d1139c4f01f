//go:build linux

package agents

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// project depends on a package, and has a build and a test.
const project = `
echo registry=http://registry.example/ >.npmrc; printf 'node_modules\ndist.js\n' >.gitignore
echo '{"name": "app", "dependencies": {"answer": "1.0.0"}, "scripts": {"build": "node build.js", "test": "node test.js"}}' >package.json
echo 'require("fs").writeFileSync("dist.js", "module.exports = " + require("answer"))' >build.js
echo 'require("assert").equal(require("./dist.js"), 42); console.log("passed with " + process.execPath)' >test.js`

// nodeUnderHome copies the Node.js on a PATH into a folder, as a version manager would install it.
const nodeUnderHome = `
PATH=$1; copy() { cp -al "$1" "$2" 2>/dev/null || cp -a "$1" "$2"; }
node=$(realpath "$(command -v node)"); mkdir -p "$2/bin" "$2/lib/node_modules"; copy "$node" "$2/bin/node"
for lib in $(ldd "$node" | awk '$3 ~ /\/bin\/\.\.\/lib\// { print $3 }'); do copy "$(realpath "$lib")" "$2/lib/${lib##*/}"; done
copy "$(dirname "$(dirname "$(realpath "$(command -v npm)")")")" "$2/lib/node_modules/npm"
ln -s ../lib/node_modules/npm/bin/npm-cli.js "$2/bin/npm"
git config -f "$3/.gitconfig" user.name Ada; git config -f "$3/.gitconfig" user.email ada@example.com`

// registry is one of npm's, with the package that the project needs.
func registry(tb testing.TB) http.Handler {
	tb.Helper()
	dir := tb.TempDir()
	harness.Sh(tb, dir, `mkdir package; echo '{"name": "answer", "version": "1.0.0"}' >package/package.json
echo 'module.exports = 42' >package/index.js; tar czf answer.tgz package
echo '{"name": "answer", "versions": {"1.0.0": {"name": "answer", "version": "1.0.0",
	"dist": {"tarball": "http://registry.example/answer.tgz"}}}}' >answer`)
	return http.FileServer(http.Dir(dir))
}

// The suite has every preset at work in the walls as the test's own user. So without -agents.all, this has
// only the other user, and the presets that are quick to start.
func TestEachPresetDoesARealTaskInsideTheWalls(t *testing.T) {
	t.Parallel()
	for _, p := range presets {
		if p.name == "claude" && !withClaude || !*withExtras && p.name != "codex" && p.name != "shell" {
			continue
		}
		t.Run(p.name+" as an ordinary user", func(t *testing.T) { t.Parallel(); doRealTask(t, p, true) })
		if os.Geteuid() == 0 && *withExtras {
			t.Run(p.name+" as root", func(t *testing.T) { t.Parallel(); doRealTask(t, p, false) })
		}
	}
}

func doRealTask(t *testing.T, p preset, unprivileged bool) {
	t.Helper()
	agent := realagents.Setup(t, either(p.hasModel(), p.name, "codex")) // The shell needs only its HOME and Node.js.
	node := filepath.Join(agent.Home, ".nvm/versions/node/current")
	i := slices.IndexFunc(agent.Env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") })
	path := strings.TrimPrefix(agent.Env[i], "PATH=")
	harness.Sh(t, agent.Home, nodeUnderHome, path, node, agent.Home)
	agent.Env[i] = "PATH=" + node + "/bin:" + path
	repo := harness.Repository(t, project)

	d := harness.Start(t, harness.Options{
		Walled: true, Unprivileged: unprivileged, NodeEnv: append(agent.Env, harness.Internet(t, registry(t))...),
		Config: fmt.Sprintf("execution: {repositories: [%q]}\napproval: {most: auto}", repo),
	})
	c := &conversation{Thread: d.Thread("t", p.name), t: t, belay: d, is: p}
	c.Setup.Workspace.Repo = repo

	const task = "npm install --no-audit --no-update-notifier && npm run build && npm test && git add -A && git commit -qm 'Lock it' && " +
		"git log -1 --format='%an: %s'"
	run := c.Do(&contracts.Send{Text: c.commanding(task), Approvals: contracts.ApprovalsAuto}).Run
	asked := c.settle(run, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Regexp(t, "(?s)passed with "+node+"/bin/node.*Ada: Lock it", c.Reply(run))
	assert.Contains(t, c.Diff(""), "package-lock.json")
	require.Len(t, asked, 1)
	assert.Equal(t, "registry.example", asked[0].Host)
	assert.True(t, harness.Await[*contracts.EnvironmentReady](c.Thread).Whole())
	assert.Empty(t, harness.All[*contracts.SandboxBlocked](c.Thread))
	assert.NoDirExists(t, filepath.Join(agent.Home, ".npm"))
	if !p.hasModel() {
		return // The shell asks about everything.
	}

	var calls []string
	for n := range 10 {
		calls = append(calls, fmt.Sprintf("head -n %d package.json", n+1), fmt.Sprintf("grep -c -m %d answer build.js", n+1), fmt.Sprint("touch file", n))
	}
	run = c.Do(&contracts.Send{Text: "PARALLEL: " + strings.Join(calls, " ;; "), Approvals: contracts.ApprovalsAsk}).Run
	asked = c.settle(run, contracts.Allow)
	c.RequireEnd(run, contracts.RunCompleted)
	assert.Len(t, asked, 10)
	for _, request := range asked {
		assert.Contains(t, request.Command, "touch")
	}
	completed := harness.Where(func(e *contracts.ToolEnded) bool { return e.Outcome == contracts.ToolCompleted })
	assert.Len(t, harness.All[*contracts.ToolEnded](c.Thread, harness.InRun(run), completed), 30)
}
