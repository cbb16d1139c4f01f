package origin

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

type workspace = contracts.Workspace

// cloneOf is git clone, into a new folder.
func cloneOf(tb testing.TB, repo string, options ...string) string {
	tb.Helper()
	dir := disk.Resolved(tb.TempDir())
	run(tb, dir, slices.Concat([]string{"clone", "--quiet"}, options, []string{"file://" + repo, "."})...)
	return dir
}

func TestACloneIsWhatGitCloneMakes(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, files{"a": "1"})
	run(t, repo, "tag", "--annotate", "--message=v1", "v1")
	run(t, repo, "checkout", "-b", `odd/"name"#;`)
	commit(t, repo, files{"a": "2"})
	want := cloneOf(t, repo)
	origin, err := newNode(t, "**").Allow(workspace{Repo: "file://" + repo})
	require.NoError(t, err)
	dir := t.TempDir()
	at, err := origin.Clone(t.Context(), dir, contracts.Checkpoint{})
	require.NoError(t, err)
	run(t, dir, "reset", "--hard")
	for _, look := range [][]string{{"show-ref", "--head", "--dereference"}, {"branch", "--all", "-vv"}, {"config", "--local", "--list"}, {"status"}} {
		assert.Equal(t, run(t, want, look...), run(t, dir, look...))
	}
	object := filepath.Join("objects", at.Commit[:2], at.Commit[2:])
	mirrored, err := os.Stat(filepath.Join(origin.Dir(), object))
	require.NoError(t, err)
	cloned, err := os.Stat(filepath.Join(dir, ".git", object))
	require.NoError(t, err)
	assert.False(t, os.SameFile(mirrored, cloned), "an agent could damage the mirror")
}

func TestEachWorktreeGivesItsOwnHead(t *testing.T) {
	t.Parallel()
	repo, linked := newRepo(t, nil), t.TempDir()
	want := map[string]Start{repo: {commit(t, repo, files{"a": "trunk"}), "trunk"}}
	run(t, repo, "worktree", "add", "-b", "feature", linked+"/feature")
	want[linked+"/feature"] = Start{commit(t, linked+"/feature", files{"a": "feature", "sub/b": ""}), "feature"}
	want[linked+"/feature/sub"] = want[linked+"/feature"]
	run(t, repo, "worktree", "add", "--detach", linked+"/detached")
	want[linked+"/detached"] = Start{Commit: commit(t, linked+"/detached", files{"a": "detached"})}

	n := newNode(t, repo)
	for path, start := range want {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			_, at := n.clone(t, workspace{Repo: path})
			assert.Equal(t, start, at)
			origin, err := n.Allow(workspace{Repo: path})
			require.NoError(t, err)
			// They share a mirror, under the name that nodes have on their disks.
			assert.Equal(t, fmt.Sprintf("%s/%.12x", n.dir, sha256.Sum256([]byte(repo+"/.git"))), origin.Dir())
		})
	}
}

