//go:build linux

package deploy

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m.Run)) }

const shipped = "../../deploy"

// everyone is the mode of the tests' folders, as agents are another user.
const everyone os.FileMode = 0o755

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), everyone))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// tool finds a program in BELAY_DEPLOY_TOOLS or on the PATH, or skips the test.
func tool(t *testing.T, name string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join(os.Getenv("BELAY_DEPLOY_TOOLS"), name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Skipf("%s is not installed", name)
	return ""
}

// try runs a program with only PATH and env, and returns all that it printed.
func try(t *testing.T, env []string, args ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func run(t *testing.T, env []string, args ...string) string {
	t.Helper()
	out, err := try(t, env, args...)
	require.NoError(t, err, "%q: %s", args, out)
	return out
}

func makeCerts(t *testing.T, folder string, hosts ...string) {
	t.Helper()
	tool(t, "openssl")
	run(t, nil, append([]string{shipped + "/nats/make-certs.sh", folder}, hosts...)...)
}
