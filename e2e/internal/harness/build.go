package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// BinVariable names a folder with Belay's programs. Without it, they are built.
const BinVariable = "BELAY_BIN"

const module = "github.com/belay-run/belay"

// built is the folder for what this test binary builds.
var built string

// Main runs the tests, and removes the programs that were built for them.
func Main(run func() int) int {
	var err error
	if built, err = os.MkdirTemp("", "belay-bin-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(built)
	return run()
}

var buildBelay = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv(BinVariable); dir != "" {
		return filepath.Abs(dir)
	}
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	return built, build(fmt.Sprint("-race=", race), module+"/services/...")
})

var buildServer = sync.OnceValue(func() error { return build("github.com/nats-io/nats-server/v2") })

func build(args ...string) error {
	if built == "" {
		return fmt.Errorf("TestMain does not call harness.Main, so there is no folder for %s", args[len(args)-1])
	}
	args = append([]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", built + "/"}, args...)
	if out, err := exec.CommandContext(context.Background(), "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("go %v: %w\n%s", args, err, out)
	}
	return nil
}

// Binary returns the path of one of Belay's programs, such as belay or belay-dispatch.
func Binary(tb testing.TB, name string) string {
	tb.Helper()
	dir, err := buildBelay()
	require.NoError(tb, err)
	path := filepath.Join(dir, name)
	require.FileExists(tb, path)
	return path
}

// programOf is Binary, unless release names the folder of another release.
func programOf(tb testing.TB, release, name string) string {
	tb.Helper()
	if release == "" {
		return Binary(tb, name)
	}
	return filepath.Join(release, name)
}

var programs sync.Map

// Program builds a program in this module, given its folder, and returns its path.
// It is not under test, and starts faster without the race detector.
func Program(tb testing.TB, folder string) string {
	tb.Helper()
	once, _ := programs.LoadOrStore(folder, sync.OnceValue(func() error { return build(module + "/e2e/" + folder) }))
	require.NoError(tb, once.(func() error)())
	return filepath.Join(built, filepath.Base(folder))
}

// ServerBinary returns the path of nats-server, for a test that runs it as a process.
func ServerBinary(tb testing.TB) string {
	tb.Helper()
	require.NoError(tb, buildServer())
	return filepath.Join(built, "nats-server")
}
