package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// placeholder is an index entry for no file. Git looks into a nested repository only
// if the index has something beneath it.
const (
	placeholder     = ".belay-placeholder"
	placeholderInfo = "100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t"
)

var globCharacter = regexp.MustCompile(`[*?\[\\]`)

// stage brings the index draft up to date with the folder, and returns its tree.
// It avoids git add, status and diff, which run git inside nested repositories,
// with the settings that an agent left there.
func (f *Folder) stage(ctx context.Context, repo git.Runner, s state, draft string) (string, error) {
	top := cmp.Or(s.Top, f.path)
	hidden := f.keeper.hiddenIn(f.path)
	list, err := f.listCommand(top, hidden)
	if err != nil {
		return "", err
	}
	prefix, _ := disk.Within(top, f.path)
	inside, err := f.asAgent(over(repo, top, f.path, draft))
	if err != nil {
		return "", err
	}
	seen := survey{root: f.path, hidden: hidden, entered: map[string]bool{}, plain: map[string]bool{".": true}}
	for first := true; ; first = false {
		listing, err := inside.Output(ctx, list...)
		if err != nil {
			return "", err
		}
		// A baseline has no tree yet.
		if first && listing == "" && s.Tree != "" {
			return s.Tree, vouch(draft)
		}
		var found findings
		err = f.keeper.user.Do(func() (err error) {
			found, err = seen.sort(ctx, listing)
			return err
		})
		if err != nil {
			return "", err
		}
		if limit := int64(f.keeper.config.MaxCheckpoint); limit > 0 && seen.total > limit {
			return "", fmt.Errorf("the files to save have %s, over the limit of %s; the largest is %q (%s): remove such files, list them in .gitignore, or raise execution.max_checkpoint",
				inUnits(seen.total), inUnits(limit), seen.largest, inUnits(seen.largestSize))
		}
		if err := found.apply(ctx, inside, prefix); err != nil {
			return "", err
		}
		if !found.more {
			return repo.With("GIT_INDEX_FILE="+draft).Output(ctx, "write-tree")
		}
	}
}

// listCommand returns the command that lists new, changed and deleted files.
func (f *Folder) listCommand(top string, hidden []string) ([]string, error) {
	list := []string{"ls-files", "-z", "--modified", "--others", "--exclude-standard"}
	prefix, _ := disk.Within(top, f.path)
	for _, name := range hidden {
		list = append(list, "--exclude="+path.Join("/", globCharacter.ReplaceAllString(path.Join(prefix, name), `\$0`)))
	}
	var excluded string
	err := f.keeper.user.Do(func() error {
		if own, ok := gitdir.Read(filepath.Join(top, ".git")); ok {
			excluded = gitdir.ReadSmall(filepath.Join(own.Common, "info", "exclude"))
		}
		return nil
	})
	return list, errors.Join(err, git.Rewrite(f.shadow.file("info/exclude"), excluded))
}

// findings are the paths of one listing, by what the index needs.
type findings struct {
	gone, folders, files, nested []string
	// more says that there are folders which git has yet to look into.
	more bool
}

func (c findings) apply(ctx context.Context, repo git.Runner, prefix string) error {
	var placeholders []string
	for _, dir := range c.nested {
		placeholders = append(placeholders, placeholderInfo+path.Join(prefix, dir, placeholder))
	}
	update := func(records []string, options ...string) error {
		if len(records) == 0 {
			return nil
		}
		return repo.Pipe(ctx, io.Discard, strings.Join(records, "\x00")+"\x00", append([]string{"update-index", "-z"}, options...)...)
	}
	if err := update(c.gone, "--force-remove", "--stdin"); err != nil {
		return err
	}
	// A file that became a folder must leave before the files in that folder come.
	if err := update(slices.Concat(c.folders, c.files), "--add", "--remove", "--replace", "--stdin"); err != nil {
		return err
	}
	return update(placeholders, "--add", "--replace", "--index-info")
}

// survey looks at the files that git lists, before git reads them.
type survey struct {
	root string
	// hidden are never read, even if the folder's repository tracks them.
	hidden []string
	// entered has the folders that were listed, and plain those known to be no links.
	entered, plain     map[string]bool
	total, largestSize int64
	largest            string
}

func (s *survey) sort(ctx context.Context, listing string) (found findings, err error) {
	for name := range strings.FieldsFuncSeq(listing, func(r rune) bool { return r == 0 }) {
		if ctx.Err() != nil {
			return found, context.Cause(ctx)
		}
		if slices.ContainsFunc(s.hidden, func(hidden string) bool { return strings.HasPrefix(name+"/", hidden+"/") }) {
			continue
		}
		if dir, nested := strings.CutSuffix(name, "/"); nested {
			if s.enter(name) {
				found.nested, found.more = append(found.nested, dir), true
			}
			continue
		}
		file := filepath.Join(s.root, name)
		info, err := os.Lstat(file)
		switch {
		case errors.Is(err, fs.ErrPermission):
			// What cannot be read stays as it was last saved.
		case err != nil || !s.isPlain(path.Dir(name)):
			found.gone = append(found.gone, name)
		case info.IsDir():
			// It is a submodule, or was a file and may now be a repository.
			found.folders, found.more = append(found.folders, name), s.enter(name) || found.more
		case !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeSymlink:
			found.gone = append(found.gone, name)
		case !info.Mode().IsRegular() || readable(file) == nil:
			found.files = append(found.files, name)
			s.total += info.Size()
			if info.Size() > s.largestSize {
				s.largest, s.largestSize = name, info.Size()
			}
		}
	}
	return found, nil
}

// enter reports whether name is listed for the first time.
func (s *survey) enter(name string) bool {
	first := !s.entered[name]
	s.entered[name] = true
	return first
}

// isPlain reports whether dir is reached without a symbolic link.
func (s *survey) isPlain(dir string) bool {
	plain, known := s.plain[dir]
	if !known {
		plain, _ = disk.IsFolder(filepath.Join(s.root, dir)) // It is false with an error.
		plain = plain && s.isPlain(path.Dir(dir))
		s.plain[dir] = plain
	}
	return plain
}

func inUnits(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(size)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
}
