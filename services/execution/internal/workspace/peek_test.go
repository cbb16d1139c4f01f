package workspace

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// requirePeek expects for each name the file's text, or else why that is withheld.
func requirePeek(t *testing.T, f *Folder, plans string, want files) {
	t.Helper()
	names := slices.Sorted(maps.Keys(want))
	paths := slices.Clone(names)
	for i, name := range names {
		if !filepath.IsAbs(name) {
			paths[i] = f.path + "/" + name
		}
	}
	seen, err := f.Peek(t.Context(), paths, plans)
	require.NoError(t, err)
	got := files{}
	for i, file := range seen {
		got[names[i]] = file.Text + file.Withheld
		if file.Private {
			got[names[i]] += ", private"
		}
	}
	require.Equal(t, want, got)
}

func TestAPeekReadsOnlyWhatACheckpointWouldShow(t *testing.T) {
	n, outside := newNode(t), t.TempDir()
	dir := newRepo(t, files{"tracked.env": "tracked", "overlooked": "old", "belay.yaml": "SECRET"})
	n.Confine(nil, func() []string { return []string{filepath.Join(dir, "belay.yaml")} })
	f := n.open(t, contracts.Workspace{Dir: dir}, wire.Place{})
	run(t, dir, "update-index", "--skip-worktree", "overlooked")
	run(t, dir, "init", "--quiet", "nested")
	write(t, outside, files{"key": "SECRET", "plans/plan": "plan"})
	write(t, dir, files{
		".gitignore": "*.env\n", ".gitattributes": "vault filter=crypt\n", "nested/.git/info/exclude": "own\n",
		"new": "new", "a.env": "SECRET", "nested/b.env": "SECRET", "nested/own": "SECRET", "nested/plain": "plain", "vault": "SECRET",
		"overlooked": "SECRET", "binary": "a\x00", "latin": "\xe9", "huge": strings.Repeat("x", 4<<20+1),
	})
	require.NoError(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	for link, target := range map[string]string{
		dir + "/to-new": "new", dir + "/to-env": "a.env", dir + "/to-outside": outside, outside + "/plans/link": "../key",
	} {
		require.NoError(t, os.Symlink(target, link))
	}

	const isIgnored, isOutside = "git ignores it, private", "it lies outside the workspace, private"
	requirePeek(t, f, outside+"/plans", files{
		"new": "new", "to-new": "new", "tracked.env": "tracked", "nested/plain": "plain", "missing": "", outside + "/plans/plan": "plan",
		"a.env": isIgnored, "to-env": isIgnored, "nested/b.env": isIgnored, "nested/own": isIgnored,
		"belay.yaml":  "it is hidden from agents, private",
		".git/config": "it is git's own, private",
		"vault":       "git has a filter for it, which may keep it secret, private",
		"overlooked":  "git is told to overlook its changes, private",

		outside + "/key": isOutside, "to-outside/key": isOutside, outside + "/plans/link": isOutside, outside + "/plans/../key": isOutside,
		"fifo": "it is no ordinary file", "binary": "it is not UTF-8 text", "latin": "it is not UTF-8 text", "huge": "it is too large",
	})
}

func TestAPeekObeysIgnoreRulesWithoutARepository(t *testing.T) {
	f := newNode(t).open(t, contracts.Workspace{}, wire.Place{})
	write(t, f.path, files{".gitignore": ".env\n", ".env": "SECRET", "notes": "notes"})
	requirePeek(t, f, "", files{".env": "git ignores it, private", "notes": "notes"})
}

func TestAPeekThatGitHoldsUpEnds(t *testing.T) {
	dir := newRepo(t, nil)
	f := newNode(t).open(t, contracts.Workspace{Dir: dir}, wire.Place{})
	write(t, dir, files{"notes": "notes"})
	require.NoError(t, syscall.Mkfifo(dir+"/.gitignore", 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := f.Peek(ctx, []string{f.path + "/notes"}, "")
	assert.ErrorIs(t, err, context.DeadlineExceeded)

	remove(t, dir, ".gitignore")
	requirePeek(t, f, "", files{"notes": "notes"})
}
