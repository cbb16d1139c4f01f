package worktree

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/belay-run/belay/internal/git"
)

const leftoversFile = "leftovers"

// leftovers are the files and folders that git ignored until a rewind took the rule back,
// each with the time of that. A rewind must not be what gets a secret stored. So each is
// named as unsaved until it is changed, added, removed or ignored again.
type leftovers map[string]int64

// around returns the leftover that a file is, or lies in, if the file is still as it was.
func (l leftovers) around(sh *shadow, path string) string {
	for name := path; name != "" && len(l) > 0; name = parent(name) {
		if rewound, listed := l[name]; listed {
			if now, err := lstat(sh.abs(path)); err == nil && now.Changed <= rewound {
				return name
			}
		}
	}
	return ""
}

// isLeftover also names it.
func (s *survey) isLeftover(path string) bool {
	name := s.leftovers.around(s.shadow, path)
	if name == "" || s.shadow.holds(s.shadow.abs(path), s.saved(path).ID) {
		return false
	}
	s.omitted.add(fmt.Sprintf("%q", name), "was ignored until a rewind: ignore it again, add it to git, or remove it")
	return true
}

// withLeftovers carries out a rewind. Until that is over, all that was ignored counts as one.
func (s *survey) withLeftovers(ctx context.Context, rewind func() error) error {
	l := leftovers{}
	maps.Copy(l, s.leftovers)
	for _, p := range s.parts {
		ignored, err := p.listIgnored(ctx)
		if err != nil {
			return err
		}
		for _, path := range ignored {
			l[path] = s.began.UnixNano()
		}
	}
	if err := s.shadow.writeNote(leftoversFile, l); err != nil {
		return err
	}
	if err := rewind(); err != nil {
		return err
	}
	still := map[string]bool{}
	for _, p := range s.parts {
		ignored, _ := p.listIgnored(ctx) // The rewind may have removed the repository.
		for _, path := range ignored {
			still[path] = true
		}
	}
	maps.DeleteFunc(l, func(path string, _ int64) bool {
		_, err := lstat(s.shadow.abs(path))
		for path != "" && !still[path] {
			path = parent(path)
		}
		return isGone(err) || path != ""
	})
	return s.shadow.writeNote(leftoversFile, l)
}

// listIgnored names a folder, in place of its files, only if a rule matches the folder.
func (r *repository) listIgnored(ctx context.Context) (paths []string, err error) {
	args := []string{"status", "--porcelain", "-z", "--ignored=matching", "--untracked-files=all", "--no-renames", "--ignore-submodules=all"}
	status, err := r.git.With("GIT_OPTIONAL_LOCKS=0").Output(ctx, append(args, r.pathspec()...)...)
	for _, record := range git.Records(status) {
		if name, ignored := strings.CutPrefix(record, "!! "); ignored {
			paths = append(paths, join(r.path, strings.TrimSuffix(name, "/")))
		}
	}
	return paths, err
}
