package origin

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// guest is a checkout whose git has no credentials, and may use no transport but HTTP.
type guest struct {
	t        *testing.T
	dir, url string
	env      []string
}

func nodeWith(t *testing.T, environ []string, patterns ...string) node {
	t.Helper()
	var rules []config.Repository
	for _, pattern := range patterns {
		rules = append(rules, config.Repository{URL: pattern})
	}
	return node{New(t.TempDir(), "n1", rules, append(environ, "GIT_CONFIG_NOSYSTEM=1"))}
}

func (n node) guest(t *testing.T, ws contracts.Workspace, closed ...string) guest {
	t.Helper()
	g, at := guest{t: t, dir: ws.Dir}, Start{}
	if ws.Repo != "" {
		o, err := n.Allow(ws)
		require.NoError(t, err)
		g.dir = disk.Resolved(t.TempDir())
		at, err = o.Clone(t.Context(), g.dir, contracts.Checkpoint{})
		require.NoError(t, err)
	}
	server := httptest.NewUnstartedServer(nil)
	t.Cleanup(server.Close)
	g.url = "http://" + server.Listener.Addr().String()
	relay, err := n.Relay(t.Context(), Guest{
		Workspace: ws, Folder: g.dir, Proxy: g.url, Settings: filepath.Join(t.TempDir(), "it's"), Closed: closed, Walled: true,
	})
	require.NoError(t, err)
	server.Config.Handler = relay
	server.Start()
	g.env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL=http", relay.Variable(),
	}
	g.does("git reset -q --hard")
	require.NoError(t, relay.Began(t.Context(), at.Commit))
	return g
}

