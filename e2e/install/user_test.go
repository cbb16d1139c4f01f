package install

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const nobody = 65534

// shell runs scripts in a folder.
type shell struct {
	dir string
	env []string
	// as is nil for the test's own user.
	as *syscall.Credential
}

// run returns what a script prints, and fails the test if any of its commands fails.
func (s shell) run(t *testing.T, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute) // It may have all of Belay to compile.
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "sh", "-euc", script)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.SysProcAttr = s.dir, s.env, &stderr, &syscall.SysProcAttr{Credential: s.as}
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", script, out, &stderr)
	return strings.TrimSpace(string(out))
}

// developer has the test's own environment, with Go and its caches.
func developer(dir string, env ...string) shell {
	return shell{dir: dir, env: append(os.Environ(), env...)}
}

// publicFolder is a temporary folder that every user can enter, unlike t.TempDir.
func publicFolder(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "belay-install-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755)) //nolint:gosec // Another user runs what is in it.
	return dir
}

// doesItsJob has the belay in bin change a repository, for a user who has nothing
// but an empty home. If the test is root, that user is nobody.
func doesItsJob(t *testing.T, bin, version string) {
	t.Helper()
	home, uid := publicFolder(t), os.Getuid()
	user := shell{dir: home, env: []string{"HOME=" + home, "PATH=" + bin + ":/usr/local/bin:/usr/bin:/bin"}}
	if uid == 0 {
		uid, user.as = nobody, &syscall.Credential{Uid: nobody, Gid: nobody}
		require.NoError(t, os.Chown(home, nobody, nobody))
	}
	require.Equal(t, "belay "+version, user.run(t, "belay --version"))

	user.run(t, `git init -q project && cd project && echo first >notes.txt && git add . &&
		git -c user.name=user -c user.email=user@example.com commit -qm first`)
	user.dir = filepath.Join(home, "project")
	said := user.run(t, `echo y | belay run 'echo "by $(id -u)" | tee -a notes.txt' --agent shell --repo . --thread try --stdin answers`)
	require.Contains(t, said, "by "+strconv.Itoa(uid))
	require.Contains(t, user.run(t, "belay audit"), "allowed")
	require.Contains(t, user.run(t, "belay diff try"), "\n+by "+strconv.Itoa(uid))
	require.Equal(t, "first", user.run(t, "cat notes.txt"), "the thread has a checkout of its own")
	user.run(t, "belay verify")
}
