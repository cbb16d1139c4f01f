package scenarios

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// hang is a filter that never ends, and is deaf to SIGTERM.
const hang = `trap '' TERM; sleep 603; cat`

func filterHangs(d *harness.Deployment) bool {
	return slices.ContainsFunc(d.AgentProcesses(), func(command string) bool { return strings.HasPrefix(command, "sleep 603") })
}

func TestAStopEndsACheckpointThatHangsInAFilter(t *testing.T) {
	d, thread := startInRepository(t, "cancel_grace: 100ms, kill_grace: 100ms, stop_timeout: 6s")
	turn := begin(d, thread, "work")
	harness.Sh(t, turn.Dir, `echo 'readme filter=hang' >.gitattributes; git config filter.hang.clean "$1"; echo two >>readme`, hang)
	turn.End()
	d.Until("the filter hangs", func() bool { return filterHangs(d) })

	requireStopped(t, thread, thread.Stop())
	require.Empty(t, d.AgentProcesses())
	require.Contains(t, harness.Await[*contracts.CheckpointFailed](thread).Error, "it took more than")
	require.Equal(t, contracts.CodeUnsaved, thread.Try(new(contracts.Archive)).Code)

	harness.Sh(t, turn.Dir, "git config filter.hang.clean cat")
	thread.Do(new(contracts.Save))
	require.Empty(t, harness.Await[*contracts.SaveEnded](thread).Unsaved)
	require.Contains(t, thread.Diff(""), " one\n+two\n")
}

// startFiltered is startInRepository for a readme that git writes through a filter. That
// makes it lower case, and hangs if its text is in the file hang of the node's data folder.
func startFiltered(t *testing.T) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	d, thread := startInRepository(t, "node_ttl: 4s")
	harness.Sh(t, thread.Setup.Workspace.Repo, "echo 'readme filter=hang' >.gitattributes; git add -A; git commit -qm filter")
	harness.Sh(t, filepath.Join(d.Node.Data, "home"), `: >../hang; git config -f .gitconfig filter.hang.smudge "$1"`,
		`text=$(tr A-Z a-z); if [ "$text" = "$(cat `+d.Node.Data+`/hang)" ]; then `+hang+`; fi; echo "$text"`)
	return d, thread
}

// killHalfway kills the node while its git writes a readme with that text, and starts it again.
func killHalfway(t *testing.T, d *harness.Deployment, text string, cause func()) {
	t.Helper()
	harness.Sh(t, d.Node.Data, `echo "$1" >hang`, text)
	cause()
	d.Until("the filter hangs", func() bool { return filterHangs(d) })
	d.Node.Kill()
	d.AwaitNoAgents()
	harness.Sh(t, d.Node.Data, ": >hang")
	d.Node.Start()
}

func TestANodeThatIsKilledDuringTheFirstCheckoutRaisesNoAlarm(t *testing.T) {
	d, thread := startFiltered(t)
	killHalfway(t, d, "one", func() { thread.Send("work") })
	thread.RequireEnd("r1", contracts.RunAbandoned)
	require.Empty(t, harness.Await[*contracts.ThreadRecovered](thread).Lost)

	thread.Do(new(contracts.Resume))
	turn := complete(t, d, thread, "r2", "work")
	require.Equal(t, harness.Files(t, thread.Setup.Workspace.Repo), harness.Files(t, turn.Dir))
	require.Empty(t, harness.Sh(t, turn.Dir, "git status --porcelain"))
	require.Len(t, turn.Content, 1, "the agent is told of no loss")
	require.Empty(t, thread.Changes("").Unsaved)
	require.Empty(t, thread.Objects())
	requireNoAlarm(t, thread)
}

func TestAFolderThatIsHalfRestoredIsNotTakenForTheAgentsWork(t *testing.T) {
	d, thread := startFiltered(t)
	dir := edit(t, d, thread, "work", sideWork+"\n"+everyKind).Dir
	want := workIn(t, dir)
	shelve(d, thread, dir)
	killHalfway(t, d, "one", func() { thread.Send("go on") })
	thread.Await("thread.recovered")

	thread.Do(new(contracts.Resume))
	want.requireIn(t, complete(t, d, thread, "r3", "go on").Dir)
	require.Len(t, harness.All[*contracts.CheckpointTaken](thread), 1)
	requireNoAlarm(t, thread)
}

func TestARewindWhoseNodeIsKilledHalfwayIsFinishedAndCanBeUndone(t *testing.T) {
	d, thread := startFiltered(t)
	dir := edit(t, d, thread, "one", sideWork+"; git config filter.hang.clean 'tr a-z A-Z'; echo early >readme").Dir
	early := workIn(t, dir)
	edit(t, d, thread, "two", everyKind+"; echo late >readme; git add -A; git commit -qm late; git stash drop -q")
	requireStopped(t, thread, thread.Stop())
	harness.Sh(t, dir, "echo by hand >mine")
	late := workIn(t, dir)

	killHalfway(t, d, "early", func() { thread.Do(&contracts.Rewind{Run: "r1"}) })
	thread.Await("thread.rewound")
	early.requireIn(t, dir)
	rewind(thread, contracts.Rewind{Undo: true})
	late.requireIn(t, dir)
	requireNoAlarm(t, thread)
}