func (g guest) try(script string) (string, error) {
	cmd := exec.CommandContext(g.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = g.dir, g.env
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (g guest) does(script string) string {
	g.t.Helper()
	out, err := g.try(script)
	require.NoError(g.t, err, "%s: %s", script, out)
	return out
}

func (g guest) fails(script, words string) string {
	g.t.Helper()
	out, err := g.try(script)
	require.Error(g.t, err, "%s: %s", script, out)
	require.Contains(g.t, out, words)
	return out
}

// lists asks the relay itself, as an agent may whether or not its git is steered there.
func (g guest) lists(repo string) string { return "git ls-remote '" + g.url + "/git/" + repo + "'" }

// link commits a submodule without fetching it.
func link(t *testing.T, repo, name, url, id string) {
	t.Helper()
	run(t, repo, "config", "--file=.gitmodules", "submodule."+name+".path", name)
	run(t, repo, "config", "--file=.gitmodules", "submodule."+name+".url", url)
	run(t, repo, "update-index", "--add", "--cacheinfo", "160000,"+id+","+name)
	run(t, repo, "add", ".gitmodules")
	run(t, repo, "commit", "--quiet", "--message=link")
}

func head(t *testing.T, repo string) string { t.Helper(); return run(t, repo, "rev-parse", "HEAD") }

const notServed = "execution.repositories, where '**' alone"

func TestAGuestFetchesItsOriginAndCannotPush(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, files{"a": "1"})
	g := nodeWith(t, nil, "**").guest(t, workspace{Repo: repo})
	commit(t, repo, files{"a": "2"})
	run(t, repo, "tag", "--annotate", "--message=v2", "v2")
	run(t, repo, "update-ref", "refs/pull/1/head", run(t, repo, "commit-tree", "-m", "proposed", "HEAD^{tree}"))

	assert.Equal(t, "2v2", g.does("git pull -q; cat a; git tag"))
	assert.Equal(t, "proposed", g.does("git fetch -q origin pull/1/head; git log -1 --format=%s FETCH_HEAD"))
	assert.Equal(t, run(t, repo, "ls-remote", "--symref", "."), g.does("git ls-remote --symref origin"))
	assert.Equal(t, repo, g.does("git config remote.origin.url"))
	g.fails("git push origin HEAD:new", "remote: nothing can be pushed")
	assert.Equal(t, "* trunk", run(t, repo, "branch"))
}

func TestACatchAllRuleServesOnlyTheOriginAndItsSubmodules(t *testing.T) {
	t.Parallel()
	inner, lib, secret, repo := newRepo(t, files{"i": "inner"}), newRepo(t, files{"l": "lib"}), newRepo(t, files{"s": "1"}), newRepo(t, nil)
	link(t, lib, "inner", "../"+filepath.Base(inner), head(t, inner))
	link(t, repo, "lib", lib, head(t, lib))
	link(t, repo, "guessed", secret, head(t, lib))
	other := newRepo(t, files{"o": "1"})
	g := nodeWith(t, nil, "**").guest(t, workspace{Repo: repo})

	// Git would refuse to clone a path that it cannot see.
	assert.Equal(t, "file://"+lib, g.does("git config submodule.lib.url"))
	assert.Equal(t, "libinner", g.does("git submodule -q update --init --recursive lib; cat lib/l lib/inner/i"))
	g.fails(g.lists(secret), "lacks its commit")
	g.fails(g.lists(other), notServed)
	g.fails("git ls-remote git@127.0.0.1:other", notServed)

	// What the agent commits does not count, and what the origin does, does.
	link(t, g.dir, "other", other, head(t, other))
	g.does("git fetch -q")
	g.fails(g.lists(other), notServed)
	link(t, repo, "other", other, head(t, other))
	g.does("git fetch -q --no-recurse-submodules; " + g.lists(other))
}

func TestAFolderGetsOnlyWhatARuleNames(t *testing.T) {
	t.Parallel()
	named, other := newRepo(t, files{"a": "1"}), newRepo(t, files{"a": "2"})
	dir := cloneOf(t, other)
	g := nodeWith(t, nil, named, dir, "**").guest(t, workspace{Dir: dir}, dir)
	g.does("git fetch -q " + named)
	g.fails(g.lists(other), notServed)
	g.fails(g.lists(dir), notServed) // The agent could have it borrow any repository's objects.
}

func TestWithoutANetworkWallOnlyTheGuestKnowsTheWayToItsRelay(t *testing.T) {
	t.Parallel()
	repo, server := newRepo(t, files{"a": "1"}), httptest.NewUnstartedServer(nil)
	defer server.Close()
	g := guest{t: t, dir: t.TempDir(), url: "http://" + server.Listener.Addr().String()}
	relay, err := nodeWith(t, nil, "**").Relay(t.Context(), Guest{Workspace: workspace{Repo: repo}, Folder: g.dir, Proxy: g.url, Settings: t.TempDir()})
	require.NoError(t, err)
	server.Config.Handler, g.env = relay, []string{"PATH=" + os.Getenv("PATH"), "GIT_ALLOW_PROTOCOL=http", relay.Variable()}
	server.Start()
	g.does("git ls-remote " + repo)
	g.fails(g.lists(repo), "not found")
}

func TestAPartialCheckoutFetchesSingleObjectsFromItsPromisor(t *testing.T) {
	t.Parallel()
	upstream := newRepo(t, files{"a": "old"})
	commit(t, upstream, files{"a": "new"})
	run(t, upstream, "config", "uploadpack.allowFilter", "true")
	n := nodeWith(t, nil, "**")
	g := n.guest(t, workspace{Repo: cloneOf(t, upstream, "--filter=blob:none")})
	assert.Equal(t, "old", g.does("git show HEAD~:a"))
	o, err := n.Allow(workspace{Repo: upstream})
	require.NoError(t, err)
	assert.False(t, o.hasCommit(t.Context(), head(t, upstream)), "the node has fetched all of it")
}

// withLFS commits the pointer to a file, and returns the file's id.
func withLFS(t *testing.T, repo, content string) string {
	t.Helper()
	if _, err := exec.LookPath("git-lfs"); err != nil {
		require.Empty(t, os.Getenv("CI"), err)
		t.Skip("install git-lfs to run this test")
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	commit(t, repo, files{
		".gitattributes": "big filter=lfs -text\n",
		"big":            fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", id, len(content)),
	})
	return id
}

const pullLFS = "git lfs install --local >/dev/null; git lfs pull >/dev/null; cat big"

func TestAGuestPullsLFSFilesFromALocalOriginAndCannotUploadAny(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, nil)
	id := withLFS(t, repo, "large")
	g := nodeWith(t, nil, "**").guest(t, workspace{Repo: repo})
	g.fails(pullLFS, "run `git lfs fetch` there")
	write(t, repo, files{filepath.Join(".git/lfs/objects", id[:2], id[2:4], id): "large"})
	assert.Equal(t, "large", g.does(pullLFS))
	g.fails("git lfs push --object-id origin "+id, "nothing can be pushed")
}

func TestTheNodesTokenFetchesForAGuestAndStaysOutside(t *testing.T) {
	t.Parallel()
	const token = "Bearer t0ken"
	repo, lib, public, local := newRepo(t, nil), newRepo(t, files{"l": "lib"}), newRepo(t, files{"p": "1"}), newRepo(t, files{"s": "1"})
	root := filepath.Dir(repo)
	require.NoError(t, os.Rename(public, repo+"-public"))
	id := withLFS(t, repo, "large")
	link(t, repo, "lib", "../"+filepath.Base(lib), head(t, lib))
	link(t, repo, "local", local, head(t, local))
	backend := gitServer(t, root)
	var gone atomic.Bool
	forge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signed := r.Header.Get("Authorization") == token
		switch {
		case strings.Contains(r.URL.Path, "-public"):
			assert.False(t, signed, "the node has fetched what it does not serve")
			backend.ServeHTTP(w, r)
		case !signed, r.URL.Path == "/file" && gone.Load():
			http.NotFound(w, r)
		case r.URL.Path == "/file":
			fmt.Fprint(w, "large")
		case strings.HasSuffix(r.URL.Path, "/objects/batch"):
			w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
			download := map[string]lfsAction{"download": {"http://" + r.Host + "/file?signature=t0ken"}}
			assert.NoError(t, json.NewEncoder(w).Encode(lfsBatch{Objects: []lfsObject{{ID: id, Size: 5, Actions: download}}}))
		default:
			backend.ServeHTTP(w, r)
		}
	}))
	defer forge.Close()
	url := forge.URL + "/" + filepath.Base(repo)
	n := nodeWith(t, []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.extraHeader", "GIT_CONFIG_VALUE_0=Authorization: " + token}, "**")
	g := n.guest(t, workspace{Repo: url})

	assert.Equal(t, "lib", g.does("git fetch -q; git submodule -q update --init lib; cat lib/l"))
	assert.Equal(t, "large", g.does(pullLFS))
	assert.Contains(t, g.does("git ls-remote "+url+"-public"), "refs/heads/trunk")
	g.fails(g.lists(local), notServed)
	gone.Store(true)
	said := g.fails("rm -r .git/lfs/objects; git lfs fetch", "check that the node has git-lfs")
	assert.NotContains(t, said+g.does("git config --list"), "t0ken")
}

