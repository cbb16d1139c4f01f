package origin

import (
	"net/http"
	"net/http/cgi" //nolint:gosec // It serves git's own backend to a test.
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

type node struct{ *Mirrors }

func newNode(tb testing.TB, pattern string) node {
	tb.Helper()
	return node{New(tb.TempDir(), "n1", []config.Repository{{URL: pattern}}, []string{"GIT_CONFIG_NOSYSTEM=1"})}
}

// clone makes a new workspace, and checks out its files.
func (n node) clone(tb testing.TB, ws contracts.Workspace) (dir string, at Start) {
	tb.Helper()
	return n.cloneAt(tb, ws, contracts.Checkpoint{})
}

func (n node) cloneAt(tb testing.TB, ws contracts.Workspace, known contracts.Checkpoint) (dir string, at Start) {
	tb.Helper()
	origin, err := n.Allow(ws)
	require.NoError(tb, err)
	dir = tb.TempDir()
	at, err = origin.Clone(tb.Context(), dir, known)
	require.NoError(tb, err)
	require.NoFileExists(tb, filepath.Join(dir, ".git", "index"))
	run(tb, dir, "fsck", "--no-dangling")
	run(tb, dir, "reset", "--quiet", "--hard")
	if at.Commit != "" {
		require.Equal(tb, at.Commit, run(tb, dir, "rev-parse", "HEAD"))
		require.Equal(tb, at.Branch, run(tb, dir, "branch", "--show-current"))
	}
	return dir, at
}

// refusal returns why a workspace cannot be cloned.
func (n node) refusal(tb testing.TB, ws contracts.Workspace) error {
	tb.Helper()
	origin, err := n.Allow(ws)
	if err == nil {
		_, err = origin.Clone(tb.Context(), tb.TempDir(), contracts.Checkpoint{})
	}
	return err
}

// gitServer serves the repositories under root.
func gitServer(tb testing.TB, root string) http.Handler {
	tb.Helper()
	return &cgi.Handler{
		Path: filepath.Join(run(tb, root, "--exec-path"), "git-http-backend"),
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"},
	}
}

func read(dir, name string) string { return gitdir.ReadSmall(filepath.Join(dir, name)) }

// run is git as a person would use it, which fetches what a partial clone lacks.
func run(tb testing.TB, dir string, args ...string) string {
	tb.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(tb.Context(), "git", append([]string{"-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "maintenance.auto=false"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	out, err := cmd.Output()
	require.NoError(tb, err, "git %s: %s", args, &stderr)
	return strings.TrimSuffix(string(out), "\n")
}

type files map[string]string

func write(tb testing.TB, dir string, content files) {
	tb.Helper()
	for name, text := range content {
		path := filepath.Join(dir, name)
		require.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
	}
}

func commit(tb testing.TB, dir string, content files) string {
	tb.Helper()
	write(tb, dir, content)
	run(tb, dir, "add", "--force", ".")
	run(tb, dir, "commit", "--quiet", "--message=work")
	return run(tb, dir, "rev-parse", "HEAD")
}

func newRepo(tb testing.TB, content files, options ...string) string {
	tb.Helper()
	dir := disk.Resolved(tb.TempDir())
	run(tb, dir, append([]string{"init", "--quiet", "--initial-branch=trunk"}, options...)...)
	if content != nil {
		commit(tb, dir, content)
	}
	return dir
}
