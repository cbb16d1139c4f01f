package workspace

import (
	"net/http"
	"net/http/cgi" //nolint:gosec // It serves git's own backend to a test.
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/config"
	"github.com/belay-run/belay/pkg/wire"
)

func TestRefs(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, nil)
	tagged := commit(t, repo, files{"a": "tagged"})
	run(t, repo, "tag", "--annotate", "--message=v1", "v1")
	run(t, repo, "checkout", "--detach")
	loose := commit(t, repo, files{"a": "loose"})
	run(t, repo, "update-ref", "refs/pull/1/head", loose)
	run(t, repo, "checkout", "-b", "feature/x", "trunk")
	feature := commit(t, repo, files{"a": "feature"})
	run(t, repo, "checkout", "trunk")
	trunk := commit(t, repo, files{"a": "trunk"})

	n := newNode(t)
	for _, c := range []struct{ ref, base, file, branch string }{
		{"", trunk, "trunk", "trunk"},
		{"feature/x", feature, "feature", "feature/x"},
		{"v1", tagged, "tagged", ""},
		{feature[:8], feature, "feature", ""},
		{loose, loose, "loose", ""},
		{"refs/pull/1/head", loose, "loose", ""},
	} {
		f := n.open(t, contracts.Workspace{Repo: "file://" + repo, Ref: c.ref}, wire.Place{Owner: c.ref + "."})
		assert.Equal(t, &contracts.Checkpoint{Base: c.base}, f.Prepared(), c.ref)
		assert.Equal(t, files{"a": c.file}, contents(t, f.Path()), c.ref)
		assert.Equal(t, c.branch, run(t, f.Path(), "branch", "--show-current"), c.ref)
		assert.Equal(t, "file://"+repo, run(t, f.Path(), "remote", "get-url", "origin"))
		assert.Empty(t, run(t, f.Path(), "status", "--short"))
	}
}

func TestOpenWorksOnceItsCauseIsMended(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.Repositories = nil
	ws := contracts.Workspace{Repo: filepath.Join(t.TempDir(), "app"), Ref: "next"}
	fails := func(cause string) {
		_, err := n.Open(t.Context(), thread, ws, wire.Place{}, n.store)
		require.ErrorContains(t, err, cause)
		left, _ := os.ReadDir(n.path(workspaces, thread, ""))
		assert.Empty(t, left)
	}
	fails("not among node n1's execution.repositories")
	n.config.Repositories = []config.Repository{{URL: ws.Repo, Setup: "make", PassEnv: []string{"TOKEN"}}}
	fails("could not fetch the repository")
	require.NoError(t, os.Rename(newRepo(t, files{"a": "1"}), ws.Repo))
	fails(`has no branch, tag or commit "next"`)
	run(t, ws.Repo, "branch", "next")
	origin, err := n.allowRepo(ws)
	require.NoError(t, err)
	write(t, n.mirrorDir(origin), files{"refs/heads/next.lock": ""})

	f := n.open(t, ws, wire.Place{})
	command, passEnv := f.Setup()
	assert.Equal(t, "make", command)
	assert.Equal(t, []string{"TOKEN"}, passEnv)
	require.NoError(t, f.SetupDone())
	command, _ = n.open(t, ws, wire.Place{}).Setup()
	assert.Empty(t, command)
	remove(t, f.Path(), "")
	command, _ = n.open(t, ws, wire.Place{}).Setup()
	assert.Equal(t, "make", command)
}

func TestAnEmptyRepository(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, nil)}
	f := n.open(t, ws, wire.Place{})
	assert.Equal(t, &contracts.Checkpoint{}, f.Prepared())
	write(t, f.Path(), files{"a": "1"})
	taken := take(t, f)
	commit(t, ws.Repo, files{"later": "x"})
	moved := n.open(t, ws, wire.Place{Generation: 1, Checkpoint: taken.Checkpoint})
	assert.Equal(t, files{"a": "1"}, contents(t, moved.Path()))
	assert.Equal(t, "?? a", run(t, moved.Path(), "status", "--short"))
}

func TestASubmoduleStaysALink(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, nil)
	require.NoError(t, os.Rename(newRepo(t, files{"a": "1"}), filepath.Join(repo, "sub")))
	commit(t, repo, files{"a": "1"})
	n := newNode(t)
	f := n.open(t, contracts.Workspace{Repo: repo}, wire.Place{})
	assert.Zero(t, take(t, f).Files)
	run(t, f.Path(), "clone", filepath.Join(repo, "sub"), "sub")
	next := commit(t, filepath.Join(f.Path(), "sub"), files{"a": "2"})
	assert.Contains(t, diff(t, n.store.Open, contracts.Changes{Checkpoint: take(t, f).Checkpoint}), "+Subproject commit "+next)
}

