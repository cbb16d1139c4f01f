package origin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/git"
)

// promisorRepo returns a repository that serves partial clones. Its file a was "1", and is "2".
func promisorRepo(tb testing.TB, options ...string) string {
	tb.Helper()
	repo := newRepo(tb, files{"a": "1", "sub/b": "1"}, options...)
	commit(tb, repo, files{"a": "2", "sub/b": "2"})
	run(tb, repo, "config", "uploadpack.allowFilter", "true")
	return repo
}

// lacks lists the objects of HEAD's history that a repository does not have.
func lacks(tb testing.TB, repo string) []string {
	tb.Helper()
	return strings.Fields(run(tb, repo, "rev-list", "--quiet", "--objects", "--missing=print", "HEAD"))
}

func TestAPartialSourceGivesAPartialClone(t *testing.T) {
	t.Parallel()
	for filter, format := range map[string]string{"blob:none": git.SHA1, "tree:0": git.SHA1, "blob:limit=1": git.SHA256} {
		t.Run(filter, func(t *testing.T) {
			t.Parallel()
			repo := t.TempDir() + `/a:"b"`
			require.NoError(t, os.Rename(cloneOf(t, promisorRepo(t, "--object-format="+format), "--filter="+filter), repo))
			head := commit(t, repo, files{"c": "never pushed"})
			run(t, repo, "tag", "--annotate", "--message=v1", "v1")
			run(t, repo, "branch", "topic")
			write(t, repo, files{"c": "stashed"})
			run(t, repo, "stash")
			gaps := lacks(t, repo)
			require.NotEmpty(t, gaps)

			n, ws := newNode(t, repo), workspace{Repo: repo}
			dir, at := n.clone(t, ws)
			assert.Equal(t, Start{head, "trunk"}, at)
			assert.Equal(t, "never pushed", read(dir, "c"))
			assert.ElementsMatch(t, gaps, lacks(t, dir))
			assert.ElementsMatch(t, gaps, lacks(t, repo))
			assert.NotContains(t, run(t, dir, "cat-file", "--batch-all-objects", "--batch-check"), run(t, repo, "rev-parse", "stash:c"))
			assert.Equal(t, "v1", run(t, dir, "describe"))
			run(t, dir, "gc")
			assert.Equal(t, "1", run(t, dir, "show", "HEAD~2:a"))

			// What the source gains later reaches the next clone.
			run(t, repo, "log", "--patch")
			run(t, repo, "branch", "--move", "topic", "topic/next")
			dir, _ = n.clone(t, workspace{Repo: repo, Ref: "topic/next"})
			assert.Empty(t, lacks(t, dir))
		})
	}
}

func TestOtherRefsOfAPartialSource(t *testing.T) {
	t.Parallel()
	upstream := promisorRepo(t)
	run(t, upstream, "checkout", "-b", "other")
	other := commit(t, upstream, files{"a": "other"})
	n, repo := newNode(t, "**"), cloneOf(t, upstream, "--filter=blob:none", "--sparse", "--branch=trunk")
	dir, at := n.clone(t, workspace{Repo: repo, Ref: "origin/other"})
	assert.Equal(t, Start{Commit: other}, at)
	assert.Equal(t, "other 2", read(dir, "a")+" "+read(dir, "sub/b"))
	for _, ref := range []string{"nothing", strings.Repeat("1", 40)} {
		assert.ErrorContains(t, n.refusal(t, workspace{Repo: repo, Ref: ref}), "has no branch, tag or commit")
	}
}

func TestASourceThatIsNoLongerPartialFillsTheMirror(t *testing.T) {
	t.Parallel()
	upstream := promisorRepo(t)
	n, ws := newNode(t, "**"), workspace{Repo: cloneOf(t, upstream, "--filter=blob:none")}
	n.clone(t, ws)
	require.NoError(t, os.RemoveAll(ws.Repo))
	require.NoError(t, os.Rename(upstream, ws.Repo))
	dir, _ := n.clone(t, ws)
	assert.Empty(t, lacks(t, dir))
}

func TestAPromisorsURLLosesItsSecrets(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{ //nolint:gosec // They are made up.
		"https://me:s3@cret@example.com/app?token=s3cret": "https://example.com/app",
		"https://s3cret@example.com:8443/app":             "https://example.com:8443/app",
		"https://me:s3/cret@example.com/app":              "",
		"ssh://git:s3cret@example.com/app":                "ssh://git@example.com/app",
		"git@example.com:team/app":                        "git@example.com:team/app",
		"ext::sh -c s3cret":                               "",
	} {
		assert.Equal(t, want, shareable(address))
	}
	repo := cloneOf(t, promisorRepo(t), "--filter=blob:none")
	run(t, repo, "remote", "set-url", "origin", "https://me:s3cret@example.com/app")
	dir, _ := newNode(t, "**").clone(t, workspace{Repo: repo})
	assert.Equal(t, "https://example.com/app", run(t, dir, "remote", "get-url", "promisor-1"))
}

func TestNothingOfASourcesRuns(t *testing.T) {
	t.Parallel()
	for _, filter := range []string{"--no-filter", "--filter=blob:none"} {
		repo, scratch := cloneOf(t, promisorRepo(t), filter), t.TempDir()
		program := filepath.Join(scratch, "program")
		require.NoError(t, os.WriteFile(program, []byte("#!/bin/sh\necho \"$0 $*\" >>'"+scratch+"/ran'\nexit 1\n"), 0o700)) //nolint:gosec // It is a program.
		run(t, repo, "checkout", "--detach")
		commit(t, repo, files{".gitattributes": "* filter=x"})
		for _, hook := range []string{"reference-transaction", "post-checkout", "post-index-change", "pre-auto-gc"} {
			require.NoError(t, os.MkdirAll(repo+"/.git/hooks", 0o700))
			require.NoError(t, os.Symlink(program, repo+"/.git/hooks/"+hook))
		}
		for _, key := range []string{"remote.origin.uploadpack", "uploadpack.packObjectsHook", "core.alternateRefsCommand", "filter.x.smudge", "core.fsmonitor"} {
			run(t, repo, "config", key, program)
		}
		n := newNode(t, "**")
		n.clone(t, workspace{Repo: repo})
		// Only a fetch could find out about an object that the source lacks.
		absent := strings.Repeat("1", 40)
		require.Error(t, n.refusal(t, workspace{Repo: repo, Ref: absent}))
		write(t, repo, files{".git/refs/tags/absent": absent + "\n"})
		_ = n.refusal(t, workspace{Repo: repo}) // Some versions of git pass over such a tag.
		assert.Empty(t, read(scratch, "ran"), filter)
	}
}
