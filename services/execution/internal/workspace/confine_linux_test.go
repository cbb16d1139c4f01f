package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/runas"
)

func TestNoCheckpointHasWhatIsHidden(t *testing.T) {
	n, dir := newNode(t), newRepo(t, files{"belay.yaml": "tracked\n"})
	n.config.Hide = []string{filepath.Join(dir, "private")}
	n.Confine(nil, func() []string { return []string{filepath.Join(dir, "belay.yaml"), filepath.Join(dir, "creds")} })
	f := n.open(t, contracts.Workspace{Dir: dir}, wire.Place{})
	write(t, dir, files{"belay.yaml": "SECRET\n", "creds/admin.creds": "SECRET\n", "private/key": "SECRET\n", ".gitignore": "!*\n", "notes": "notes\n"})
	saved := stored(t, n.Kept(thread), take(t, f).Checkpoint)
	require.Contains(t, saved, "notes\n")
	require.NotContains(t, saved, "SECRET")

	for name, cause := range map[string]string{"creds": "Belay's secrets", "private": "execution.hide"} { //nolint:gosec // They are errors.
		_, err := n.Open(t.Context(), thread, contracts.Workspace{Dir: filepath.Join(dir, name)}, wire.Place{}, n.means())
		require.ErrorContains(t, err, cause)
	}
}

// nodeWithUser has agents that run as a user whom the system does not know.
func nodeWithUser(t *testing.T) node {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	user, err := runas.Lookup("54321")
	require.NoError(t, err)
	n := newNode(t)
	n.Confine(user, n.secrets)
	require.NoError(t, user.Admit(filepath.Dir(n.data), n.data))
	return n
}

func TestACheckoutBecomesTheUsersAndNothingElseDoes(t *testing.T) {
	n, rootOnly := nodeWithUser(t), filepath.Join(t.TempDir(), "key")
	write(t, "/", files{rootOnly: "SECRET\n"})
	repo := newRepo(t, nil)
	require.NoError(t, os.Symlink(rootOnly, filepath.Join(repo, "link")))
	commit(t, repo, files{"src/main.go": "one\n"})
	ws := contracts.Workspace{Repo: repo}
	f := n.open(t, ws, wire.Place{})

	require.NoError(t, n.user.Do(func() error { return os.WriteFile(filepath.Join(f.path, "src/main.go"), []byte("two\n"), 0o600) }))
	agent := exec.CommandContext(t.Context(), "git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--all", "--message=work")
	agent.Dir, agent.Env, agent.SysProcAttr = f.path, []string{}, &syscall.SysProcAttr{Credential: &n.user.Credential}
	require.NoError(t, agent.Run())
	taken := take(t, f)
	require.Equal(t, 1, taken.Files)
	require.ErrorIs(t, n.user.Do(func() error { return readable(f.stateFile) }), os.ErrPermission)
	for _, outside := range []string{rootOnly, filepath.Join(n.data, mirrors)} {
		require.NoError(t, filepath.Walk(outside, func(path string, info os.FileInfo, err error) error {
			require.False(t, err == nil && n.user.Owns(info), path)
			return err
		}))
	}

	other := node{nodeWithUser(t).Keeper, n.store, n.home}
	restored := other.open(t, ws, wire.Place{Checkpoint: taken.Checkpoint})
	require.Equal(t, contents(t, f.path), contents(t, restored.path))
	require.NoError(t, other.user.Do(func() error { return os.Remove(filepath.Join(restored.path, "src/main.go")) }))
	require.Equal(t, 1, take(t, restored).Files)
}

func TestACheckpointReadsNoMoreThanTheUserCan(t *testing.T) {
	n, rootOnly := nodeWithUser(t), t.TempDir()
	write(t, rootOnly, files{"key": "SECRET\n"})
	f := n.open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.path, files{"notes": "notes\n"})
	require.NoError(t, n.user.Give(f.path))
	require.NoError(t, os.Link(filepath.Join(rootOnly, "key"), filepath.Join(f.path, "linked")))
	taken := take(t, f)
	require.Equal(t, `"linked" cannot be read: permission denied`, taken.Omitted)
	saved := stored(t, n.store.Open, taken.Checkpoint)
	require.Contains(t, saved, "notes\n")
	require.NotContains(t, saved, "SECRET")
}
