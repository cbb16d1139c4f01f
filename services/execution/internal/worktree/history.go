package worktree

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// ref is one line of git for-each-ref.
type ref struct {
	name string
	// value is an id, or the name of another ref. Commit is what a tag leads to.
	value, commit string
}

// readHead returns the repository's refs, and a Repo that has only its HEAD.
func (r *repository) readHead(ctx context.Context) (h checkpoint.Repo, refs []ref, err error) {
	h.Path = r.path
	lines, err := r.git.Lines(ctx, nil, "for-each-ref", "--format=%(HEAD)\t%(refname)\t%(symref)\t%(objectname)\t%(*objectname)")
	for _, line := range lines {
		fields := strings.Split(line, "\t")
		refs = append(refs, ref{name: fields[1], value: cmp.Or(fields[2], fields[3]), commit: cmp.Or(fields[4], fields[3])})
		if fields[0] == "*" {
			h.On, h.Head = fields[1], fields[3]
		}
	}
	if h.On == "" && err == nil {
		// The first fails if HEAD is detached, and the second if it is unborn.
		h.On, _ = r.git.Output(ctx, "symbolic-ref", "--quiet", "HEAD")
		h.Head, _ = r.git.Output(ctx, "rev-parse", "--quiet", "--verify", "HEAD")
	}
	return h, refs, err
}

// readHistory fills in all that the repository has besides its files and its index.
// Last is the same repository in the checkpoint before, if it was there.
func (r *repository) readHistory(ctx context.Context, h *checkpoint.Repo, refs []ref, last *checkpoint.Repo) (err error) {
	h.Config, h.Files = r.config.saved(r.shadow.Path), r.readFiles()
	if h.Pending, err = r.pending(ctx, h.Files); err != nil {
		return err
	}
	fetchedTags, err := r.fetchedTags(ctx, *h, refs, last)
	if err != nil {
		return err
	}
	h.Refs, h.Fetched = map[string]string{}, map[string]string{}
	for _, ref := range refs {
		switch {
		case ref.name == stashRef:
			h.Stashes, err = r.stashes(ctx, ref.value)
		case strings.HasPrefix(ref.name, "refs/remotes/"), fetchedTags[ref.name] == ref.value:
			h.Fetched[ref.name] = ref.value
		// The clone of a submodule makes a branch that may be far ahead of the commit in use.
		case h.Began != "" && r.path != "" && ref.name != h.On && valueOf(refs, "refs/remotes/origin/"+strings.TrimPrefix(ref.name, "refs/heads/")) == ref.value:
			h.Fetched[ref.name] = ref.value
		default:
			h.Refs[ref.name] = ref.value
		}
	}
	return err
}

func valueOf(refs []ref, name string) string {
	i, found := slices.BinarySearchFunc(refs, name, func(r ref, name string) int { return cmp.Compare(r.name, name) })
	if !found {
		return ""
	}
	return refs[i].value
}

// fetchedTags returns the tags that came with the clone, and so need not be stored. In
// a repository that is seen for the first time, those are the packed ones on its origin's branches.
func (r *repository) fetchedTags(ctx context.Context, h checkpoint.Repo, refs []ref, last *checkpoint.Repo) (map[string]string, error) {
	switch {
	case h.Began == "": // A restore will not fetch it.
		return map[string]string{}, nil
	case last != nil:
		return last.Fetched, nil
	}
	tags := slices.DeleteFunc(slices.Clone(refs), func(tag ref) bool {
		return !strings.HasPrefix(tag.name, "refs/tags/") || gitdir.ReadSmall(filepath.Join(r.dir.Common, tag.name)) != ""
	})
	if len(tags) == 0 {
		return nil, nil
	}
	own, err := r.git.Lines(ctx, nil, "rev-list", "--tags", "--not", "--remotes")
	slices.Sort(own)
	fetched := map[string]string{}
	for _, tag := range tags {
		if _, isOwn := slices.BinarySearch(own, tag.commit); !isOwn {
			fetched[tag.name] = tag.value
		}
	}
	return fetched, err
}

const stashRef = "refs/stash"

func (r *repository) stashes(ctx context.Context, top string) (stashes []checkpoint.Stash, err error) {
	lines, err := r.git.Lines(ctx, nil, "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", stashRef, "--")
	for _, line := range slices.Backward(lines) {
		id, message, _ := strings.Cut(line, " ")
		stashes = append(stashes, checkpoint.Stash{ID: id, Message: message})
	}
	if len(stashes) == 0 {
		stashes = []checkpoint.Stash{{ID: top, Message: "stash"}}
	}
	return stashes, err
}

// savedFiles are the files and folders of a git folder that hold its rules, or work in progress.
var savedFiles = []string{
	"info/exclude", "info/attributes", "info/sparse-checkout", "shallow",
	"MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD",
	"BISECT_START", "BISECT_LOG", "BISECT_TERMS", "BISECT_NAMES", "rebase-merge", "rebase-apply", "sequencer",
}

// gitFile returns where one of those is. A linked work tree shares a few.
func (r *repository) gitFile(name string) string {
	if name == "shallow" || name == "info/exclude" || name == "info/attributes" {
		return filepath.Join(r.dir.Common, name)
	}
	return filepath.Join(r.dir.Own, name)
}