func TestPatterns(t *testing.T) {
	t.Parallel()
	const host = "https://example.com/"
	for pattern, addresses := range map[string]map[string]bool{
		"**":              {"git@example.com:a/b": true},
		host + "a/b.git":  {host + "a/b/": true, host + "a/bc": false, "https://exampleXcom/a/b": false},
		host + "a/*":      {host + "a/b.git": true, host + "a/b%20c": true, host + "a/b/c": false, host + "a/..": false, host + "a/b%2Fc": false, host + "a/": false},
		host + "a/**":     {host + "a/b/c": true, host + "ab/c": false, host + "a/../b": false, host + "a/%2E%2e/b": false, host + `a/b\..\..\c`: false},
		"https://*.org/*": {"https://example.org/a": true, "https://example.com#.org/a": false},
		"git@host:*/app":  {"git@host:a/app.git": true, "git@host:../app": false},
	} {
		for address, want := range addresses {
			assert.Equal(t, want, matches(pattern, address), "%s against %s", address, pattern)
		}
	}
}

func TestNoWayOutOfALocalPattern(t *testing.T) {
	t.Parallel()
	n, root, secret := newNode(t), t.TempDir(), newRepo(t, files{"a": "1"})
	n.config.Repositories = []config.Repository{{URL: root + "/**"}}
	require.NoError(t, os.Symlink(secret, filepath.Join(root, "link")))
	require.NoError(t, os.Symlink(secret, filepath.Join(root, "suffix.git")))
	write(t, root, files{"pointer/.git": "gitdir: " + secret + "/.git\n", "suffix/a": ""})
	for _, repo := range []string{
		root + "/link", root + "/suffix", root + "/pointer",
		root + "/../" + filepath.Base(secret), "file://" + root + "/%2e%2e/" + filepath.Base(secret),
	} {
		_, err := n.Open(t.Context(), thread, contracts.Workspace{Repo: repo}, wire.Place{}, n.store)
		assert.ErrorContains(t, err, "execution.repositories", repo)
	}
	run(t, root, "clone", "--bare", secret, "app.git")
	n.open(t, contracts.Workspace{Repo: root + "/app"}, wire.Place{})
}

func TestAnotherUsersRepositoryNeedsTheNodesTrust(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t), contracts.Workspace{Repo: newRepo(t, files{"a": "1"})}
	if err := os.Chown(ws.Repo+"/.git", os.Getuid()+1, -1); err != nil {
		t.Skipf("NOT TESTED, as only root can give a folder away: %v", err)
	}
	_, err := n.Open(t.Context(), thread, ws, wire.Place{}, n.store)
	require.ErrorContains(t, err, "safe.directory")
	n.Keeper = NewKeeper(n.data, "n1", n.config, []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*"})
	n.open(t, ws, wire.Place{})
}

func TestFetchHasTheCredentialsThatTheNodeStartedWith(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, files{"a": "1"})
	backend := &cgi.Handler{
		Path: filepath.Join(run(t, repo, "--exec-path"), "git-http-backend"),
		Env:  []string{"GIT_PROJECT_ROOT=" + repo, "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "s3cret" {
			backend.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Basic")
		http.Error(w, "who is it?", http.StatusUnauthorized)
	}))
	defer server.Close()
	home, n := t.TempDir(), newNode(t)
	start := func(settings string) {
		write(t, home, files{".gitconfig": settings})
		n.Keeper = NewKeeper(n.data, "n1", n.config, []string{"HOME=" + home, "GIT_CONFIG_NOSYSTEM=1", "TOKEN=s3cret", "GIT_DIR=/nowhere"})
	}
	ws := contracts.Workspace{Repo: server.URL + "/.git"}

	for _, settings := range []string{
		"",
		"[credential]\nhelper = \"!echo wr0ng; no-such-helper\"",
		"[url \"" + strings.Replace(server.URL, "://", "://me:wr0ng@", 1) + "\"]\ninsteadOf = " + server.URL,
	} {
		start(settings)
		_, err := n.Open(t.Context(), thread, ws, wire.Place{}, n.store)
		require.ErrorContains(t, err, "the node's git credentials")
		assert.NotContains(t, err.Error(), "wr0ng")
	}

	start("[credential]\nhelper = \"!f() { echo username=me; echo password=$TOKEN; }; f\"")
	marker := filepath.Join(home, "ran")
	write(t, home, files{".gitconfig": "[credential]\nhelper = !touch " + marker})
	assert.Equal(t, files{"a": "1"}, contents(t, n.open(t, ws, wire.Place{}).Path()))
	assert.NoFileExists(t, marker)
}
