package worktree

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-run/belay/internal/checkpoint"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// repository is a work tree: the workspace, or one that is nested in it.
type repository struct {
	shadow *shadow
	// path is its place in a State.
	path string
	// dir is the zero value if the shadow stands in, as for a folder without git.
	dir gitdir.Repository
	// git is the repository's own.
	git    git.Runner
	config config
	// foreign is set if it has a git folder whose objects the shadow cannot read.
	foreign bool
	// sameRules is set if it converts files as it did for the cache, and untouched if git
	// has also just seen that none of its unchanged files was touched since.
	sameRules, untouched bool
}

func openRepository(ctx context.Context, sh *shadow, path string) (r *repository, err error) {
	top := sh.abs(path)
	r = &repository{shadow: sh, path: path}
	own := sh.userGit().With("GIT_WORK_TREE=" + top)
	own.Dir = top

	dotGit := filepath.Join(top, ".git")
	dir, found := gitdir.Read(dotGit)
	// Its rules would be passed over, and its history left out with no word.
	if !found && isDamaged(top) {
		return nil, fmt.Errorf("%s is damaged, so git takes it for no repository: mend or remove it", dotGit)
	}
	// Agents may run code in the workspace, but a repository above it may be a
	// stranger's. Left to find that one by itself, git checks its owner.
	if found && !within(sh.scope(), path) {
		found = sh.userGit().Run(ctx, "rev-parse", "--git-dir") == nil
	}
	if found {
		r.dir, r.git = dir, own.With("GIT_DIR="+dir.Own)
		if r.config, err = readConfig(ctx, r.git); err != nil {
			return nil, err
		}
		r.foreign = r.config.format() != sh.format
		if !r.foreign {
			sh.borrow(dir)
			return r, nil
		}
	}

	standIn := sh.temp("git")
	if _, err := git.BareAs(standIn, sh.format); err != nil {
		return nil, err
	}
	if dir.Common != "" {
		rules := gitdir.ReadSmall(filepath.Join(dir.Common, "info", "exclude"))
		if err := os.WriteFile(filepath.Join(standIn, "info", "exclude"), []byte(rules), 0o600); err != nil {
			return nil, err
		}
	}
	r.dir, r.git = gitdir.Repository{}, own.With("GIT_DIR="+standIn)
	r.config, err = readConfig(ctx, r.git)
	return r, err
}

// isDamaged is for a work tree whose git folder cannot be read. Some sandboxes leave an
// empty .git, which has nothing to lose.
func isDamaged(top string) bool {
	return isFolder(gitdir.Target(filepath.Join(top, ".git")) + "/objects")
}

// isReal is false if the shadow stands in.
func (r *repository) isReal() bool { return r.dir.Own != "" }

// pooled is the repository's git, but with the shadow's objects.
func (r *repository) pooled() git.Runner { return r.shadow.pooled(r.git) }

// name returns how the repository calls a path of a State.
func (r *repository) name(path string) string {
	if r.path == "" {
		return path
	}
	return path[len(r.path)+1:]
}

// pathspec ends the arguments of a git that is to look only at the workspace.
func (r *repository) pathspec() []string {
	if r.path != "" || r.shadow.scope() == "" {
		return nil
	}
	return []string{"--", ":(literal)" + r.shadow.scope()}
}

// statusArgs leave submodules out. To look into one, status would start a git that writes there.
func (r *repository) statusArgs(options ...string) []string {
	args := []string{"status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all"}
	return slices.Concat(args, options, r.pathspec())
}

// ignored returns those of the paths that the repository's rules match.
func (r *repository) ignored(ctx context.Context, paths []string, options ...string) (matched []string, err error) {
	if len(paths) == 0 {
		return nil, nil
	}
	names := mapped(paths, func(path string) string { return "./" + r.name(path) }) // None must pass for a pattern.
	var out strings.Builder
	err = r.git.Pipe(ctx, &out, git.JoinRecords(names), append([]string{"check-ignore", "-z", "--stdin"}, options...)...)
	if err != nil && git.ExitCode(err) != 1 { // With 1, none is ignored.
		return nil, err
	}
	for _, name := range git.Records(out.String()) {
		matched = append(matched, join(r.path, strings.TrimPrefix(name, "./")))
	}
	return matched, nil
}

