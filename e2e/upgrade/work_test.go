package upgrade

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/internal/fixture"
)

// workFile has what the programs of 489841f left: their store with checkpoints of format 1,
// their node's disk, a user's repositories, and what their CLI printed. If it is missing,
// it is written by those in BELAY_BIN.
const workFile = "testdata/work-1.txt"

const (
	project = `echo one >readme; echo old >old; echo true >tool; echo /build >.gitignore`
	first   = `echo two >>readme; rm old; chmod +x tool; mkdir src; printf '\0\377\r\n' >'src/an image'`
	second  = `echo three >>readme; echo new >new; mkdir build; echo ignored >build/out`
	third   = `echo four >>readme`
	onSide  = `git commit -qam 'On main'; git switch -qc side; echo side >side; git add side; git commit -qm 'On the side'; git switch -q main`

	// onlyFour matches the diff of third.
	onlyFour = `^diff --git a/readme b/readme\n(.*\n){4} one\n two\n three\n\+four\n$`
)

// site is a deployment, and a user with the repositories origin and mine.
type site struct {
	*harness.Deployment
	t    *testing.T
	root string
}

// newSite returns a site whose node is down, and has an empty disk.
func newSite(t *testing.T) site {
	t.Helper()
	root := newRoot(t)
	config := fmt.Sprintf("execution: {node: first, workspace_roots: [%q], %s}", root, harness.AnyRepository)
	s := site{harness.Start(t, harness.Options{Config: config, InMemory: true}), t, root}
	s.Node.Stop()
	s.Node.Wipe()
	require.NoError(t, os.Mkdir(filepath.Join(s.Node.Data, "execution"), 0o700))
	return s
}

func (s site) repository() string { return filepath.Join(s.root, "origin") }

// mirror is the name that format 1 gives the repository's mirror.
func (s site) mirror() string {
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(s.repository()+"/.git")))
}

func (s site) nodeDisk() string {
	dir, err := filepath.EvalSymlinks(filepath.Join(s.Node.Data, "execution"))
	require.NoError(s.t, err)
	return dir
}

// edit completes a run in which the agent runs a script, and returns its folder.
func (s site) edit(thread *harness.Thread, script string) string {
	s.t.Helper()
	run := thread.Send("work").Run
	turn := s.Puppet.Turn()
	harness.Sh(s.t, turn.Dir, script)
	turn.End()
	thread.RequireEnd(run, contracts.RunCompleted)
	return turn.Dir
}

func (s site) belay(args string) string {
	s.t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(s.t.Context(), harness.Binary(s.t, "belay"), strings.Fields(args)...)
	cmd.Env = []string{"HOME=" + s.t.TempDir(), "PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0", "NATS_URL=" + s.NATS.URL()}
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	require.NoError(s.t, err, "belay %s: %s", args, &complaints)
	return string(out)
}

func (s site) awaitGone(dir string) {
	s.Until(dir+" is gone", func() bool {
		_, err := os.Lstat(dir)
		return os.IsNotExist(err)
	})
}

// files returns those of project after the scripts.
func (s site) files(scripts ...string) map[string]string {
	dir := s.t.TempDir()
	harness.Sh(s.t, dir, project+"\n"+strings.Join(scripts, "\n"))
	return harness.Files(s.t, dir)
}

func (s site) rewind(thread *harness.Thread, cmd contracts.Rewind) {
	accepted := thread.Do(&cmd).Seq
	thread.Await("thread.rewound", func(e contracts.Event) bool { return e.Seq >= accepted })
}

func writeWork(t *testing.T) (entries []fixture.Entry) {
	t.Helper()
	s := newSite(t)
	harness.Sh(t, s.root, "mkdir origin; cd origin\n"+project+"\ngit init -q -b main; git add -A; git commit -qm first; git clone -q . ../mine")
	harness.Sh(t, s.nodeDisk(), "printf folder >id") // Its own would have the host's name.
	s.Node.Start()
	for _, c := range []struct {
		name      string
		workspace contracts.Workspace
		scripts   []string
	}{
		{"checkout", contracts.Workspace{Repo: s.repository()}, []string{first, second}},
		{"side", contracts.Workspace{Repo: s.repository()}, []string{first, onSide + "\n" + second}},
		{"plain", contracts.Workspace{}, []string{project + "\n" + first, second}},
		{"mine", contracts.Workspace{Dir: filepath.Join(s.root, "mine")}, []string{first, second}},
	} {
		thread := s.Thread(c.name, "puppet")
		thread.Setup.Workspace = c.workspace
		for _, script := range c.scripts {
			s.edit(thread, script)
		}
		for _, args := range []string{"diff %s", "diff %s --stat", "diff %s --run r1", "diff %s --run r2", "export %s", "export %s --run r1"} {
			args = fmt.Sprintf(args, c.name)
			entries = append(entries, fixture.Entry{Name: "belay " + args, Bytes: s.belay(args)})
		}
	}
	s.Node.Stop()
	s.Dispatch.Stop()
	require.NoDirExists(t, filepath.Join(s.nodeDisk(), "states"), "%s must have the programs of format 1", harness.BinVariable)

	entries = append(entries, fixture.Dump(t, s.JS)...)
	entries = append(entries, dumpDisk(t, "user", s.root)...)
	entries = append(entries, relocate(dumpDisk(t, "node", s.nodeDisk()), s.nodeDisk(), "$NODE", s.mirror(), "$MIRROR")...)
	return relocate(entries, s.root, anyRoot)
}

