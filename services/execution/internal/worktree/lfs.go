package worktree

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
)

// Git LFS commits a pointer in place of a file, and keeps the file in the git folder
// until a push. So those that the agent has made are saved beside its commits.

var lfsPointer = regexp.MustCompile(`^version https://git-lfs\.github\.com/spec/v1\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\n`)

// lfsPointers finds the pointers among objects, and returns what each points to.
func lfsPointers(ctx context.Context, sh *shadow, sizes map[string]int64) (map[string]string, error) {
	const shortest, longest = 100, 1024
	var ids []string
	for id, size := range sizes {
		if size >= shortest && size < longest {
			ids = append(ids, id)
		}
	}
	pointers := map[string]string{}
	return pointers, sh.bare().Objects(ctx, ids, func(i int, object io.Reader) error {
		var content strings.Builder
		_, err := io.Copy(&content, object)
		if match := lfsPointer.FindStringSubmatch(content.String()); match != nil {
			pointers[ids[i]] = match[1]
		}
		return err
	})
}

// lfsObject is where a repository keeps what a pointer points to.
func (r *repository) lfsObject(name string) string {
	return filepath.Join(r.dir.Common, fmt.Sprintf("lfs/objects/%.2s/%.2s/%s", name, name[min(2, len(name)):], name))
}

// lfsObjects returns the sizes of the objects that a repository's own commits, index
// and changed files point to, as far as it has them.
func (s *survey) lfsObjects(ctx context.Context, p *part, h checkpoint.Repo) (map[string]int64, error) {
	if _, err := os.Stat(filepath.Join(p.dir.Common, "lfs", "objects")); err != nil {
		return nil, nil //nolint:nilerr // It has none.
	}
	ids, err := objects(ctx, p.pooled(), revisions(h, nil), "--no-object-names")
	if err != nil {
		return nil, err
	}
	for _, staged := range h.Staged {
		ids = append(ids, staged.Entry.ID)
	}
	for path, change := range s.state.Delta {
		if p.files[path] != nil {
			ids = append(ids, change.New.ID)
		}
	}
	sizes, err := s.shadow.bare().Sizes(ctx, slices.DeleteFunc(ids, func(id string) bool { return id == "" }))
	if err != nil {
		return nil, err
	}
	pointers, err := lfsPointers(ctx, s.shadow, sizes)
	found := map[string]int64{}
	for _, name := range pointers {
		if info, err := os.Stat(p.lfsObject(name)); err == nil {
			found[name] = info.Size()
		}
	}
	return found, err
}

// storeLFS writes the objects that have no blob yet to the shadow, and fills in their ids.
func (r *repository) storeLFS(ctx context.Context, blobs map[string]string) error {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(blobs)), func(name string) bool { return blobs[name] != "" })
	files := make([]string, len(names))
	for i, name := range names {
		files[i] = r.lfsObject(name)
	}
	ids, err := r.shadow.store(ctx, files)
	for i, id := range ids {
		blobs[names[i]] = id
	}
	return err
}

// restoreLFS gives the repository the objects that it lacks.
func (r *repository) restoreLFS(ctx context.Context, blobs map[string]string) error {
	var files, ids []string
	for name, id := range blobs {
		if _, err := os.Stat(r.lfsObject(name)); err != nil {
			files, ids = append(files, r.lfsObject(name)), append(ids, id)
		}
	}
	return r.shadow.bare().Objects(ctx, ids, func(i int, content io.Reader) error { return replace(files[i], content) })
}