func TestKindsOfSource(t *testing.T) {
	t.Parallel()
	kinds := map[string]func(t *testing.T, repo string) (address string){
		"slash":     func(_ *testing.T, repo string) string { return repo + "//" },
		"dot git":   func(_ *testing.T, repo string) string { return repo + "/.git/" },
		"subfolder": func(_ *testing.T, repo string) string { return "file://" + repo + "/sub/dir" },
		"odd name": func(t *testing.T, repo string) string {
			t.Helper()
			path := t.TempDir() + `/it's 100% "my": $app`
			require.NoError(t, os.Rename(repo, path))
			return "file://" + path
		},
		"bare": func(t *testing.T, repo string) string {
			t.Helper()
			dir := t.TempDir()
			run(t, dir, "clone", "--bare", repo, "my app.git")
			return "file://" + dir + "/my%20app"
		},
		"shallow": func(t *testing.T, repo string) string { t.Helper(); return cloneOf(t, repo, "--depth=1") },
		"sparse":  func(t *testing.T, repo string) string { t.Helper(); return cloneOf(t, repo, "--sparse") },
		"alternates": func(t *testing.T, repo string) string {
			t.Helper()
			return cloneOf(t, repo, "--reference="+repo)
		},
		"submodule": func(t *testing.T, repo string) string {
			t.Helper()
			outer := newRepo(t, files{"outer": ""}, "--object-format="+run(t, repo, "rev-parse", "--show-object-format"))
			run(t, outer, "submodule", "add", repo, "lib")
			return outer + "/lib"
		},
		"bundle": func(t *testing.T, repo string) string {
			t.Helper()
			run(t, repo, "bundle", "create", "app.bundle", "--all")
			return repo + "/app.bundle"
		},
		"bundle of one branch": func(t *testing.T, repo string) string {
			t.Helper()
			run(t, repo, "bundle", "create", "app.bundle", "trunk")
			return repo + "/app"
		},
		"http": func(t *testing.T, repo string) string {
			t.Helper()
			server := httptest.NewServer(gitServer(t, repo))
			t.Cleanup(server.Close)
			return server.URL + "/.git"
		},
	}
	for name, kind := range kinds {
		formats := []string{git.SHA1}
		if slices.Contains([]string{"slash", "shallow", "bundle", "http"}, name) {
			formats = append(formats, git.SHA256)
		}
		for _, format := range formats {
			t.Run(name+" "+format, func(t *testing.T) {
				t.Parallel()
				repo := newRepo(t, files{"a": "1"}, "--object-format="+format)
				head := commit(t, repo, files{"sub/dir/b": "2"})
				dir, at := newNode(t, "**").clone(t, workspace{Repo: kind(t, repo)})
				assert.Equal(t, Start{head, "trunk"}, at)
				assert.Equal(t, "1 2", read(dir, "a")+" "+read(dir, "sub/dir/b"))
				assert.NoFileExists(t, filepath.Join(dir, ".git/objects/info/alternates"))
				if name != "http" {
					run(t, dir, "fetch", "origin")
				}
			})
		}
	}
}

func TestAnEmptySourceKeepsItsBranchAndFormat(t *testing.T) {
	t.Parallel()
	for _, format := range []string{git.SHA1, git.SHA256} {
		n, ws := newNode(t, "**"), workspace{Repo: newRepo(t, nil, "--object-format="+format)}
		dir, at := n.clone(t, ws)
		assert.Equal(t, Start{Branch: "trunk"}, at)
		assert.Equal(t, format, git.FormatOf(commit(t, dir, files{"a": "1"})))
		run(t, dir, "push", "origin", "trunk:other")
		require.ErrorContains(t, n.refusal(t, ws), "has no default branch: give it one, or name a ref such as other")
	}
}

func TestASourceMayChangeItsFormat(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t, "**"), workspace{Repo: newRepo(t, files{"a": "old"})}
	n.clone(t, ws)
	require.NoError(t, os.RemoveAll(ws.Repo))
	require.NoError(t, os.Rename(newRepo(t, files{"a": "new"}, "--object-format=sha256"), ws.Repo))
	dir, _ := n.clone(t, ws)
	assert.Equal(t, "new", read(dir, "a"))
}

func TestAWorkspaceKeepsItsStart(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t, "**"), workspace{Repo: newRepo(t, files{"a": "1"}), Ref: "topic"}
	run(t, ws.Repo, "checkout", "-b", "topic")
	began := commit(t, ws.Repo, files{"a": "2"})
	known := contracts.Checkpoint{Began: began, Base: commit(t, ws.Repo, files{"a": "3"})}
	_, at := n.cloneAt(t, ws, known)
	assert.Equal(t, Start{began, "topic"}, at)
	run(t, ws.Repo, "checkout", "trunk")
	run(t, ws.Repo, "branch", "-D", "topic")
	_, at = n.cloneAt(t, ws, known)
	assert.Equal(t, Start{Commit: began}, at)
}

