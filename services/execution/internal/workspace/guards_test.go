package workspace

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// plant leaves, in every place that an agent can write to, what would have git make
// the returned file. Only a filter that a worker runs does not.
func plant(t *testing.T, gitDirs ...string) (marker string) {
	t.Helper()
	marker = filepath.Join(t.TempDir(), "ran")
	body := "echo \"$0 $*\" >>'" + marker + "'"
	program := script(t, marker+".sh", body)
	filter := script(t, marker+"-filter.sh", `[ "$`+inWorker+`" ] || `+body+"\nexec tr a-z A-Z")
	for _, dir := range gitDirs {
		for _, hook := range []string{"post-index-change", "reference-transaction", "post-checkout"} {
			script(t, filepath.Join(dir, "hooks", hook), body)
		}
		for _, key := range []string{"core.fsmonitor", "diff.x.textconv", "diff.external"} {
			run(t, dir, "config", "--file=config", key, program)
		}
		for _, key := range []string{"filter.x.clean", "filter.x.smudge"} {
			run(t, dir, "config", "--file=config", key, filter)
		}
	}
	return marker
}

func TestOfWhatAnAgentWroteOnlyFiltersRunAndOnlyInAWorker(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"repo", "dir"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			tracked := files{"a": "1\n", ".gitattributes": "a filter=x diff=x\n"}
			repo := newRepo(t, nil)
			require.NoError(t, os.Rename(newRepo(t, tracked), filepath.Join(repo, "sub")))
			commit(t, repo, tracked)
			n, ws := newNode(t), contracts.Workspace{Dir: repo}
			if kind == "repo" {
				ws = contracts.Workspace{Repo: repo}
			}
			f := n.open(t, ws, wire.Place{})
			dir := f.Path()
			gitDirs := []string{dir + "/.git", dir + "/sub/.git", dir + "/nested/.git", f.shadow}
			if kind == "repo" {
				run(t, dir, "clone", filepath.Join(repo, "sub"), "sub")
				commit(t, repo, files{"b": "for the mirror to fetch"})
				gitDirs = append(gitDirs, f.origin.Dir())
			}
			require.NoError(t, os.Rename(newRepo(t, tracked), filepath.Join(dir, "nested")))
			marker := plant(t, gitDirs...)

			write(t, dir, files{"a": "top\n", "sub/a": "sub\n", "nested/a": "nested\n"})
			taken := take(t, f)
			var patch strings.Builder
			require.NoError(t, f.Patch(t.Context(), &patch, contracts.Changes{Checkpoint: taken.Checkpoint}))
			for _, filtered := range []string{"+TOP", "+SUB", "+NESTED"} {
				assert.Contains(t, patch.String(), filtered)
			}
			take(t, n.open(t, ws, wire.Place{Generation: 1, Checkpoint: taken.Checkpoint}))
			take(t, n.open(t, ws, wire.Place{Owner: "c1"}))
			assert.Empty(t, gitdir.ReadSmall(marker))
		})
	}
}
