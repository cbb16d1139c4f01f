package scenarios

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

// startWithSetup is startInRepository with a setup command.
func startWithSetup(t *testing.T, command string) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	return startWithSetupAndWalls(t, command, false)
}

// startWithSetupAndWalls can keep the test's folders, and so the origin, out of the sandbox.
func startWithSetupAndWalls(t *testing.T, command string, walled bool) (*harness.Deployment, *harness.Thread) {
	t.Helper()
	d, thread := start(t, harness.Options{Walled: walled, Config: fmt.Sprintf(`execution: {kill_grace: 200ms, repositories: [{url: "**", setup: %q}]}`, command)})
	thread.Setup.Workspace.Repo = harness.Repository(t, project)
	return d, thread
}

func setupOutput(thread *harness.Thread, run string) string {
	var output strings.Builder
	for _, part := range harness.All[*contracts.SetupOutput](thread, harness.InRun(run)) {
		output.WriteString(part.Text)
	}
	return output.String()
}

func TestASetupCommandShowsItsOutputAndRunsOnceInACheckout(t *testing.T) {
	const command = `mkdir -p build; echo ran >>build/runs; cat readme; echo a warning >&2; sleep 601 &`
	d, thread := startWithSetup(t, command)
	first := converse(t, d, thread, "r1", "first")
	require.Equal(t, command, harness.Await[*contracts.SetupOutput](thread).Command)
	require.Equal(t, "one\na warning\n", setupOutput(thread, "r1"))
	require.NotContains(t, strings.Join(d.AgentProcesses(), "\n"), "sleep 601")

	d.Node.Restart()
	require.Equal(t, first.Dir, converse(t, d, thread, "r2", "second").Dir)
	require.Equal(t, "ran\n", harness.Files(t, first.Dir)["build/runs"])
	require.Empty(t, harness.All[*contracts.SetupOutput](thread, harness.InRun("r2")))
}

func TestASetupCommandThatIsStoppedOrFailsKeepsTheMessageAndRunsAgain(t *testing.T) {
	outside := t.TempDir()
	d, thread := startWithSetup(t, ". "+filepath.Join(outside, "setup"))
	setUpWith := func(script string) { harness.Sh(t, outside, `echo "$1" >setup`, script) }

	setUpWith(`trap '' TERM; (sleep 602 &); echo installing; sleep 602`)
	thread.Send("work")
	thread.Await("setup.output", harness.Where(func(o *contracts.SetupOutput) bool { return o.Text != "" }))
	require.NotEmpty(t, d.AgentProcesses())
	requireStopped(t, thread, thread.Stop())
	require.Empty(t, d.AgentProcesses())
	thread.RequireEnd("r1", contracts.RunStopped)
	requireHeld(t, thread, contracts.StatusIdle, "work")

	setUpWith(`echo no such package; exit 7`)
	thread.Do(new(contracts.Resume))
	require.Contains(t, thread.RequireEnd("r2", contracts.RunFailed).Error, "its setup command failed: exit status 7")
	require.Equal(t, "no such package\n", setupOutput(thread, "r2"))
	requireHeld(t, thread, contracts.StatusIdle, "work")
	require.Empty(t, d.Puppet.Processes())

	setUpWith(`echo installed`)
	thread.Do(new(contracts.Resume))
	complete(t, d, thread, "r3", "work")
	require.Equal(t, "installed\n", setupOutput(thread, "r3"))
}

func TestACheckoutThatFailsSaysWhyKeepsTheMessageAndWorksOnceMended(t *testing.T) {
	d, _ := start(t, harness.Options{})
	repo := harness.Repository(t, project)
	missing := filepath.Join(t.TempDir(), "missing")
	for _, c := range []struct {
		name      string
		workspace contracts.Workspace
		cause     string
		mend      func()
	}{
		{"not-allowed", contracts.Workspace{Repo: repo}, "execution.repositories", func() {
			d.Reconfigure("execution: {" + harness.AnyRepository + "}")
			d.Node.Restart()
		}},
		{"no-repository", contracts.Workspace{Repo: missing}, "could not fetch the repository " + missing, func() {
			harness.Sh(t, repo, `git clone -q --bare . "$1"`, missing)
		}},
		{"no-ref", contracts.Workspace{Repo: repo, Ref: "later"}, `no branch, tag or commit "later"`, func() {
			harness.Sh(t, repo, "git branch later")
		}},
	} {
		thread := d.Thread(c.name, "puppet")
		thread.Setup.Workspace = c.workspace
		thread.Send("work")
		require.Contains(t, thread.RequireEnd("r1", contracts.RunFailed).Error, c.cause)
		requireHeld(t, thread, contracts.StatusIdle, "work")

		c.mend()
		thread.Do(new(contracts.Resume))
		require.Equal(t, harness.Files(t, repo), harness.Files(t, complete(t, d, thread, "r2", "work").Dir))
	}

	for _, workspace := range []contracts.Workspace{{Repo: "--upload-pack=true"}, {Repo: repo, Ref: "--help"}} {
		thread := d.Thread("option", "puppet")
		thread.Setup.Workspace = workspace
		require.Equal(t, contracts.CodeInvalid, thread.Try(&contracts.Send{Text: "work"}).Code)
	}
}

// traps has git leave a mark in the folder $1 for each hook or setting that it obeys.
const traps = `
for name in post-checkout post-index-change pre-commit reference-transaction; do
	mkdir -p .git/hooks "$2/hooks"
	printf '#!/bin/sh\ntouch "%s/%s"\n' "$1" $name | tee "$2/hooks/$name" >.git/hooks/$name
	chmod +x "$2/hooks/$name" .git/hooks/$name
done
git init -q nested; echo inner >nested/file
echo '* filter=trap diff=trap' >.gitattributes
git config -f "$2/.gitconfig" core.hooksPath "$2/hooks"
for file in .git/config nested/.git/config "$2/.gitconfig"; do
	for key in core.fsmonitor filter.trap.clean filter.trap.smudge diff.trap.textconv diff.external uploadpack.packObjectsHook; do
		git config -f "$file" $key "touch '$1/$key'; false"
	done
done
`

func TestOfTheHooksAndSettingsThatAnAgentWroteOnlyFiltersRun(t *testing.T) {
	d, thread := startInRepository(t, "")
	marks := t.TempDir()
	turn := begin(d, thread, "work")
	harness.Sh(t, turn.Dir, "echo two >>readme"+traps, marks, filepath.Join(d.Node.Data, "home"))
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	require.Contains(t, thread.Diff("r1"), "+inner\n")

	// The node opens the folder again, and then restores its files in another.
	d.Node.Restart()
	edit(t, d, thread, "again", "echo three >>readme")
	fork := d.Thread("fork", "")
	fork.Do(&contracts.Fork{From: thread.Thread, Text: "go on"})
	require.Equal(t, "one\ntwo\nthree\n", harness.Files(t, complete(t, d, fork, "r1", "go on").Dir)["readme"])
	require.FileExists(t, filepath.Join(marks, "filter.trap.clean"))
	harness.Sh(t, marks, "rm filter.trap.*")
	require.Empty(t, harness.Files(t, marks))

	harness.Sh(t, turn.Dir, "git add readme")
	require.Subset(t, harness.Files(t, marks), map[string]string{"core.fsmonitor": "", "post-index-change": ""}, "the traps work")
}
