package checkpoint

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
)

// compare has git spell out a delta. Every diff, patch and figure comes from here, in a
// repository that git.Bare returned, so no setting can make two of them disagree.
func (d Delta) compare(ctx context.Context, w io.Writer, repo git.Runner, options ...string) error {
	var im git.Import
	layers := d.layers()
	if len(layers) == 0 {
		return nil
	}
	for _, paths := range layers {
		im.Commit("old", "")
		for _, path := range paths {
			im.Set(path, d[path].Old)
		}
		im.Commit("new", "")
		for _, path := range paths {
			im.Set(path, d[path].New)
		}
	}
	commits, err := im.Run(ctx, repo)
	for ; len(commits) > 1 && err == nil; commits = commits[2:] {
		err = repo.Pipe(ctx, w, "", slices.Concat([]string{"diff-tree", "-r", "--find-renames"}, options, commits[:2])...)
	}
	return err
}

// layers sorts the paths by how many changed submodule links they lie under, as no
// tree can have both a link and the files beneath it. In a layer, a folder's files come
// after a file of the same name.
func (d Delta) layers() (layers [][]string) {
	for _, name := range slices.Sorted(maps.Keys(d)) {
		depth := 0
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if d[dir].isLink() {
				depth++
			}
		}
		for len(layers) <= depth {
			layers = append(layers, nil)
		}
		layers[depth] = append(layers[depth], name)
	}
	return layers
}

// Measure lists the files of a delta, with the lines added and removed. Repo must be
// one that git.Bare returned.
func (d Delta) Measure(ctx context.Context, repo git.Runner) ([]contracts.FileChange, error) {
	var out strings.Builder
	err := d.compare(ctx, &out, repo, "--numstat", "-z")
	return parseNumstat(out.String()), err
}

func parseNumstat(out string) []contracts.FileChange {
	files := []contracts.FileChange{}
	for records := git.Records(out); len(records) > 0; records = records[1:] {
		added, rest, _ := strings.Cut(records[0], "\t")
		removed, path, _ := strings.Cut(rest, "\t")
		if path == "" && len(records) > 2 { // A rename's two paths follow.
			path, records = records[2], records[2:]
		}
		file := contracts.FileChange{Path: path, Binary: added == "-"}
		if !file.Binary {
			file.Added, _ = strconv.Atoi(added)
			file.Removed, _ = strconv.Atoi(removed)
		}
		files = append(files, file)
	}
	return files
}

// then returns the delta of d followed by next.
func (d Delta) then(next Delta) Delta {
	both := Delta{}
	maps.Copy(both, d)
	for path, change := range next {
		if earlier, changed := d[path]; changed {
			change.Old = earlier.Old
		}
		both.Set(path, change.Old, change.New)
	}
	return both
}
