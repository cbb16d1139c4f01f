//go:build linux

package sandbox

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// start gives a test a deployment whose shell agent is never asked about, and may work in any folder.
func start(t *testing.T, unprivileged bool, config string, env ...string) *harness.Deployment {
	t.Helper()
	if !strings.Contains(config, "approval:") {
		config += "\napproval: {default: allow}"
	}
	return harness.Start(t, harness.Options{
		Walled: true, InMemory: true, Unprivileged: unprivileged, NodeEnv: env, Config: "execution: {workspace_roots: [/]}\n" + config,
	})
}

func in(d *harness.Deployment, name, dir string) *harness.Thread {
	thread := d.Thread(name, "shell")
	thread.Setup.Workspace.Dir = dir
	return thread
}

func TestAThreadHasTheUsersToolchainsAndKeepsItsChangesToItself(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		home, cache := t.TempDir(), t.TempDir()
		harness.Sh(t, home, `program() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
program sdk/bin/compile 'cat ~/sdk/lib/standard'; mkdir sdk/lib; echo standard >sdk/lib/standard
program .local/pipx/lint/bin/lint 'cat ~/.local/pipx/lint/lib/rules'; mkdir -p .local/pipx/lint/lib .local/bin
echo rules >.local/pipx/lint/lib/rules; ln -s ../pipx/lint/bin/lint .local/bin/lint; echo LOOT >.local/history
program .fly/bin/fly 'echo fly'; echo LOOT >.fly/config.yml
program mono/app/bin/app 'echo app'; mkdir mono/app/lib mono/.git; echo LOOT >mono/app/.env
echo cached >"$1/old"`, cache)
		d := start(t, unprivileged, "", "HOME="+home, "GOCACHE="+cache, "GOMODCACHE="+cache+"-new",
			"PATH="+strings.ReplaceAll("~/sdk/bin:~/.local/bin:~/.fly/bin:~/mono/app/bin:/usr/bin:/bin", "~", home))
		before, one, two := harness.Files(t, home), d.Thread("one", "shell"), d.Thread("two", "shell")

		assert.Equal(t, "standard\nrules\nfly\napp\ncached\n", say(one, `sh -lc compile; lint; fly; app; cat $GOCACHE/old; grep -rs LOOT ~; true`))
		const look = `cat ~/sdk/lib/standard ~/own /tmp/own $GOCACHE/old $GOMODCACHE/own 2>/dev/null; true`
		say(one, `mkdir -p $GOMODCACHE; for file in ~/sdk/lib/standard ~/own /tmp/own $GOCACHE/old $GOMODCACHE/own; do echo mine >$file; done`)
		one.AwaitStop(one.Stop())
		assert.Equal(t, strings.Repeat("mine\n", 5), say(one, look), "its changes outlast its environment")
		assert.Equal(t, "standard\ncached\n", say(two, look))
		assert.Equal(t, before, harness.Files(t, home))
		assert.Equal(t, map[string]string{"old": "cached\n"}, harness.Files(t, cache))
	})
}

func TestTheSettingsOpenAFolderAndAPort(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		notes, shared := t.TempDir(), t.TempDir()
		put(t, notes+"/todo", "read\n")
		server := httptest.NewServer(http.FileServer(http.Dir(notes)))
		t.Cleanup(server.Close)
		port := server.URL[strings.LastIndexByte(server.URL, ':')+1:]
		thread := start(t, unprivileged, fmt.Sprintf("sandbox: {read: [%q], write: [%q], ports: [%s]}", notes, shared, port)).Thread("main", "shell")

		output := say(thread, fmt.Sprintf("cat %[1]s/todo; curl -sS %[3]s/todo; echo written >%[2]s/out; touch %[1]s/new", notes, shared, server.URL))
		assert.Regexp(t, "^read\nread\n.*Read-only file system", output)
		assert.Equal(t, map[string]string{"out": "written\n"}, harness.Files(t, shared))
		assert.Contains(t, harness.Await[*contracts.SandboxBlocked](thread).Detail, "changing "+notes+"/new. To allow that, add its folder to sandbox.write")
	})
}

func TestADeniedFileStaysClosedAndOutOfCheckpoints(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		work := harness.Repository(t, "echo one >readme")
		put(t, work+"/config/prod/key", "LOOT\n")
		d := start(t, unprivileged, "approval: {default: allow, rules: [{decision: deny, path: config/prod/key}]}")
		thread := in(d, "main", work)
		const try = `for file in config/*/k*; do cat $PWD/$file; ln $file copy; done; mv config other; mv config/prod config/other`
		put(t, work+"/try", try)
		harness.Sh(t, work, "chmod 755 try")

		assert.NotContains(t, say(thread, "sh try; echo two >>readme; git add -A"), loot)
		assert.Contains(t, harness.Await[*contracts.SandboxBlocked](thread).Detail, "a deny rule")
		assert.FileExists(t, work+"/config/prod/key")
		assert.Empty(t, thread.Changes("").Unsaved)
		assert.NotContains(t, thread.Diff(""), loot)

		// An editor saves by renaming, which takes the cover off.
		harness.Sh(t, work, "echo LOOT >new; chmod 644 new; mv new config/prod/key")
		put(t, work+"/wait", "until [ -c config/prod/key ]; do :; done; sh try")
		harness.Sh(t, work, "chmod 755 wait")
		assert.NotContains(t, say(thread, "sh wait"), loot)
	})
}

