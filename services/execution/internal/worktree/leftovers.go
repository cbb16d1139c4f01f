package worktree

import (
	"context"
	"maps"
	"strings"

	"github.com/belay-run/belay/pkg/git"
)

const leftoversFile = "leftovers"

// leftovers are the files and folders that git ignored when a rewind began, each with
// the time of that. A rewind leaves them, and may take back the rule that ignored them.
// It must not be what gets a secret stored, so each stays out until it is changed or added.
type leftovers map[string]int64

// cover reports whether a file is one of them, and still as it was.
func (l leftovers) cover(sh *shadow, path string) bool {
	for name := path; name != "" && len(l) > 0; name = parent(name) {
		if rewound, listed := l[name]; listed {
			if now, err := lstat(sh.abs(path)); err == nil && now.Changed <= rewound {
				return true
			}
		}
	}
	return false
}

// noteLeftovers must come before a rewind changes anything.
func (s *survey) noteLeftovers(ctx context.Context) error {
	l := leftovers{}
	maps.Copy(l, s.leftovers)
	maps.DeleteFunc(l, func(path string, _ int64) bool {
		_, err := lstat(s.shadow.abs(path))
		return isGone(err)
	})
	for _, p := range s.parts {
		// Unlike ls-files, this names a folder only if a rule matches it.
		status, err := p.git.With("GIT_OPTIONAL_LOCKS=0").Output(ctx, append([]string{"status", "--porcelain", "-z", "--ignored=matching", "--untracked-files=all", "--no-renames", "--ignore-submodules=all"}, p.pathspec()...)...)
		if err != nil {
			return err
		}
		for _, record := range git.Records(status) {
			if name, ignored := strings.CutPrefix(record, "!! "); ignored {
				l[join(p.path, strings.TrimSuffix(name, "/"))] = s.began.UnixNano()
			}
		}
	}
	return s.shadow.writeNote(leftoversFile, l)
}
