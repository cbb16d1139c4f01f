package httpapi

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
)

const (
	markup = "<script>zebra</script>\n"
	binary = "\x00\x01\xff"
)

// twoRuns makes the main thread write one file in each.
func twoRuns(d *harness.Deployment, u user) *harness.Thread {
	u.t.Helper()
	thread := d.Thread("main", "puppet")
	for _, run := range []struct{ id, file, content string }{{"r1", "page.html", markup}, {"r2", "data.bin", binary}} {
		u.command("send", hello)
		turn := d.Puppet.Turn()
		require.NoError(u.t, os.WriteFile(filepath.Join(turn.Dir, run.file), []byte(run.content), 0o600))
		turn.End()
		thread.RequireEnd(run.id, contracts.RunCompleted)
	}
	return thread
}

// download must be a file of that name, which no browser would show.
func (a answer) download(name string) string {
	a.t.Helper()
	require.Equal(a.t, http.StatusOK, a.status, a.body)
	require.Equal(a.t, "application/octet-stream", a.header.Get("Content-Type"))
	require.Equal(a.t, "attachment; filename="+name, a.header.Get("Content-Disposition"))
	require.Equal(a.t, "nosniff", a.header.Get("X-Content-Type-Options"))
	return a.body
}

// taken returns the files of a new repository, after a script has used the file ../export there.
func taken(t *testing.T, export, script string) map[string]string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "export"), []byte(export), 0o600))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "git init -q clone; cd clone; "+script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	paths, err := filepath.Glob(filepath.Join(dir, "clone", "[^.]*"))
	require.NoError(t, err)
	files := map[string]string{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		files[filepath.Base(path)] = string(content)
	}
	return files
}

func TestChangesAreDownloadsThatGitTakes(t *testing.T) {
	d, as := start(t)
	twoRuns(d, as("sender"))
	u := as("viewer")
	first, second := ok[contracts.Changes](u.get(mainThread+"/changes?run=r1")), ok[contracts.Changes](u.get(mainThread+"/changes?run=r2"))
	require.NotEmpty(t, first.Commit)
	require.Equal(t, first.Commit, second.From)

	require.Contains(t, u.get(mainThread+"/diff").download("main.diff"), "+"+markup)
	later := u.get(mainThread + "/diff?run=r2").download("main-r2.diff")
	require.Contains(t, later, "data.bin")
	require.NotContains(t, later, "page.html")

	both := map[string]string{"page.html": markup, "data.bin": binary}
	require.Equal(t, both, taken(t, u.get(mainThread+"/export").download("main.patch"), "git apply ../export"))
	require.Equal(t, both, taken(t, u.get(mainThread+"/export?format=bundle").download("main.bundle"), "git pull -q ../export belay/main"))
	require.Equal(t, map[string]string{"page.html": markup}, taken(t, u.get(mainThread+"/export?run=r1").download("main-r1.patch"), "git apply ../export"))

	ok[contracts.Receipt](as("sender").post(project+"/threads/copy/fork", `{"from": "main", "run": "r1"}`))
	require.Equal(t, u.get(mainThread+"/diff?run=r1").body, u.get(project+"/threads/copy/diff").download("copy.diff"))

	u.get(mainThread+"/export?format=zip").problem(400, "invalid", "patch or bundle")
	u.get(mainThread+"/diff?run=r9").problem(404, "not_found", "r9")
	u.get(mainThread+"/diff?child=c9").problem(404, "not_found", "c9")
	for _, route := range []string{"changes", "diff", "export"} {
		as("stranger").get("/v1/projects/other/threads/main/"+route).problem(404, "not_found", "")
	}
	as("stranger").post("/v1/projects/other/threads/copy/fork", `{"from": "main"}`).problem(404, "not_found", "")

	objects, err := d.JS.ObjectStore(t.Context(), contracts.BlobBucket(contracts.DefaultProject))
	require.NoError(t, err)
	require.NoError(t, objects.Delete(t.Context(), contracts.CheckpointObject("copy", first.Commit)))
	u.get(project+"/threads/copy/export").problem(500, "internal", "log")
	ok[contracts.Receipt](as("admin").post(project+"/threads/copy/delete", ""))
}