// has reports whether a git can read a commit.
func has(ctx context.Context, r git.Runner, commit string) bool {
	return commit != "" && r.Run(ctx, "cat-file", "-e", commit+"^{commit}") == nil
}

// treeAt lists a commit's files under a path.
func treeAt(ctx context.Context, r git.Runner, commit, path string) (git.Tree, error) {
	tree, err := r.Tree(ctx, commit)
	if path == "" || err != nil {
		return tree, err
	}
	moved := make(git.Tree, len(tree))
	for name, entry := range tree {
		moved[join(path, name)] = entry
	}
	return moved, nil
}

// describe names a repository for people.
func describe(path string) string {
	if path == "" {
		return "the repository"
	}
	return fmt.Sprintf("the repository %q", path)
}

// config is every setting that a repository's git has, the weakest first.
type config []checkpoint.Setting

func readConfig(ctx context.Context, r git.Runner) (c config, err error) {
	out, err := r.Output(ctx, "config", "--list", "--show-scope", "-z")
	for records := git.Records(out); len(records) > 1; records = records[2:] {
		key, value, hasValue := strings.Cut(records[1], "\n")
		if !hasValue {
			value = "true"
		}
		c = append(c, checkpoint.Setting{Scope: records[0], Key: key, Value: value})
	}
	return c, err
}

func (c config) get(key string) string {
	for _, setting := range slices.Backward(c) {
		if setting.Key == key {
			return setting.Value
		}
	}
	return ""
}

func (c config) format() string { return cmp.Or(c.get("extensions.objectformat"), git.SHA1) }

func (c config) isSparse() bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(c.get("core.sparsecheckout")))
}

// isPartial reports whether the repository may lack objects that its origin has.
func (c config) isPartial() bool {
	return slices.ContainsFunc(c, func(s checkpoint.Setting) bool { return strings.HasSuffix(s.Key, ".promisor") })
}

// requireSmudges returns the settings that have git fail where a filter does, and not go on without it.
func (c config) requireSmudges() (settings []string) {
	for _, s := range c {
		if match := smudgeKey.FindStringSubmatch(s.Key); match != nil && s.Value != "" {
			settings = append(settings, match[1]+".required=true")
		}
	}
	return settings
}

var smudgeKey = regexp.MustCompile(`^(filter\..+)\.(smudge|process)$`)

// configured returns a git with settings, each as key=value, that outrank all files.
func configured(r git.Runner, settings ...string) git.Runner {
	count := 0
	for _, variable := range r.Env {
		if n, isCount := strings.CutPrefix(variable, "GIT_CONFIG_COUNT="); isCount {
			count, _ = strconv.Atoi(n) // Git too could make nothing of it.
		}
	}
	for _, setting := range settings {
		split := strings.LastIndexByte(setting, '=')
		r = r.With(fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, setting[:split]))
		r = r.With(fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, setting[split+1:]))
		count++
	}
	return r.With(fmt.Sprint("GIT_CONFIG_COUNT=", count))
}

// savedKey lists what a checkpoint keeps. Any other setting may hold a secret, as
// http.extraHeader and credential.helper do.
var savedKey = regexp.MustCompile(`^(` +
	`core\.(autocrlf|eol|filemode|sparsecheckout|sparsecheckoutcone|excludesfile|attributesfile)` +
	`|extensions\.worktreeconfig|index\.sparse|user\.(name|email)|filter\..+\.(clean|smudge|process|required)` +
	`|branch\..+\.(remote|merge|rebase)|remote\..+\.(url|fetch|promisor|partialclonefilter)|submodule\..+\.(url|active))$`)

// folderName stands for the workspace in a saved value, as a restore may be elsewhere.
const folderName = "\x00"

// saved returns the settings of the repository's own that a checkpoint keeps.
func (c config) saved(folder string) (kept []checkpoint.Setting) {
	for _, s := range c {
		if (s.Scope == "local" || s.Scope == "worktree") && savedKey.MatchString(s.Key) {
			s.Value = strings.ReplaceAll(git.WithoutSecrets(s.Value), folder, folderName)
			kept = append(kept, s)
		}
	}
	// The order of keys means nothing, and a restore does not keep it.
	slices.SortStableFunc(kept, func(a, b checkpoint.Setting) int {
		return cmp.Or(cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Key, b.Key))
	})
	return kept
}

