//go:build linux

package agents

import (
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
