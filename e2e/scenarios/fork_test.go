package scenarios

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestAForkHasTheFilesAndWordsOfItsRunAndOutlivesItsSource(t *testing.T) {
	d, source := startInRepository(t, "")
	edit(t, d, source, "first", "echo zero >zero")
	files := harness.Files(t, edit(t, d, source, "second", everyKind).Dir)
	sourceDir := edit(t, d, source, "a wrong turn", "rm readme").Dir

	fork := d.Thread("fork", "")
	fork.Do(&contracts.Fork{From: source.Thread, Run: "r2"})
	requireIdle(t, fork)
	from := harness.Await[*contracts.ThreadCreated](fork).Fork
	require.Equal(t, []string{"main", "r2"}, []string{from.Thread, from.Run})
	requireStopped(t, source, source.Stop())
	source.Do(new(contracts.Delete))
	d.Until("the source's objects are gone", func() bool { return len(source.Objects()) == 0 })
	awaitGone(d, sourceDir)

	turn := converse(t, d, fork, "r1", "another way")
	require.Equal(t, files, harness.Files(t, turn.Dir))
	requireTold(t, turn, "> first", "> done: second")
	require.NotContains(t, turn.Text(), "a wrong turn")
	require.Empty(t, fork.Diff("r1"))
	edit(t, d, fork, "go on", "echo three >>readme")

	// A fork of that has the words of both.
	again := d.Thread("again", "")
	again.Do(&contracts.Fork{From: fork.Thread, Text: "once more"})
	last := complete(t, d, again, "r1", "once more")
	require.NotEqual(t, turn.Dir, last.Dir)
	require.Equal(t, harness.Files(t, turn.Dir), harness.Files(t, last.Dir))
	require.Regexp(t, `(?s)> done: first.*> done: second.*> done: another way.*> done: go on`, last.Content[0].Text)
	require.Equal(t, harness.Files(t, last.Dir), harness.Applied(t, source.Setup.Workspace.Repo, again.Patch()))
}

func TestAForkOverTheInboxIsMadeOnceHoweverOftenItIsSent(t *testing.T) {
	d, source := start(t, harness.Options{})
	edit(t, d, source, "first", "echo mine >notes")
	d.Dispatch.Stop()
	for range 2 {
		_, err := d.JS.Publish(t.Context(), "belay.cmd.default.fork.fork", []byte(`{"id": "f1", "from": "main", "text": "go on"}`))
		require.NoError(t, err)
	}
	d.Dispatch.Start()

	fork := d.Thread("fork", "")
	require.Equal(t, map[string]string{"notes": "mine\n"}, harness.Files(t, complete(t, d, fork, "r1", "go on").Dir))
	edit(t, d, source, "second", "echo later >notes")
	objects := fork.Objects()
	require.Equal(t, "r1", fork.Do(&contracts.Fork{Header: contracts.Header{ID: "f1"}, From: "main", Text: "go on"}).Run)
	require.Equal(t, objects, fork.Objects())
	require.Len(t, harness.All[*contracts.MessageQueued](fork), 1)
}

func TestAForkThatIsRefusedSaysWhyAndLeavesNothing(t *testing.T) {
	d, source := start(t, harness.Options{})
	fork := d.Thread("fork", "")
	refused := func(c contracts.Fork, code contracts.Code, says string) {
		t.Helper()
		receipt := fork.Try(&c)
		require.Equal(t, code, receipt.Code, receipt.Detail)
		require.Contains(t, receipt.Detail, says)
	}
	refused(contracts.Fork{From: "main"}, contracts.CodeNotFound, "main")
	refused(contracts.Fork{From: "fork"}, contracts.CodeNotFound, "fork")
	turn := begin(d, source, "work")
	harness.Sh(t, turn.Dir, "touch notes")
	refused(contracts.Fork{From: "main"}, contracts.CodeBusy, "no run of thread main has ended")
	refused(contracts.Fork{From: "main", Run: "r1"}, contracts.CodeBusy, "r1 has not ended")
	requireStopped(t, source, source.Stop())
	refused(contracts.Fork{From: "main", Run: "r2"}, contracts.CodeNotFound, `no run "r2"`)
	refused(contracts.Fork{From: "main", Agent: "nobody"}, contracts.CodeInvalid, `unknown agent "nobody"`)
	require.Contains(t, source.Try(&contracts.Fork{From: "main"}).Detail, "exists already")
	source.Do(new(contracts.Delete))
	refused(contracts.Fork{From: "main"}, contracts.CodeDeleted, "main was deleted")
	require.Empty(t, fork.Events())
	require.Empty(t, fork.Objects())
}