// rules returns a hash of all that decides how git converts files, given what the
// work tree's own files of attributes have.
func (c config) rules(dir gitdir.Repository, attributes []string) string {
	sum := sha256.New()
	for _, s := range c {
		if section, _, _ := strings.Cut(s.Key, "."); section == "core" || section == "filter" {
			fmt.Fprintf(sum, "%q %q\n", s.Key, s.Value)
		}
	}
	home := os.Getenv("HOME")
	xdg := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config")
	users := cmp.Or(c.get("core.attributesfile"), filepath.Join(xdg, "git", "attributes"))
	if rest, inHome := strings.CutPrefix(users, "~/"); inHome {
		users = filepath.Join(home, rest)
	}
	for _, file := range []string{"/etc/gitattributes", users, filepath.Join(dir.Common, "info", "attributes")} {
		fmt.Fprintf(sum, "%q\n", gitdir.ReadSmall(file))
	}
	fmt.Fprintf(sum, "%q", slices.Sorted(slices.Values(attributes)))
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// ref is one line of git for-each-ref.
type ref struct {
	name string
	// value is an id, or the name of another ref. Commit is what a tag leads to.
	value, commit string
}

// readHead returns the repository's refs, and a Repo that has only its HEAD.
func (r *repository) readHead(ctx context.Context) (h checkpoint.Repo, refs []ref, err error) {
	h.Path = r.path
	const format = "--format=%(HEAD)\t%(refname)\t%(symref)\t%(objectname)\t%(*objectname)"
	lines, err := r.git.Lines(ctx, nil, "for-each-ref", format)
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
func (r *repository) readHistory(ctx context.Context, h *checkpoint.Repo, refs []ref, last *checkpoint.Repo) error {
	h.Config, h.Files = r.config.saved(r.shadow.Path), r.readFiles()
	var err error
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
		case h.Began != "" && r.path != "" && ref.name != h.On &&
			valueOf(refs, "refs/remotes/origin/"+strings.TrimPrefix(ref.name, "refs/heads/")) == ref.value:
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
func (r *repository) fetchedTags(
	ctx context.Context, h checkpoint.Repo, refs []ref, last *checkpoint.Repo,
) (map[string]string, error) {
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
	lines, err := r.reflog(ctx, stashRef)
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
	"MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD",
	"REBASE_HEAD", "BISECT_START", "BISECT_LOG", "BISECT_TERMS", "BISECT_NAMES",
	"rebase-merge", "rebase-apply", "sequencer",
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
	others := []string{"MERGE_AUTOSTASH", "autostash", "orig-head", "onto"}
	for name, content := range files {
		if base := filepath.Base(name); strings.HasSuffix(base, "HEAD") || slices.Contains(others, base) {
			ids = append(ids, onlyIDs(strings.Fields(content))...)
		}
	}
	return r.existing(ctx, ids)
}

func onlyIDs(words []string) []string {
	return slices.DeleteFunc(words, func(word string) bool { return !git.IsID(word) })
}

// reflog returns a ref's moves, the latest first, each as an id and a reason.
func (r *repository) reflog(ctx context.Context, name string) ([]string, error) {
	return r.git.Lines(ctx, nil, "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", name, "--")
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
	moves, _ := r.reflog(ctx, name) // There may be no such ref.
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
		args := append([]string{"merge-base", "--end-of-options", with}, heads...)
		base, _ := r.pooled().Output(ctx, args...) // It fails if there is none.
		return base
	}
	base := cmp.Or(common(h.Began), h.Began)
	if h.Upstream != "" && h.Upstream != h.Began {
		// If the branch was rewritten, the first commit is still the later one.
		later := common(h.Upstream)
		if later != "" && r.pooled().Run(ctx, "merge-base", "--is-ancestor", later, base) != nil {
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
	tips = slices.DeleteFunc(tips, func(id string) bool { return slices.Contains(known, id) })
	if len(tips) == 0 {
		return nil
	}
	return append(tips, mapped(known, excluded)...)
}

// excluded is the revision that leaves a commit's history out.
func excluded(id string) string { return "^" + id }

// objects lists what some revisions lead to. A partial clone leaves its origin's out.
func objects(ctx context.Context, r git.Runner, revisions []string, options ...string) ([]string, error) {
	if len(revisions) == 0 {
		return nil, nil
	}
	args := append([]string{"rev-list", "--objects", "--missing=allow-promisor", "--ignore-missing"}, options...)
	return r.Lines(ctx, revisions, append(args, "--stdin")...)
}