func TestAGuestFetchesOverTheNodesSSH(t *testing.T) {
	t.Parallel()
	repo, lib := newRepo(t, nil), newRepo(t, files{"l": "lib"})
	link(t, repo, "lib", "../"+filepath.Base(lib), head(t, lib))
	n := nodeWith(t, []string{"GIT_SSH_VARIANT=simple", `GIT_SSH_COMMAND=f() { sh -c "$2"; }; f`}, "**")
	g := n.guest(t, workspace{Repo: "git@forge.invalid:" + repo})
	assert.Equal(t, "lib", g.does("git pull -q; git submodule -q update --init; cat lib/l"))
}

func TestASubmodulesAddressIsResolvedAsGitDoes(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, nil)
	for _, c := range [][2]string{{"git@host:app.git", "../lib.git"}, {"https://host/a/b/", "../../c/./d/"}, {"/srv/app", "./sub"}, {"git@host:a/b", "../../c"}} {
		link(t, repo, "lib", c[1], strings.Repeat("1", 40))
		run(t, repo, "config", "remote.origin.url", c[0])
		run(t, repo, "submodule", "init")
		assert.Equal(t, run(t, repo, "config", "submodule.lib.url"), resolve(c[0], c[1]))
		run(t, repo, "config", "--remove-section", "submodule.lib")
	}
}