func TestAShallowSource(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]string{"whole": "--no-filter", "partial": "--filter=blob:none"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upstream := promisorRepo(t)
			n, ws := newNode(t, "**"), workspace{Repo: cloneOf(t, upstream, "--depth=1", filter)}
			count := func(known contracts.Checkpoint) string {
				dir, _ := n.cloneAt(t, ws, known)
				return run(t, dir, "rev-list", "--count", "HEAD")
			}
			first := contracts.Checkpoint{Base: run(t, ws.Repo, "rev-parse", "HEAD")}
			run(t, ws.Repo, "checkout", "--detach")
			commit(t, ws.Repo, files{"a": "on no branch"})
			assert.Equal(t, "2", count(contracts.Checkpoint{}))

			commit(t, upstream, files{"a": "3"})
			commit(t, upstream, files{"a": "4"})
			run(t, ws.Repo, "fetch", "--depth=1")
			run(t, ws.Repo, "checkout", "-B", "trunk", "origin/trunk")
			run(t, ws.Repo, "reflog", "expire", "--expire=now", "--all")
			run(t, ws.Repo, "gc", "--prune=now")
			assert.Equal(t, "1", count(contracts.Checkpoint{}))
			assert.Equal(t, "1", count(first))

			run(t, ws.Repo, "fetch", "--unshallow")
			assert.Equal(t, "4", count(contracts.Checkpoint{}))
		})
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	repo, plain := newRepo(t, files{"a": "1"}), t.TempDir()
	commit(t, repo, files{"a": "2"})
	run(t, repo, "bundle", "create", "thin", "trunk^..trunk")
	write(t, repo, files{"stale/.git": "gitdir: /gone\n", "stale/sub/a": ""})
	damaged := newRepo(t, files{"a": "1"})
	blob := run(t, damaged, "rev-parse", "HEAD:a")
	require.NoError(t, os.Remove(filepath.Join(damaged, ".git/objects", blob[:2], blob[2:])))
	failing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/busy") {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	server, untrusted := httptest.NewServer(failing), httptest.NewTLSServer(failing)
	defer server.Close()
	defer untrusted.Close()

	n := newNode(t, "**")
	for address, cause := range map[string]string{
		plain:                  "that folder is not in a git repository",
		repo + "/typo":         "there is no such folder or file",
		repo + "/a":            "it is a file, and not a git bundle",
		repo + "/thin":         "put a whole bundle there",
		repo + "/stale/sub":    "points to a repository that is gone",
		damaged:                "git fsck",
		server.URL + "/busy":   "wait until its server works again",
		untrusted.URL + "/app": "trust that host's key or certificate",
	} {
		err := n.refusal(t, workspace{Repo: address})
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "credentials")
	}
	require.ErrorContains(t, n.refusal(t, workspace{Repo: server.URL + "/hidden"}), "the node's git credentials")
	assert.Contains(t, new(Origin).remedy("ssh: connect to host h port 22: Connection refused. Please make sure you have the correct access rights"), "can reach that host")
	left, err := os.ReadDir(n.dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestASubfolderIsAllowedOnlyWithItsRepository(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, files{"secret": "1", "public/docs/a": "1"})
	ws := workspace{Repo: repo + "/public/docs"}
	for _, pattern := range []string{ws.Repo, repo + "/public/*", repo + "/**", repo + "/*"} {
		assert.ErrorContains(t, newNode(t, pattern).refusal(t, ws), "which is "+repo+", is not among", pattern)
	}
	newNode(t, repo).clone(t, ws)
}

func TestWhatIsAllowedIsWhatIsFetched(t *testing.T) {
	t.Parallel()
	repo, secret := newRepo(t, files{"a": "allowed"}), newRepo(t, files{"a": "secret"})
	require.NoError(t, os.Symlink(secret+"/.git", repo+"/.git/.git"))
	dir, _ := newNode(t, repo).clone(t, workspace{Repo: repo})
	assert.Equal(t, "allowed", read(dir, "a"))
}
