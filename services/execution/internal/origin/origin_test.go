package origin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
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

	n := newNode(t, "**")
	for _, c := range []struct{ ref, base, file, branch string }{
		{"", trunk, "trunk", "trunk"},
		{"feature/x", feature, "feature", "feature/x"},
		{"v1", tagged, "tagged", ""},
		{feature[:8], feature, "feature", ""},
		{loose, loose, "loose", ""},
		{"refs/pull/1/head", loose, "loose", ""},
	} {
		dir, at := n.clone(t, contracts.Workspace{Repo: "file://" + repo, Ref: c.ref})
		assert.Equal(t, Start{c.base, c.branch}, at, c.ref)
		assert.Equal(t, c.file, read(dir, "a"), c.ref)
		assert.Equal(t, "file://"+repo, run(t, dir, "remote", "get-url", "origin"))
	}
}

func TestCloneWorksOnceItsCauseIsMended(t *testing.T) {
	t.Parallel()
	ws := contracts.Workspace{Repo: filepath.Join(t.TempDir(), "app"), Ref: "next"}
	require.ErrorContains(t, newNode(t, "/elsewhere").refusal(t, ws), "not among node n1's execution.repositories")
	n := newNode(t, ws.Repo)
	require.ErrorContains(t, n.refusal(t, ws), "could not fetch the repository")
	require.NoError(t, os.Rename(newRepo(t, files{"a": "1"}), ws.Repo))
	require.ErrorContains(t, n.refusal(t, ws), `has no branch, tag or commit "next"`)
	run(t, ws.Repo, "branch", "next")
	origin, err := n.Allow(ws)
	require.NoError(t, err)
	write(t, origin.Dir(), files{"refs/heads/next.lock": ""})
	n.clone(t, ws)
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
	root, secret := t.TempDir(), newRepo(t, files{"a": "1"})
	n := newNode(t, root+"/**")
	require.NoError(t, os.Symlink(secret, filepath.Join(root, "link")))
	require.NoError(t, os.Symlink(secret, filepath.Join(root, "suffix.git")))
	write(t, root, files{"pointer/.git": "gitdir: " + secret + "/.git\n", "suffix/a": ""})
	for _, repo := range []string{
		root + "/link", root + "/suffix", root + "/pointer",
		root + "/../" + filepath.Base(secret), "file://" + root + "/%2e%2e/" + filepath.Base(secret),
	} {
		err := n.refusal(t, contracts.Workspace{Repo: repo})
		assert.ErrorContains(t, err, "execution.repositories", repo)
	}
	run(t, root, "clone", "--bare", secret, "app.git")
	n.clone(t, contracts.Workspace{Repo: root + "/app"})
}

func TestAnotherUsersRepositoryNeedsTheNodesTrust(t *testing.T) {
	t.Parallel()
	n, ws := newNode(t, "**"), contracts.Workspace{Repo: newRepo(t, files{"a": "1"})}
	if err := os.Chown(ws.Repo+"/.git", os.Getuid()+1, -1); err != nil {
		t.Skipf("NOT TESTED, as only root can give a folder away: %v", err)
	}
	if (git.Runner{}).Run(t.Context(), "ls-remote", ws.Repo) == nil {
		t.Skip("NOT TESTED, as this version of git serves anyone's repository")
	}
	require.ErrorContains(t, n.refusal(t, ws), "add it to that user's safe.directory")
	n.Mirrors = New(n.dir, "n1", n.allowed, []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*"})
	n.clone(t, ws)
}

func TestFetchHasTheCredentialsThatTheNodeStartedWith(t *testing.T) {
	t.Parallel()
	repo := newRepo(t, files{"a": "1"})
	backend := gitServer(t, repo)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "s3cret" {
			backend.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Basic")
		http.Error(w, "who is it?", http.StatusUnauthorized)
	}))
	defer server.Close()
	home, n := t.TempDir(), newNode(t, "**")
	start := func(settings string) {
		write(t, home, files{".gitconfig": settings})
		n.Mirrors = New(n.dir, "n1", n.allowed, []string{"HOME=" + home, "GIT_CONFIG_NOSYSTEM=1", "TOKEN=s3cret", "GIT_DIR=/nowhere"})
	}
	ws := contracts.Workspace{Repo: server.URL + "/.git"}

	for _, settings := range []string{
		"",
		"[credential]\nhelper = \"!echo wr0ng; no-such-helper\"",
		"[url \"" + strings.Replace(server.URL, "://", "://me:wr0ng@", 1) + "\"]\ninsteadOf = " + server.URL,
	} {
		start(settings)
		err := n.refusal(t, ws)
		require.ErrorContains(t, err, "the node's git credentials")
		assert.NotContains(t, err.Error(), "wr0ng")
	}

	start("[credential]\nhelper = \"!f() { echo username=me; echo password=$TOKEN; }; f\"")
	marker := filepath.Join(home, "ran")
	write(t, home, files{".gitconfig": "[credential]\nhelper = !touch " + marker})
	n.clone(t, ws)
	assert.NoFileExists(t, marker)
}
