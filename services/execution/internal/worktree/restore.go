package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// restoration takes a folder from what a survey found to a target.
type restoration struct {
	writer
	survey *survey
	target checkpoint.State
	mode   RestoreMode
	// rebuilds are the target's repositories, and spared the folders to leave as they are.
	rebuilds []rebuild
	spared   []string
}

// restore can be repeated after it was cut short at any point.
func restore(ctx context.Context, s *survey, target checkpoint.State, r RestoreRequest) (inexact string, err error) {
	x := &restoration{survey: s, target: target, mode: r.Mode}
	x.writer = writer{shadow: s.shadow, present: s.files, fresh: r.Mode != Rewind, began: r.Began}
	if err := x.findRepositories(ctx, r.Target.Base); err != nil {
		return "", err
	}
	want, err := x.wanted(ctx, r.Target.Base)
	if err != nil {
		return "", err
	}
	for _, b := range x.rebuilds {
		for _, step := range []func(context.Context) error{b.settings, b.refs, b.index} {
			if err := step(ctx); err != nil {
				return "", err
			}
		}
	}
	filtered, err := x.replaceFiles(ctx, want)
	if err != nil {
		return "", err
	}
	// A filter may be one of the files, and may read the repository.
	if err := x.writeFiltered(ctx, filtered, want); err != nil {
		return "", err
	}
	for _, b := range x.rebuilds {
		if err := b.flags(ctx, x.marksOf(b.target.Path)); err != nil {
			return "", err
		}
	}
	return x.inexact.String(), nil
}

// findRepositories makes those of the target that the folder lacks, and gives each its objects.
func (x *restoration) findRepositories(ctx context.Context, base string) error {
	// A submodule that the target lacks may be a setup command's, or a person's. Only a
	// rewind in a checkout, to a state that has its repositories, knows better.
	for _, p := range x.survey.parts[1:] {
		if p.pinned && x.target.Repo(p.path) == nil && (x.fresh || x.target.Repo("") == nil) {
			x.spared = append(x.spared, p.path)
			if !x.fresh && x.survey.state.HasWork(*cmp.Or(x.survey.state.Repo(p.path), &p.history)) {
				x.inexact.add(describe(p.path), "is not in the checkpoint, and was left as it is")
			}
		}
	}
	repos := x.target.Repos
	if top := x.survey.parts[0]; x.target.Repo("") == nil && !x.shadow.Named {
		switch {
		case x.fresh && x.shadow.Began != "":
			repos = slices.Insert(slices.Clone(repos), 0, asCloned(top.history, base))
		case !x.fresh && top.isReal() && (x.shadow.Began != "" || x.target.Format1):
			x.inexact.add(describe(""), "keeps its commits and branches, as that checkpoint has only files")
		}
	}
	for _, target := range repos {
		switch {
		case x.mode == BeforeSetup && target.Path != "":
			x.spared = append(x.spared, target.Path)
		case x.mode == BeforeSetup, x.shadow.Named, x.spares(target.Path):
		default:
			if err := x.prepare(ctx, target); err != nil {
				return fmt.Errorf("%s could not be restored: %w", describe(target.Path), err)
			}
		}
	}
	return nil
}

// asCloned stands in for the repository of a checkpoint that has files alone.
func asCloned(present checkpoint.Repo, base string) checkpoint.Repo {
	r := checkpoint.Repo{Began: present.Began, Head: base, Fetched: present.Fetched, Config: present.Config}
	r.Files = map[string]string{}
	for name, content := range present.Files {
		if strings.HasPrefix(name, "info/") {
			r.Files[name] = content
		}
	}
	if present.Branch != "" {
		r.On = "refs/heads/" + present.Branch
		r.Refs = map[string]string{r.On: base}
	}
	return r
}

func (x *restoration) prepare(ctx context.Context, target checkpoint.Repo) error {
	made, err := x.makeFolder(target.Path)
	if !made {
		x.spared = append(x.spared, target.Path)
		return err
	}
	p := x.survey.part(target.Path)
	if _, err := lstat(x.shadow.abs(join(target.Path, ".git"))); err == nil && p == nil && !x.fresh {
		x.inexact.add(describe(target.Path), "is not saved as it is now, and was left so")
		x.spared = append(x.spared, target.Path)
		return nil
	}
	if p != nil && (p.stale || p.isReal() && !within(x.shadow.Path, p.dir.Common)) {
		x.inexact.add(describe(target.Path), "has history that is not saved, and only its files were restored")
		return nil
	}
	b, err := beginRebuild(ctx, x.shadow, target)
	if err != nil {
		return err
	}
	err = b.objects(ctx)
	switch {
	case err == nil:
		x.rebuilds = append(x.rebuilds, b)
	// A submodule without work of the agent's can be fetched again at any time.
	case target.Path != "" && !disk.Full(err) && !x.target.HasWork(target):
		x.inexact.add(describe(target.Path), "could not be fetched: "+err.Error())
		x.spared = append(x.spared, target.Path)
		if !b.made {
			return nil
		}
		return disk.RemoveAll(b.dir.Own)
	}
	return err
}