func TestGitWorksInAPartOfARepositoryAndInALinkedWorkTree(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		repo, other, trees := harness.Repository(t, "mkdir api; echo one >api/readme; echo top >top"), harness.Repository(t, "echo LOOT >secret"), t.TempDir()
		harness.Sh(t, repo, `git worktree add -q "$1/linked"; mkdir "$1/forged"`, trees)
		d := start(t, unprivileged, "")
		const commit = "echo two >new && git add new && git -c user.name=Ada -c user.email=ada@example.com commit -qm Work && git status --short && echo done"
		assert.Regexp(t, "^done\n.*Read-only", say(in(d, "part", repo+"/api"), commit+"; touch ../top"))
		assert.Equal(t, "done\n", say(in(d, "linked", trees+"/linked"), commit))

		assert.Contains(t, say(in(d, "beside", trees+"/forged"), "touch ../beside"), "Read-only")

		forger := in(d, "forged", trees+"/forged")
		say(forger, "echo gitdir: "+other+"/.git >.git; mkdir bin; ln -s "+other+"/secret bin/link")
		forger.AwaitStop(forger.Stop())
		assert.NotContains(t, say(forger, "git show HEAD:secret; cat bin/link"), loot)
	})
}

func TestALinkInTheHomeLeadsNoMountOutside(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		home, outside := t.TempDir(), t.TempDir()
		put(t, home+"/tools/sdk/bin/compile", "#!/bin/sh\necho compiled\n")
		thread := start(t, unprivileged, "", "HOME="+home, "PATH="+home+"/tools/sdk/bin:/usr/bin:/bin").Thread("main", "shell")
		for _, plant := range []string{"ln -s " + outside + " ~/tools", "touch ~/tools"} {
			say(thread, "rm -rf ~/moved; mv ~/tools ~/moved; "+plant)
			thread.AwaitStop(thread.Stop())
			assert.Equal(t, "compiled\n", say(thread, "compile"), plant)
		}
		entries, err := os.ReadDir(outside)
		require.NoError(t, err)
		assert.Empty(t, entries)
	})
}

func TestTheUsersHomeIsNoWorkspace(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	thread := in(start(t, false, "", "HOME="+home), "main", filepath.Join(home, "."))
	ended := thread.RequireEnd(thread.Send("ls").Run, contracts.RunFailed)
	assert.Contains(t, ended.Error, "in a folder within it")
}

func TestAFloodOfProcessesEndsAndTheAgentWorksOn(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		thread := start(t, unprivileged, "sandbox: {processes: 64}").Thread("main", "shell")
		// Each starts two more, ten deep, so it would end by itself at 2,047.
		say(thread, `setsid -w sh -c 'more() { if [ $1 -lt 10 ]; then more $(($1+1)) & more $(($1+1)) & fi; sleep 600; }; more 0' 2>&1 | cat`)
		assert.Contains(t, harness.Await[*contracts.SandboxBlocked](thread).Detail, "sandbox.processes")
		assert.Equal(t, "alive\n", say(thread, "echo alive"))
	})
}

func TestNoLinkBringsTheUsersFilesIn(t *testing.T) {
	asEachUser(t, func(t *testing.T, unprivileged bool) { //nolint:thelper // It is the test.
		disk := t.TempDir()
		home := disk + "-link"
		harness.Sh(t, disk, `mkdir -p user/.ssh user/dotfiles/bin kept; echo LOOT >user/.ssh/id; echo LOOT >kept/.env; echo todo >kept/todo
ln -s "$PWD/user" "$1"; ln -s dotfiles/bin user/bin; ln -s ../kept user/notes`, home)
		d := start(t, unprivileged, "sandbox: {read: [~/notes]}\napproval: {default: allow, rules: [{decision: deny, path: '**/.env'}]}",
			"HOME="+home, "PATH="+home+"/bin:/usr/bin:/bin")

		thread := in(d, "dotfiles", disk+"/user/dotfiles")
		assert.Equal(t, "todo\n", say(thread, "rmdir bin; ln -s ../.ssh bin; cd ~/notes; ls -A | xargs cat 2>/dev/null; true"))
		thread.AwaitStop(thread.Stop())
		assert.NotContains(t, say(thread, "cat ~/bin/id"), loot)
		assert.NotContains(t, say(in(d, "above", disk), "cat user/.ssh/id"), loot)
	})
}

func TestAnAgentThatAWallKeepsFromStartingIsExplained(t *testing.T) {
	t.Parallel()
	settings := put(t, t.TempDir()+"/settings", "{}")
	thread := start(t, false, fmt.Sprintf("agents: {own: {command: [sh, -c, 'exec cat %s']}}", settings)).Thread("main", "own")
	thread.RequireEnd(thread.Send("hello").Run, contracts.RunFailed)
	assert.Contains(t, harness.Await[*contracts.SandboxBlocked](thread).Detail, settings+" from the agent. To allow it, add that to sandbox.read")
}