// upgraded returns a site with the store of workFile, and with these of its disks.
func upgraded(t *testing.T, disks ...string) (site, []fixture.Entry) {
	t.Helper()
	t.Parallel()
	s := newSite(t)
	entries := relocate(fixture.Read(t, workFile), anyRoot, s.root, "$NODE", s.nodeDisk(), "$MIRROR", s.mirror())
	services := []*harness.Service{s.Approval, s.Projection, s.Dispatch}
	for _, service := range services {
		service.Stop()
	}
	fixture.Restore(t, s.JS, entries)
	for _, disk := range disks {
		restoreDisk(t, disk, map[string]string{"user": s.root, "node": s.nodeDisk()}[disk], entries)
	}
	for _, service := range append(services, s.Node) {
		service.Start()
	}
	return s, entries
}

// folder returns where the earlier node left a thread's folder.
func (s site) folder(thread *harness.Thread) string {
	if thread.Thread == "mine" {
		return filepath.Join(s.root, "mine")
	}
	_, folder, _ := strings.Cut(harness.Await[*contracts.EnvironmentReady](thread).Workspace, "/execution/")
	return filepath.Join(s.nodeDisk(), folder)
}

func TestEarlierCheckpointsAreInAFixture(t *testing.T) {
	if len(fixture.Read(t, workFile)) == 0 {
		fixture.Add(t, workFile, "format 1", writeWork(t)...)
	}
}

func TestEarlierCheckpointsGiveTheSameDiffsAndExportsBeforeAndAfterASave(t *testing.T) {
	s, entries := upgraded(t, "user", "node")
	compare := func(when string) {
		compared := 0
		for _, e := range entries {
			if args, ok := strings.CutPrefix(e.Name, "belay "); ok {
				require.Equal(t, e.Bytes, s.belay(args), "%s, %s", e.Name, when)
				compared++
			}
		}
		require.NotZero(t, compared)
		clone := harness.Fetched(t, s.repository(), s.Thread("checkout", "").Bundle())
		harness.Sh(t, clone, "git merge -q --ff-only belay/checkout")
		require.Equal(t, s.files(first, second, "rm -r build"), harness.Files(t, clone), when)
	}
	compare("as it was stored")
	for _, name := range []string{"checkout", "side", "plain"} {
		require.True(t, s.Thread(name, "").Get().Folders[0].FilesOnly)
		s.belay("save " + name)
		require.False(t, s.Thread(name, "").Get().Folders[0].FilesOnly)
	}
	compare("after a save")
}

func TestEarlierCheckpointsAreForkedAndRestoredOnAFreshNode(t *testing.T) {
	s, _ := upgraded(t, "user")
	for _, name := range []string{"checkout", "plain"} {
		thread, fork := s.Thread(name, ""), s.Thread(name+"-fork", "")
		fork.Do(&contracts.Fork{From: name, Run: "r1"})
		require.Equal(t, s.files(first), harness.Files(t, s.edit(fork, "")), name)
		require.Empty(t, fork.Diff("r1"))

		dir := s.edit(thread, third)
		require.Equal(t, s.files(first, second, third, "rm -r build"), harness.Files(t, dir), name)
		require.Regexp(t, onlyFour, thread.Diff("r3"))
		s.rewind(thread, contracts.Rewind{Run: "r1"})
		require.Equal(t, s.files(first), harness.Files(t, dir), name)
	}
}

func TestEarlierFoldersAreWorkedInAndRewound(t *testing.T) {
	s, _ := upgraded(t, "user", "node")
	for _, name := range []string{"checkout", "plain", "mine"} {
		thread := s.Thread(name, "")
		dir := s.edit(thread, third)
		require.Equal(t, s.folder(thread), dir)
		require.Equal(t, s.files(first, second, third), harness.Files(t, dir), "%s has its ignored files too", name)
		require.Regexp(t, onlyFour, thread.Diff("r3"))
		if name != "plain" {
			require.Equal(t, s.files(first, second, third, "rm -r build"), harness.Applied(t, s.repository(), thread.Patch()), name)
		}

		s.rewind(thread, contracts.Rewind{Run: "r1"})
		require.Equal(t, s.files(first, "mkdir build; echo ignored >build/out"), harness.Files(t, dir), name)
		require.Equal(t, thread.Diff("r1"), thread.Diff(""))
		s.rewind(thread, contracts.Rewind{Undo: true})
		require.Equal(t, s.files(first, second, third), harness.Files(t, dir), name)
		require.Empty(t, harness.All[*contracts.CheckpointFailed](thread))
	}
}

func TestCommitsThatEarlierCheckpointsLackOutlastAnArchiveAndARewind(t *testing.T) {
	for name, giveUp := range map[string]func(site, *harness.Thread){
		"archive": func(s site, thread *harness.Thread) {
			thread.Do(new(contracts.Archive))
			s.awaitGone(s.folder(thread))
			thread.Do(new(contracts.Unarchive))
		},
		"rewind": func(s site, thread *harness.Thread) {
			s.rewind(thread, contracts.Rewind{Run: "r1"})
			require.Equal(s.t, "one\ntwo\n", harness.Files(s.t, s.folder(thread))["readme"])
			require.Contains(s.t, harness.GitState(s.t, s.folder(thread)), "refs/heads/side", "that checkpoint says nothing of branches")
			s.rewind(thread, contracts.Rewind{Undo: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := upgraded(t, "user", "node")
			thread := s.Thread("side", "")
			want := harness.GitState(t, s.folder(thread))
			require.Contains(t, want, "refs/heads/side")
			giveUp(s, thread)

			dir := s.edit(thread, "rm -rf build")
			require.Equal(t, want, harness.GitState(t, dir))
			require.Equal(t, s.files(first, second, "rm -r build"), harness.Files(t, dir))
			require.Equal(t, "On the side\nOn main\nfirst", harness.Sh(t, dir, "git log --format=%s side"))
			require.Empty(t, thread.Diff("r3"))
		})
	}
}