// spares reports whether a path is to stay as it is, whatever the target has.
func (x *restoration) spares(path string) bool {
	if x.shadow.hides(path) || slices.ContainsFunc(x.spared, func(dir string) bool { return within(dir, path) }) {
		return true
	}
	// What the target could not save, it has at best in an earlier version.
	for ; path != ""; path = parent(path) {
		f := x.present[path]
		if x.target.Marks[path].Has(checkpoint.Omitted) && (!x.fresh || f != nil && f.problem != "") {
			return true
		}
	}
	return false
}

// wanted returns what the target has in the folder.
func (x *restoration) wanted(ctx context.Context, base string) (git.Tree, error) {
	want, err := x.shadow.bare().Tree(ctx, base)
	if err != nil {
		return nil, err
	}
	for _, repo := range x.target.Repos {
		if repo.Path != "" && !x.spares(repo.Path) {
			files, err := treeAt(ctx, x.shadow.bare(), repo.Base, repo.Path)
			if err != nil {
				return nil, err
			}
			maps.Copy(want, files)
		}
	}
	x.target.Delta.Apply(want)
	maps.Copy(want, x.target.Exact)
	maps.DeleteFunc(want, func(path string, e git.Entry) bool {
		return x.target.Marks[path].Has(checkpoint.Absent) || x.spares(path) || !isInside(path) ||
			x.shadow.Named && e.Mode == git.Gitlink
	})
	return want, nil
}

// isInside guards against a tree that leads out of the work tree, or into a git folder.
func isInside(path string) bool {
	return filepath.IsLocal(path) && !strings.Contains(strings.ToLower("/"+path+"/"), "/.git/")
}

// replaceFiles leaves only the filtered files to be written, and returns those. The rule
// files go first, as what the target's rules ignore is no part of it, and stays.
func (x *restoration) replaceFiles(ctx context.Context, want git.Tree) (filtered git.Tree, err error) {
	rules, rest := git.Tree{}, git.Tree{}
	for path, e := range want {
		if isRules(path) {
			rules[path] = e
		} else {
			rest[path] = e
		}
	}
	var others []string
	for path, f := range x.present {
		switch {
		case !f.exists() || want[path].IsBlob() || x.spares(path):
		case isRules(path):
			err = errors.Join(err, x.remove(path))
		default:
			others = append(others, path)
		}
	}
	if err != nil {
		return nil, err
	}
	if _, err := x.writePlain(ctx, rules); err != nil {
		return nil, err
	}
	if err := x.removeOthers(ctx, others, want); err != nil {
		return nil, err
	}
	return x.writePlain(ctx, rest)
}

// removeOthers removes files, and the repositories that the target does not have.
func (x *restoration) removeOthers(ctx context.Context, files []string, want git.Tree) error {
	var repos []string
	for _, p := range x.survey.parts {
		unwanted := x.target.Repo(p.path) == nil && (p.path != "" || x.shadow.Began == "") && !x.spares(p.path)
		if unwanted && !x.target.Format1 && x.survey.state.Repo(p.path) != nil && !p.stale && !x.shadow.Named {
			repos = append(repos, p.path)
		}
	}
	ignored, err := x.ignored(ctx, slices.Concat(files, repos), want)
	if err != nil {
		return err
	}
	for _, path := range files {
		if !ignored[path] {
			err = errors.Join(err, x.remove(path))
		}
	}
	for _, path := range slices.Backward(repos) {
		if !ignored[path] {
			err = errors.Join(err, disk.RemoveAll(x.shadow.abs(join(path, ".git"))))
			x.prune(path)
		}
	}
	for path, e := range x.survey.final {
		if e.Mode == git.Gitlink && want[path].Mode != git.Gitlink && !x.spares(path) {
			x.prune(path)
		}
	}
	return err
}

// ignored returns those of the paths that a rewind's target ignores, and has room for.
func (x *restoration) ignored(ctx context.Context, paths []string, want git.Tree) (map[string]bool, error) {
	byRepo, ignored := map[string][]string{}, map[string]bool{}
	for _, path := range paths {
		above := parent(path)
		for above != "" && (!want[above].Exists() || x.target.Repo(above) != nil) {
			above = parent(above)
		}
		if dir := x.repositoryOf(path); above == "" && path != "" && !want[path].Exists() && !x.fresh {
			byRepo[dir] = append(byRepo[dir], path)
		}
	}
	for dir, paths := range byRepo {
		r, err := openRepository(ctx, x.shadow, dir)
		switch {
		case err != nil:
		case x.shadow.Named: // Its index is not the target's.
			paths = slices.DeleteFunc(paths, func(path string) bool { return x.survey.base[path].Exists() })
			paths, err = r.ignored(ctx, paths, "--no-index")
		default:
			paths, err = r.ignored(ctx, paths)
		}
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			ignored[path] = true
		}
	}
	return ignored, nil
}

