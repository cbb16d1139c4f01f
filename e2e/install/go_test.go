package install

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/belay-run/belay"

func TestWithGoInstall(t *testing.T) {
	t.Parallel()
	// A version of its own cannot be mistaken for a release, or for an earlier test's.
	version, repository, bin := "v0.0.1-test"+strings.ToLower(rand.Text()), t.TempDir(), publicFolder(t)
	developer("../..", "INTO="+repository).run(t, `git ls-files --cached --others --exclude-standard |
		while read -r file; do [ ! -e "$file" ] || echo "$file"; done | tar -cf - -T - | tar -xf - -C "$INTO"`)
	plainGit := []string{"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1"}
	developer(repository, plainGit...).run(t, `git init -q && git add . &&
		git -c user.name=user -c user.email=user@example.com commit -qm release && git tag `+version)

	// Go's build cache knows a dependency by its path, so with a module cache of the
	// test's own, every one would be compiled again.
	forgetModule(t, developer(".").run(t, "go env GOMODCACHE"), version)
	developer("../..", "GOWORK=off").run(t, "go list -deps ./services/cli/cmd/belay") // This downloads what the cache lacks.
	developer(bin, append(plainGit,
		"GOBIN="+bin, "GOPRIVATE=github.com/belay-run", "GOPROXY=off", "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	)...).run(t, "umask 022 && go install "+module+"/services/cli/cmd/belay@"+version)

	doesItsJob(t, bin, version)
}

// forgetModule removes from the module cache, once the test is over, what it has
// gained of Belay.
func forgetModule(t *testing.T, cache, version string) {
	t.Helper()
	traces := func() (paths []string) {
		for _, pattern := range []string{
			"github.com/belay-run", module + "@" + version,
			"cache/download/github.com/belay-run", "cache/download/" + module + "/@v/" + version + ".*",
		} {
			found, _ := filepath.Glob(filepath.Join(cache, pattern))
			paths = append(paths, found...)
		}
		// Each clone has a hash for its name, and its address in a file beside it.
		clones, _ := filepath.Glob(filepath.Join(cache, "cache/vcs/*.info"))
		for _, info := range clones {
			if address, _ := os.ReadFile(info); strings.HasSuffix(string(address), "https://"+module) {
				clone := strings.TrimSuffix(info, ".info")
				paths = append(paths, clone, clone+".lock", info)
			}
		}
		return paths
	}
	before := traces()
	t.Cleanup(func() {
		for _, path := range slices.DeleteFunc(traces(), func(path string) bool { return slices.Contains(before, path) }) {
			// Go makes a module's folders read-only.
			_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					err = os.Chmod(name, 0o700) //nolint:gosec // It is a folder of the test's own.
				}
				return err
			})
			require.NoError(t, os.RemoveAll(path))
		}
	})
}
