//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

func TestMain(m *testing.M) {
	os.Exit(realagents.Isolate(func() int { return harness.Main(m.Run) }, harness.BinVariable))
}

// asEachUser runs a test with a node that is the test's own user and, if that is root, with one that is not.
func asEachUser(t *testing.T, test func(t *testing.T, unprivileged bool)) {
	t.Helper()
	realagents.RequireIsolation(t)
	t.Parallel()
	t.Run("ordinary user", func(t *testing.T) { t.Parallel(); test(t, true) })
	if os.Geteuid() == 0 {
		t.Run("root", func(t *testing.T) { t.Parallel(); test(t, false) })
	}
}

// say has the shell agent run a script, and returns its output.
func say(thread *harness.Thread, script string) string {
	run := thread.Send(script).Run
	thread.RequireEnd(run, contracts.RunCompleted)
	return harness.Await[*contracts.ToolEnded](thread, harness.InRun(run)).Output
}

func put(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700)) //nolint:gosec // Some are programs.
	return path
}
