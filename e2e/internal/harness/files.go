package harness

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// AnyRepository is the setting, under execution, that allows what [Repository] makes.
const AnyRepository = `repositories: [{url: "**"}]`

// Sh runs a script in a folder, and returns what it printed. Git has an author
// there, and none of the user's settings, and leaves nothing at work in the background.
func Sh(tb testing.TB, dir, script string, args ...string) string {
	tb.Helper()
	cmd := exec.CommandContext(context.Background(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=maintenance.auto", "GIT_CONFIG_VALUE_0=false",
		"GIT_AUTHOR_NAME=Ann", "GIT_AUTHOR_EMAIL=ann@example.com", "GIT_COMMITTER_NAME=Ann", "GIT_COMMITTER_EMAIL=ann@example.com",
	}
	output, err := cmd.CombinedOutput()
	require.NoError(tb, err, "%s\n%s", script, output)
	return strings.TrimSpace(string(output))
}

// Repository returns a new repository, whose branch main has the files that a script makes.
func Repository(tb testing.TB, script string) string {
	tb.Helper()
	dir, err := filepath.EvalSymlinks(tb.TempDir())
	require.NoError(tb, err)
	Sh(tb, dir, script+"\ngit init -q -b main; git add -A; git commit -qm first")
	return dir
}

// Applied returns the files of a clone to which git has applied patches.
func Applied(tb testing.TB, repository string, patches ...string) map[string]string {
	tb.Helper()
	dir := tb.TempDir()
	Sh(tb, dir, `git clone -q "$1" clone`, repository)
	for _, patch := range patches {
		require.NoError(tb, os.WriteFile(filepath.Join(dir, "patch"), []byte(patch), 0o600))
		Sh(tb, dir, "git -C clone apply --index ../patch")
	}
	return Files(tb, filepath.Join(dir, "clone"))
}

// Files returns the content of each file under dir but those of its repositories. That
// of a program begins with "(executable) ", and a link has "-> " and its target.
func Files(tb testing.TB, dir string) map[string]string {
	tb.Helper()
	files, tree := map[string]string{}, os.DirFS(dir)
	require.NoError(tb, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git" && entry.IsDir() && name != ".":
			return fs.SkipDir
		case entry.Name() == ".git" || entry.IsDir():
			return nil
		case entry.Type() == fs.ModeSymlink:
			target, err := fs.ReadLink(tree, name)
			files[name] = "-> " + target
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.Mode()&0o100 != 0 {
			files[name] = "(executable) "
		}
		content, err := fs.ReadFile(tree, name)
		files[name] += string(content)
		return err
	}))
	return files
}

// Has reports whether a path lies in the service's data folder.
func (s *Service) Has(path string) bool {
	data, err := filepath.EvalSymlinks(s.Data)
	return err == nil && strings.HasPrefix(path, data+"/")
}

// Wipe gives a service that is down an empty disk.
func (s *Service) Wipe() {
	s.tb.Helper()
	require.Nil(s.tb, s.cmd, "%s is running", s.Name)
	// The shims of a node that was killed may still be writing their records.
	require.Eventually(s.tb, func() bool { return os.RemoveAll(s.Data) == nil }, Patience, pollEvery)
	s.makeData()
}

func (s *Service) makeData() (home, tmp string) {
	home, tmp = filepath.Join(s.Data, "home"), filepath.Join(s.Data, "tmp")
	require.NoError(s.tb, os.MkdirAll(home, 0o700))
	require.NoError(s.tb, os.Mkdir(tmp, 0o700))
	return home, tmp
}

// GitState describes a repository: where HEAD is, what differs from it, its branches,
// tags and stashes, and the same of each submodule.
func GitState(tb testing.TB, dir string) string {
	tb.Helper()
	const describe = `git --no-optional-locks status --porcelain=v2 --branch
git for-each-ref refs/heads refs/tags
git stash list --format='%H %gs'`
	return Sh(tb, dir, describe+"\n"+`git submodule foreach --recursive "$1"`, describe)
}

// Fetched returns a clone of a repository that has fetched a bundle's branches, under their names.
func Fetched(tb testing.TB, repository, bundle string) string {
	tb.Helper()
	dir := tb.TempDir()
	require.NoError(tb, os.WriteFile(filepath.Join(dir, "bundle"), []byte(bundle), 0o600))
	Sh(tb, dir, `git clone -q "$1" clone; git -C clone fetch -q ../bundle 'refs/heads/*:refs/heads/*'`, repository)
	return filepath.Join(dir, "clone")
}
