//go:build linux

package agents

import (
	"maps"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

// sign adds a name to the readme and a file of that name, and then says what it sees.
const sign = `echo "$1" >>readme; touch "$1.txt"; echo "sees:" $(cat readme) *.txt ":end"`

func TestCodexAndOpencodeEditOneRepositoryAtOnceWithoutSeeingEachOther(t *testing.T) {
	t.Parallel()
	names := []string{"codex", "opencode"}
	user := realagents.Setup(t, names[0], names[1])
	repo := harness.Repository(t, "echo authors >readme; cat >sign.sh <<'.'\n"+sign+"\n.")
	d := harness.Start(t, harness.Options{Config: "execution: {" + harness.AnyRepository + "}", NodeEnv: user.Env})
	threads := map[string]*harness.Thread{}
	for _, name := range names {
		threads[name] = d.Thread(name, name)
		threads[name].Setup.Workspace.Repo = repo
		threads[name].Send("RUN: sh sign.sh " + name)
	}

	// Both are in the middle of their runs when the first writes, and the second looks.
	for _, thread := range threads {
		thread.AwaitPending("q1")
	}
	for name, thread := range threads {
		thread.Answer("q1", contracts.Allow)
		thread.RequireEnd("r1", contracts.RunCompleted)
		require.Contains(t, thread.Reply("r1"), "sees: authors "+name+" "+name+".txt :end")
	}
	for name, thread := range threads {
		want := map[string]string{"readme": "authors\n" + name + "\n", name + ".txt": "", "sign.sh": sign + "\n"}
		require.Equal(t, want, harness.Applied(t, repo, thread.Patch()))
	}
	require.Empty(t, harness.Sh(t, repo, "git status --porcelain"))
}

func TestCodexCommitsOnABranchOfBelayAndGoesOnElsewhereWhenItsDiskIsLost(t *testing.T) {
	t.Parallel()
	user := realagents.Setup(t, "codex")
	repo := filepath.Join(t.TempDir(), "belay")
	harness.Sh(t, ".", `git -c safe.directory='*' clone -q ../.. "$1"`, repo)
	base := harness.Sh(t, repo, "git rev-parse HEAD")
	harness.Sh(t, user.Home, "git config -f .gitconfig user.name Codex; git config -f .gitconfig user.email codex@example.com")
	config := "{approval: {default: allow}, execution: {node_ttl: 4s, " + harness.AnyRepository + "}}"
	d := harness.Start(t, harness.Options{Config: config, NodeEnv: user.Env, InMemory: true})
	thread := d.Thread("work", "codex")
	thread.Setup.Workspace.Repo = repo
	run := func(command string) string {
		id := thread.Send("RUN: " + command).Run
		thread.RequireEnd(id, contracts.RunCompleted)
		return thread.Reply(id)
	}

	reply := run("git switch -qc topic && echo one >>README.md && git commit -qam 'Count to one' && echo draft >NOTES && git log -1 --format=made:%H")
	made := regexp.MustCompile(`made:(\w{40})`).FindStringSubmatch(reply)
	require.NotNil(t, made, reply)
	d.Node.Kill()
	d.Node.Wipe()
	other := d.Add("execution")
	thread.Await("thread.quarantined")
	thread.Do(new(contracts.Recover))

	reply = run("git add NOTES && git commit -qm 'Keep notes' && echo two >>README.md && echo on:$(git branch --show-current) after:$(git rev-parse HEAD~)")
	require.Contains(t, reply, "on:topic after:"+made[1])
	dir := harness.Await[*contracts.EnvironmentReady](thread, harness.Where(func(r *contracts.EnvironmentReady) bool { return r.Epoch > 1 })).Workspace
	require.True(t, other.Has(dir))

	want := harness.Files(t, repo)
	want["README.md"] += "one\ntwo\n"
	want["NOTES"] = "draft\n"
	require.True(t, maps.Equal(want, harness.Applied(t, repo, thread.Patch())), thread.Patch())
	clone := harness.Fetched(t, repo, thread.Bundle())
	require.Equal(t, "Codex: Keep notes\nCodex: Count to one", harness.Sh(t, clone, `git log --format='%an: %s' "$1..belay/work~"`, base))
}
