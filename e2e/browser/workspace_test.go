package browser

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/puppet"
)

// repository has one file, on a branch named release. The configuration allows it.
func repository(t *testing.T, setup string) (path, config string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q -b release; echo apples >fruit.txt; git add .
		git -c user.name=Ann -c user.email=ann@example.com commit -q -m Begin`)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return cmd.Dir, fmt.Sprintf("execution: {repositories: [{url: %q, setup: %q}]}", cmd.Dir, setup)
}

func write(t *testing.T, turn *puppet.Turn, name, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(turn.Dir, name), []byte(content), 0o600))
}

func TestAPersonReadsADiffAndForksAnEarlierRun(t *testing.T) {
	t.Parallel()
	repo, config := repository(t, "echo installed $((6 * 7))")
	s := deploy(t, harness.Options{Config: config})
	ann := s.visit("sender", "/p/default/new")
	for field, text := range map[string]string{"Message": "Add pears", "Name": "main", "Repository": repo, "Branch, tag or commit": "release"} {
		ann.Fill(field, text)
	}
	ann.Choose("Agent", "puppet")
	ann.Press("Start")
	turn := s.Puppet.Turn()
	ann.In("Conversation").SeeInOrder("Workspace ready", "installed 42")
	ann.In("About this thread").See(repo + " at release")
	write(t, turn, "fruit.txt", "apples\npears\n")
	turn.End()
	ann.See("Run r1 · 1 file changed +1 −0")

	ann.Fill("Message", "Now plums")
	ann.Press("Send")
	turn = s.Puppet.Turn()
	write(t, turn, "fruit.txt", "plums\npears\n")
	write(t, turn, "<img src=x>\u202etxt.sh", "<script>alert(1)</script>\n")
	turn.End()
	ann.See("Run r2 · 2 files changed +2 −1")
	ann.Press("2 files changed")
	ann.In("Changes").SeeInOrder("<img src=x>U+202Etxt.sh", "+<script>alert(1)</script>", "fruit.txt", "-apples", "+plums")
	require.NotContains(t, ann.See("in run r2"), "+pears")
	ann.Press("All runs")
	ann.In("Changes").See("+pears")

	ann.Press("Add pears")
	ann.Beside("Run r1").Press("Fork from here")
	ann.Fill("Name of the new thread", "main")
	ann.Press("Fork")
	ann.See("exists already")
	ann.Fill("Name of the new thread", "figs")
	ann.Fill("First message", "Figs instead")
	ann.Press("Fork")
	ann.In("Conversation").See("Forked from main at the end of run r1")
	turn = s.Puppet.Turn()
	require.Contains(t, turn.Text(), "Figs instead")
	fruit, err := os.ReadFile(filepath.Join(turn.Dir, "fruit.txt"))
	require.NoError(t, err)
	require.Equal(t, "apples\npears\n", string(fruit))
	turn.End()
	ann.See("Run r1 · no files changed")
	ann.Press("main")
	ann.See("Now plums")
}

func TestAPersonRewindsAndUndoesIt(t *testing.T) {
	s, thread, turn := start(t, harness.Options{})
	write(t, turn, "fruit.txt", "apples\n")
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	thread.Send("Now plums")
	turn = s.Puppet.Turn()
	write(t, turn, "fruit.txt", "plums\n")
	turn.End()
	fruit := func() string {
		content, err := os.ReadFile(filepath.Join(turn.Dir, "fruit.txt"))
		require.NoError(t, err)
		return string(content)
	}
	const mark = "no longer part of the conversation"

	ann, bob := s.visit("sender", mainPage), s.visit("viewer", mainPage)
	ann.See("Run r2 · 1 file changed")
	ann.Beside("Run r1").Press("Rewind to here")
	ann.See("The present is saved first")
	ann.Press("Rewind")
	ann.In("Conversation").SeeInOrder("Build it", "Run r1", mark, "Now plums", "Run r2", "· rewound", "Rewound to the end of run r1")
	require.Equal(t, "apples\n", fruit())
	bob.See(mark)
	require.NotContains(t, bob.Controls(), "Undo")
	require.NotContains(t, bob.Controls(), "Rewind to here")

	ann.Press("Undo")
	ann.See("Undid rewind w1")
	ann.SeeNo(mark)
	require.Equal(t, "plums\n", fruit())
}

func TestARunThatRenamesFilesHasTheFiguresOfItsDiff(t *testing.T) {
	s, thread, turn := start(t, harness.Options{})
	names := []string{"a", "b", "c", "d"}
	for _, name := range names {
		write(t, turn, name, strings.Repeat(name+"\n", 30))
	}
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	write(t, turn, "by-hand", "mine\n")
	thread.Send("Rename them")
	turn = s.Puppet.Turn()
	for _, name := range names {
		require.NoError(t, os.Rename(filepath.Join(turn.Dir, name), filepath.Join(turn.Dir, name+".txt")))
	}
	write(t, turn, "a.txt", strings.Repeat("a\n", 31))
	turn.End()

	ann := s.visit("viewer", mainPage)
	ann.In("Conversation").SeeInOrder("Changed outside the run by setup or a person: 1 file changed +1 −0", "Run r2 · 4 files changed +1 −0")
	ann.Beside("Run r2").Press("4 files changed")
	require.NotContains(t, ann.In("Changes").See("4 files +1 −0"), "by-hand")
}

func TestAPersonSavesOrDiscardsWhatAnArchiveWouldLose(t *testing.T) {
	s, thread, turn := start(t, harness.Options{Config: "execution: {max_checkpoint: 64KiB}"})
	large := strings.Repeat("x", 100<<10)
	write(t, turn, "dump", large)
	turn.End()
	ann := s.visit("sender", mainPage)
	ann.In("Conversation").SeeInOrder("Left out of the checkpoint", "dump")
	ann.In("About this thread").SeeInOrder("Not saved", "dump")
	write(t, turn, "dump", "small\n")
	ann.Press("Save now")
	ann.See("All of the work was read back")
	ann.SeeNo("Discard and archive")

	thread.Send("Again")
	turn = s.Puppet.Turn()
	write(t, turn, "dump", large)
	turn.End()
	ann.See("Discard and archive")
	ann.Press("Archive")
	ann.See(sentence(thread.Try(&contracts.Archive{})))
	ann.Press("Discard and archive…")
	ann.Press("Give it up, in my name")
	ann.Press("Discard for good")
	ann.In("Conversation").SeeInOrder("Unsaved work given up by sender", "Left node", "Given up")
	ann.See("This thread is archived")
}

func TestAPersonArchivesAndDeletesAThread(t *testing.T) {
	s, thread, turn := start(t, harness.Options{})
	turn.End()
	thread.RequireEnd("r1", contracts.RunCompleted)
	ann, bob := s.visit("admin", mainPage), s.visit("viewer", "/p/default")
	bob.See("Build it")
	ann.Press("Archive")
	ann.See("This thread is archived")
	require.NotContains(t, ann.Controls(), "Send")
	bob.SeeNo("Build it")
	bob.Choose("Status", "archived")
	bob.See("Build it")
	bob.Open(s.Projection.URL() + mainPage + "/changes")
	bob.See("No files changed")

	ann.See("Left node")
	ann.Press("Unarchive")
	ann.SeeNo("This thread is archived")
	require.Contains(t, ann.Controls(), "Send")

	ann.Press("Delete…")
	ann.Press("It cannot be undone")
	ann.Press("Delete for good")
	require.NotContains(t, ann.See("main was deleted"), "Build it")
	require.NotContains(t, bob.See("main was deleted"), "Build it")
	ann.Press("Back to the threads")
	ann.See("No threads yet")
}