func TestArchivingHidesAThreadAndDeletingEndsIt(t *testing.T) {
	d, as := start(t)
	u := as("sender")
	thread := twoRuns(d, u)
	listed := func(query string) []contracts.Summary {
		return ok[contracts.ThreadPage](u.get(project + "/threads" + query)).Threads
	}
	u.command("archive", "")
	thread.Await("thread.moved")
	require.Empty(t, listed(""))
	require.Len(t, listed("?status=archived"), 1)
	u.post(mainThread+"/send", hello).problem(409, "archived", "unarchive")
	require.Contains(t, u.get(mainThread+"/diff").body, markup)
	u.command("unarchive", "")
	require.Len(t, listed(""), 1)

	watching := u.watch("", 0)
	watching.until("thread.unarchived")
	as("admin").command("delete", "")
	rest, err := io.ReadAll(watching.lines)
	require.NoError(t, err)
	require.Regexp(t, `event: problem\ndata: .*"status":410,"code":"deleted".*\n\n$`, string(rest))

	for _, replica := range []user{u, u.on(d.Add("projection"))} {
		for _, route := range []string{"", "/events", "/schedules", "/changes", "/diff", "/export"} {
			replica.get(mainThread+route).problem(410, "deleted", "main")
		}
		replica.get(mainThread+"/events", "Accept", "text/event-stream").problem(410, "deleted", "main")
		replica.post(mainThread+"/send", hello).problem(410, "deleted", "main")
		for _, list := range []string{"threads", "threads?status=archived", "search?text=hello"} {
			require.NotContains(t, replica.get(project+"/"+list).body, "main")
		}
		d.Until("its runs still count", func() bool { return ok[contracts.ProjectUsage](replica.get(project+"/usage")).Runs == 2 })
	}
}

func TestASenderRewindsUndoesAndSaves(t *testing.T) {
	d, as := start(t)
	u := as("sender")
	twoRuns(d, u)
	for _, verb := range []string{"rewind", "save"} {
		as("viewer").post(mainThread+"/"+verb, `{}`).problem(http.StatusForbidden, "forbidden", "sender")
	}
	u.post(mainThread+"/rewind", `{}`).problem(http.StatusBadRequest, "invalid", `"run"`)
	u.post(mainThread+"/rewind", `{"run": "r9"}`).problem(http.StatusNotFound, "not_found", "r9")
	files := func() map[string]string {
		return taken(t, u.get(mainThread+"/export").download("main.patch"), "git apply ../export")
	}
	events := u.watch("", 0)

	u.command("rewind", `{"run": "r1"}`)
	require.Equal(t, "sender", events.until("rewind.requested").Actor)
	events.until("thread.rewound")
	require.Equal(t, map[string]string{"page.html": markup}, files())

	u.command("rewind", `{"undo": true}`)
	require.Equal(t, "w1", events.until("thread.rewound").Data.(*contracts.ThreadRewound).Undoes)
	require.Equal(t, map[string]string{"page.html": markup, "data.bin": binary}, files())

	u.command("save", `{}`)
	require.Empty(t, events.until("save.ended").Data.(*contracts.SaveEnded).Unsaved)

	// The lists follow the folder, and the runs that were rewound still count as used.
	thread := ok[contracts.Thread](u.get(mainThread))
	require.Equal(t, []contracts.Folder{{Node: thread.Node}}, thread.Folders)
	listed := func(node string) []contracts.Summary {
		return ok[contracts.ThreadPage](u.get(project + "/threads?node=" + node)).Threads
	}
	require.Equal(t, []contracts.Summary{thread.Summary}, listed(thread.Node))
	require.Equal(t, contracts.StatusIdle, thread.Status)
	require.Empty(t, listed("another"))
	require.EqualValues(t, 2, ok[contracts.ProjectUsage](u.get(project+"/usage")).Runs)
	u.command("archive", `{}`)
	events.until("thread.moved")
	require.Empty(t, listed(thread.Node))
}