func (r *repository) readFiles() map[string]string {
	files := map[string]string{}
	for _, name := range savedFiles {
		root := r.gitFile(name)
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error { // Most are absent.
			if err == nil && entry.Type().IsRegular() {
				if content, err := os.ReadFile(path); err == nil { //nolint:gosec // A worker can read no more than the agent.
					files[name+strings.TrimPrefix(path, root)] = string(content)
				}
			}
			return nil
		})
	}
	return files
}

// pending returns the commits that work in progress refers to, and no ref may.
func (r *repository) pending(ctx context.Context, files map[string]string) ([]string, error) {
	var ids []string
	for name, content := range files {
		if base := filepath.Base(name); strings.HasSuffix(base, "HEAD") || slices.Contains([]string{"MERGE_AUTOSTASH", "autostash", "orig-head", "onto"}, base) {
			ids = append(ids, slices.DeleteFunc(strings.Fields(content), func(word string) bool { return !git.IsID(word) })...)
		}
	}
	return r.existing(ctx, ids)
}

// existing returns those of the ids that the repository has, sorted.
func (r *repository) existing(ctx context.Context, ids []string) ([]string, error) {
	sizes, err := r.git.Sizes(ctx, ids)
	ids = slices.DeleteFunc(ids, func(id string) bool { return sizes[id] == 0 })
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// branchOf returns the origin's branch that a checkout began from.
func (r *repository) branchOf(refs []ref, last *checkpoint.Repo) string {
	switch {
	case last != nil:
		return last.Branch
	case r.shadow.Branch == DefaultBranch:
		return strings.TrimPrefix(valueOf(refs, "refs/remotes/origin/HEAD"), "refs/remotes/origin/")
	}
	return r.shadow.Branch
}

// DefaultBranch stands for the origin's default, as a Folder's Branch.
const DefaultBranch = "HEAD"

// upstream returns the origin's branch as it was last fetched. If it followed a push, the
// agent's own commits would pass for the origin's, and its run for one that changed nothing.
func (r *repository) upstream(ctx context.Context, branch string, refs []ref, last *checkpoint.Repo) string {
	name := "refs/remotes/origin/" + branch
	now := valueOf(refs, name)
	switch {
	case last == nil:
		last = new(checkpoint.Repo)
	case now == last.Fetched[name]:
		return last.Upstream
	}
	moves, _ := r.git.Lines(ctx, nil, "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", name, "--") // There may be no such ref.
	for _, move := range moves {
		if id, why, _ := strings.Cut(move, " "); why == restored {
			break
		} else if why != "update by push" {
			return id
		}
	}
	if len(moves) == 0 {
		return now
	}
	return last.Upstream
}

// mergeBase returns the last commit that a checkout has in common with the branch that
// it began from. What a merge in progress brings in counts as had.
func (r *repository) mergeBase(ctx context.Context, h checkpoint.Repo) string {
	heads := strings.Fields(h.Head + " " + gitdir.ReadSmall(r.gitFile("MERGE_HEAD")))
	if h.Began == "" || len(heads) == 0 || len(heads) == 1 && heads[0] == h.Began {
		return h.Began
	}
	common := func(with string) string {
		base, _ := r.pooled().Output(ctx, slices.Concat([]string{"merge-base", "--end-of-options", with}, heads)...) // It fails if there is none.
		return base
	}
	base := cmp.Or(common(h.Began), h.Began)
	if h.Upstream != "" && h.Upstream != h.Began {
		// If the branch was rewritten, the first commit is still the later one.
		if later := common(h.Upstream); later != "" && r.pooled().Run(ctx, "merge-base", "--is-ancestor", later, base) != nil {
			return later
		}
	}
	return base
}

// submoduleBase returns the last commit of a submodule's HEAD that is not the agent's:
// one that its origin has, or the one that the workspace began with.
func (r *repository) submoduleBase(ctx context.Context, h checkpoint.Repo) (string, error) {
	if h.Head == "" || h.Head == h.Began {
		return h.Began, nil
	}
	own, err := r.git.Lines(ctx, nil, strings.Fields("rev-list --boundary "+h.Head+" --not --remotes "+h.Began)...)
	if len(own) == 0 {
		return h.Head, err
	}
	for _, line := range own {
		if id, isBoundary := strings.CutPrefix(line, "-"); isBoundary {
			return id, err
		}
	}
	return h.Began, err
}

// revisions are the input of git rev-list for the history that h has, and last had not.
func revisions(h checkpoint.Repo, last *checkpoint.Repo) []string {
	tips, known := h.Tips(), strings.Fields(h.Began)
	if last != nil {
		known = append(known, last.Tips()...)
	}
	if tips = slices.DeleteFunc(tips, func(id string) bool { return slices.Contains(known, id) }); len(tips) == 0 {
		return nil
	}
	for _, id := range known {
		tips = append(tips, "^"+id)
	}
	return tips
}

// objects lists what some revisions lead to. A partial clone leaves its origin's out.
func objects(ctx context.Context, r git.Runner, revisions []string, options ...string) ([]string, error) {
	if len(revisions) == 0 {
		return nil, nil
	}
	return r.Lines(ctx, revisions, slices.Concat([]string{"rev-list", "--objects", "--missing=allow-promisor", "--ignore-missing"}, options, []string{"--stdin"})...)
}