// writePlain writes the files whose bytes are stored, and returns the others.
func (x *restoration) writePlain(ctx context.Context, want git.Tree) (filtered git.Tree, err error) {
	plain := git.Tree{}
	filtered = git.Tree{}
	for path, e := range want {
		switch {
		case e.Mode == git.Gitlink:
			if _, err := x.makeFolder(path); err != nil {
				return nil, err
			}
		case x.target.Marks[path].Has(checkpoint.Filtered) && x.mode != BeforeSetup:
			filtered[path] = e
		case !x.holds(path, e):
			plain[path] = e
		}
	}
	return filtered, x.writeBlobs(ctx, plain)
}

// holds reports whether a file has the bytes of a blob, though it may be ignored by now.
func (x *restoration) holds(path string, e git.Entry) bool {
	if f := x.present[path]; f != nil {
		return f.raw == e
	}
	s, err := lstat(x.shadow.abs(path))
	return err == nil && s.mode() == e.Mode && x.shadow.holds(x.shadow.abs(path), e.ID)
}

func (x *restoration) writeBlobs(ctx context.Context, files git.Tree) error {
	paths := slices.Sorted(maps.Keys(files))
	ids := mapped(paths, func(path string) string { return files[path].ID })
	return x.shadow.bare().Objects(ctx, ids, func(i int, content io.Reader) error {
		return x.write(paths[i], files[paths[i]].Mode, content)
	})
}

// writeFiltered has each repository's git give files back. If it cannot, as when a
// filter is not installed, the file gets what git would commit, and is named.
func (x *restoration) writeFiltered(ctx context.Context, filtered, want git.Tree) error {
	byRepo := map[string]git.Tree{}
	for path, e := range filtered {
		dir := x.repositoryOf(path)
		if byRepo[dir] == nil {
			byRepo[dir] = git.Tree{}
		}
		byRepo[dir][path] = e
	}
	for dir, files := range byRepo {
		r, err := openRepository(ctx, x.shadow, dir)
		if err != nil {
			return err
		}
		c, err := r.readConverter(ctx)
		if err != nil {
			return err
		}
		sameRules := x.keepsRules(c, want)
		maps.DeleteFunc(files, func(path string, e git.Entry) bool {
			f := x.present[path]
			return f != nil && f.exists() && f.clean == e && (f.form == private || f.form == throughGit && sameRules)
		})
		if err := x.writeThrough(ctx, c, files); err != nil {
			return err
		}
	}
	return nil
}

// keepsRules reports whether a repository converts files as it did before the restore.
func (x *restoration) keepsRules(c converter, want git.Tree) bool {
	p := x.survey.part(c.path)
	if p == nil || !slices.Equal(p.config.saved(""), c.config.saved("")) ||
		!maps.Equal(p.converter(p.repository).attributes, c.attributes) {
		return false
	}
	had := git.Tree{}
	for path, f := range x.present {
		had.Set(path, f.raw)
	}
	for path := range checkpoint.Between(had, want) {
		if isAttributes(path) {
			return false
		}
	}
	target := x.target.Repo(c.path)
	return target == nil || target.Files["info/attributes"] == p.history.Files["info/attributes"]
}

func (x *restoration) writeThrough(ctx context.Context, c converter, files git.Tree) error {
	written, err := c.smudge(ctx, files)
	if err != nil {
		return err
	}
	unfiltered := git.Tree{}
	for path, e := range files {
		overlooked := x.target.Marks[path].Has(checkpoint.SkipWorktree | checkpoint.AssumeUnchanged)
		if written[path] == "" || x.shadow.holds(written[path], e.ID) && !overlooked {
			x.inexact.add(fmt.Sprintf("%q", path), "is as git would commit it, as its filter did not give it back")
		}
		s, _ := lstat(written[path]) // Then it cannot be opened either.
		if id, err := hash(written[path], s, x.shadow.format); err == nil && x.holds(path, git.Entry{Mode: e.Mode, ID: id}) {
			continue
		}
		content, err := open(written[path], s)
		if err != nil {
			unfiltered[path] = e
			continue
		}
		err = x.write(path, e.Mode, content)
		_ = content.Close()
		if err != nil {
			return err
		}
	}
	return x.writeBlobs(ctx, unfiltered)
}

// repositoryOf returns the innermost repository that a path lies in, once the folder is restored.
func (x *restoration) repositoryOf(path string) string {
	for path = parent(path); path != ""; path = parent(path) {
		if x.target.Repo(path) != nil || x.shadow.Named && x.survey.part(path) != nil {
			break
		}
	}
	return path
}

// marksOf returns the marks of one repository's files.
func (x *restoration) marksOf(dir string) map[string]checkpoint.Mark {
	marks := maps.Clone(x.target.Marks)
	maps.DeleteFunc(marks, func(path string, _ checkpoint.Mark) bool { return x.repositoryOf(path) != dir })
	return marks
}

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

// isLeftover reports whether a file is one of the leftovers, and then names it as omitted.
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
	status, err := r.git.With("GIT_OPTIONAL_LOCKS=0").Output(ctx, r.statusArgs("--ignored=matching")...)
	for _, record := range git.Records(status) {
		if name, ignored := strings.CutPrefix(record, "!! "); ignored {
			paths = append(paths, join(r.path, strings.TrimSuffix(name, "/")))
		}
	}
	return paths, err
}
