package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// mirror is the node's copy of a repository, while its lock is held. It never loses
// an object, unless the repository is replaced by one of another format.
type mirror struct {
	*Origin
	// Only remote has the node's credentials.
	local, remote git.Runner
	listing       listing
	traits        traits
}

// withMirror fetches a repository, and calls use while it holds the mirror's lock.
func (o *Origin) withMirror(ctx context.Context, use func(*mirror) error) error {
	if o.absent != nil {
		return o.unreachable(o.absent, "put a repository there and resume the thread, "+
			"or start one with another repository or with a dir")
	}
	dir := o.Dir()
	unlock, err := o.mirrors.locks.Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()

	existed, err := disk.IsFolder(dir)
	if err != nil {
		return err
	}
	m := &mirror{Origin: o}
	err = m.update(ctx)
	switch {
	case err == nil:
		return use(m)
	case existed:
		// What a full disk cut short would keep it full.
		return errors.Join(m.explain(err), gitdir.Sweep(dir))
	}
	return errors.Join(m.explain(err), disk.RemoveAll(dir))
}

func (m *mirror) file(name string) string { return filepath.Join(m.Dir(), name) }

func (m *mirror) has(name string) bool {
	_, err := os.Lstat(m.file(name))
	return err == nil
}

// update gives the mirror the source's branches and tags.
func (m *mirror) update(ctx context.Context) (err error) {
	if m.local, err = git.Bare(m.Dir()); err != nil {
		return err
	}
	if m.remote, err = m.mirrors.credentials.applyTo(m.local); err != nil {
		return err
	}
	if err := gitdir.Sweep(m.Dir()); err != nil {
		return err
	}
	if err := m.survey(ctx); err != nil {
		return err
	}
	if err := m.matchFormat(ctx); err != nil {
		return err
	}
	switch {
	case m.lazy:
		return nil
	case m.isPartial():
		return m.copyRefs(ctx)
	}
	return m.fetch(ctx, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
}

// ask runs a git command that talks to the source.
func (m *mirror) ask(ctx context.Context, command []string, more ...string) (string, error) {
	out, err := m.remote.Output(ctx, slices.Concat(command, m.args(), more)...)
	return out, m.mirrors.credentials.hide(err)
}

// survey finds out what the source has. A git that minds who owns a local one refuses here.
func (m *mirror) survey(ctx context.Context) error {
	text, err := m.ask(ctx, []string{"ls-remote", "--symref"})
	if err != nil {
		return err
	}
	m.listing = parseListing(text)
	if m.traits, err = readTraits(ctx, m.local, m.repo); err != nil {
		return err
	}
	switch {
	case m.bundle:
		m.listing.head = m.listing.guessHead()
	case m.listing.isEmpty():
		return m.surveyEmpty(ctx)
	}
	return nil
}

// surveyEmpty finds the branch and the format of an empty repository, which only
// git clone is told.
func (m *mirror) surveyEmpty(ctx context.Context) error {
	dir := m.file("empty")
	if err := disk.RemoveAll(dir); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	_, err := m.ask(ctx, strings.Fields("clone --quiet --bare --no-local --single-branch --no-tags --template="), dir)
	if err != nil {
		return err
	}
	empty := m.local.With("GIT_DIR=" + dir)
	if m.listing.head, err = empty.Output(ctx, "branch", "--show-current"); err != nil {
		return err
	}
	format, err := empty.Output(ctx, "rev-parse", "--show-object-format")
	m.listing.format = cmp.Or(m.listing.format, m.traits.format, format)
	return err
}

// matchFormat begins the mirror anew if it names its objects otherwise than the source.
func (m *mirror) matchFormat(ctx context.Context) error {
	format, err := m.local.Output(ctx, "rev-parse", "--show-object-format")
	m.listing.format = cmp.Or(m.listing.format, format)
	if err != nil || format == m.listing.format {
		return err
	}
	if err := disk.RemoveAll(m.Dir()); err != nil {
		return err
	}
	if m.local, err = git.BareAs(m.Dir(), m.listing.format); err != nil {
		return err
	}
	m.remote, err = m.mirrors.credentials.applyTo(m.local)
	return err
}

func (m *mirror) fetch(ctx context.Context, refspecs ...string) error {
	command := []string{
		"fetch", "--quiet", "--prune", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head",
	}
	if m.has("shallow") {
		command = append(command, "--unshallow") // The source may have more history by now.
	}
	_, err := m.ask(ctx, command, refspecs...)
	return err
}

// fetchOne fetches a ref or an id, and returns a name that it has in the mirror.
func (m *mirror) fetchOne(ctx context.Context, ref string) (string, error) {
	if !m.isPartial() {
		const asked = "refs/belay/asked"
		return asked, m.fetch(ctx, "+"+ref+":"+asked)
	}
	id := m.listing.lookUp(ref)
	if id == "" {
		return "", errors.New("no ref has that name")
	}
	return id, m.copyObjects(ctx, id)
}

// Start is where a checkout begins. It has no commit in an empty repository, and no
// branch if HEAD is detached.
type Start struct{ Commit, Branch string }

// startOf finds where a checkout begins. A workspace that has a checkpoint keeps the
// commit that it began with, wherever its ref has moved since.
func (m *mirror) startOf(ctx context.Context, known contracts.Checkpoint) (at Start, err error) {
	ref := cmp.Or(m.workspace.Ref, "HEAD")
	branch := strings.TrimPrefix(ref, "refs/heads/")
	if ref == "HEAD" {
		branch = m.listing.head
	}
	tip := m.commit(ctx, "refs/heads/"+branch)
	unborn := ref == "HEAD" && m.listing.isEmpty()
	if tip != "" || unborn {
		at.Branch = branch
	}

	pinned := known != contracts.Checkpoint{}
	switch {
	case pinned && known.Start() == "":
		// It began while the repository was empty.
	case pinned:
		at.Commit, err = m.find(ctx, known.Start())
	case tip != "" || unborn:
		at.Commit = tip
	case ref != "HEAD":
		at.Commit, err = m.find(ctx, ref)
	case m.listing.ids["HEAD"] != "":
		at.Commit, err = m.find(ctx, m.listing.ids["HEAD"])
	default:
		err = fmt.Errorf("the repository %s has no default branch: give it one, or name a ref such as %s",
			m.workspace.Repo, m.listing.branches()[0])
	}
	return at, cmp.Or(err, context.Cause(ctx))
}

// find returns the commit of a tag or an id. It asks the source for what no branch
// or tag leads to, such as refs/pull/1/head.
func (m *mirror) find(ctx context.Context, ref string) (string, error) {
	if commit := m.commit(ctx, ref); commit != "" {
		return commit, nil
	}
	name, err := m.fetchOne(ctx, ref)
	if err == nil {
		if commit := m.commit(ctx, name); commit != "" {
			return commit, nil
		}
		err = errors.New("it is not a commit")
	}
	if ctx.Err() != nil || disk.Full(err) || noConnection.MatchString(err.Error()) {
		return "", m.explain(err)
	}
	return "", fmt.Errorf("the repository %s has no branch, tag or commit %q (%w): "+
		"push it and resume the thread, or start one with another ref", m.workspace.Repo, ref, err)
}

// commit returns nothing if the mirror does not have ref.
func (m *mirror) commit(ctx context.Context, ref string) string {
	id, err := m.local.Output(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", ref+"^{commit}")
	if err != nil || !git.IsID(id) {
		return ""
	}
	return id
}

// A partial clone cannot be fetched from, as its git would have to send objects that
// it lacks. So the mirror's own git reads that clone's objects, and none of its settings.

// partialMark is a file in each mirror that has been filled in that way. A plain
// fetch would take such a mirror's history for complete, and never fill its gaps.
const partialMark = "partial"

func (m *mirror) isPartial() bool {
	return m.traits.partial || m.repo.Common != "" && m.has(partialMark)
}

// copyRefs gives the mirror the branches and tags of a partial clone.
func (m *mirror) copyRefs(ctx context.Context) error {
	var tips, updates, deletions []string
	for name, id := range m.listing.ids {
		if strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/") {
			tips = append(tips, id)
			updates = append(updates, "update "+name+" "+id)
		}
	}
	if err := m.copyObjects(ctx, tips...); err != nil {
		return err
	}
	old, err := m.local.Lines(ctx, nil, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags")
	if err != nil {
		return err
	}
	for _, name := range old {
		if m.listing.ids[name] == "" {
			deletions = append(deletions, "delete "+name)
		}
	}
	// One transaction cannot replace the branch a with a/b.
	if _, err = m.local.Lines(ctx, deletions, "update-ref", "--stdin"); err == nil {
		_, err = m.local.Lines(ctx, updates, "update-ref", "--stdin")
	}
	return err
}

// copyObjects copies what the source has of the history of tips. It goes through all
// of that history, as the source may have filled a gap in it since the last time.
func (m *mirror) copyObjects(ctx context.Context, tips ...string) error {
	if err := git.Rewrite(m.file(partialMark), ""); err != nil {
		return err
	}
	both := m.local.With("GIT_ALTERNATE_OBJECT_DIRECTORIES=" + quote(filepath.Join(m.repo.Common, "objects")))
	if err := m.copyShallow(ctx, both); err != nil {
		return err
	}
	reachable, err := both.Lines(ctx, tips, "rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin")
	if err != nil {
		return err
	}
	wanted, err := missing(ctx, m.local, reachable)
	if err != nil || len(wanted) == 0 {
		return err
	}
	_, err = both.Lines(ctx, wanted, "pack-objects", "--quiet", "--delta-base-offset", m.file("objects/pack/pack"))
	return err
}

// copyShallow notes the commits at which history is cut off: those of the source,
// and those of the mirror whose parent is still not to be had.
func (m *mirror) copyShallow(ctx context.Context, both git.Runner) error {
	old := strings.Fields(gitdir.ReadSmall(m.file("shallow")))
	cuts := strings.Fields(gitdir.ReadSmall(filepath.Join(m.repo.Common, "shallow")))
	cuts = slices.DeleteFunc(cuts, func(id string) bool { return !git.IsID(id) })
	if len(old)+len(cuts) == 0 {
		return nil
	}
	var parents []string
	for _, id := range old {
		parents = append(parents, id+"^")
	}
	orphans, err := missing(ctx, both.With("GIT_SHALLOW_FILE="), parents)
	if err != nil {
		return err
	}
	for _, name := range orphans {
		cuts = append(cuts, strings.TrimSuffix(name, "^"))
	}
	if len(cuts) == 0 {
		return os.Remove(m.file("shallow"))
	}
	slices.Sort(cuts)
	if err := git.Rewrite(m.file("shallow.lock"), strings.Join(slices.Compact(cuts), "\n")+"\n"); err != nil {
		return err
	}
	return os.Rename(m.file("shallow.lock"), m.file("shallow"))
}

// missing returns those of the names that repo has no object for.
func missing(ctx context.Context, repo git.Runner, names []string) (lacking []string, err error) {
	answers, err := repo.Lines(ctx, names, "cat-file", "--buffer", "--batch-check=%(objecttype)")
	for _, answer := range answers {
		if name, lacks := strings.CutSuffix(answer, " missing"); lacks {
			lacking = append(lacking, name)
		}
	}
	return lacking, err
}

// clone writes what git clone --no-checkout would. That command will not do itself:
// from a shallow mirror it takes only what branches and tags lead to, and fails if
// the mirror is partial too.
func (m *mirror) clone(ctx context.Context, dir string, at Start) error {
	// The refs are written below as files, whatever a later git would choose.
	fresh := git.Runner{Dir: dir}.With("GIT_DEFAULT_REF_FORMAT=files")
	if err := fresh.Run(ctx, "init", "--quiet", "--object-format="+m.listing.format); err != nil {
		return err
	}
	gitDir := filepath.Join(dir, ".git")
	if err := gitdir.Copy(ctx, m.file("objects"), filepath.Join(gitDir, "objects")); err != nil {
		return err
	}
	files, err := m.refFiles(ctx, at)
	if err != nil {
		return err
	}
	config, err := os.ReadFile(filepath.Join(gitDir, "config"))
	if err != nil {
		return err
	}
	files["config"] = string(config) + m.settings(at)
	if m.has("shallow") {
		files["shallow"] = gitdir.ReadSmall(m.file("shallow"))
	}
	if m.traits.partial {
		// Git lets only the objects of such packs refer to what it does not have.
		packs, _ := fs.Glob(os.DirFS(gitDir), "objects/pack/*.pack") // Only a bad pattern fails.
		for _, pack := range packs {
			files[strings.TrimSuffix(pack, ".pack")+".promisor"] = ""
		}
	}
	for name, content := range files {
		path := filepath.Join(gitDir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := git.Rewrite(path, content); err != nil {
			return err
		}
	}
	return nil
}

// refFiles returns the files that hold a clone's HEAD and refs, by their names.
func (m *mirror) refFiles(ctx context.Context, at Start) (map[string]string, error) {
	var listed strings.Builder
	err := m.local.Pipe(ctx, &listed, "", "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
	if err != nil {
		return nil, err
	}
	files := map[string]string{"packed-refs": strings.ReplaceAll(listed.String(), " refs/heads/", " refs/remotes/origin/")}
	if strings.Contains(listed.String(), " refs/heads/"+m.listing.head+"\n") {
		files["refs/remotes/origin/HEAD"] = "ref: refs/remotes/origin/" + m.listing.head + "\n"
	}
	branch := "refs/heads/" + cmp.Or(at.Branch, "main")
	switch {
	case at.Commit == "":
		files["HEAD"] = "ref: " + branch + "\n"
	case at.Branch == "":
		files["HEAD"] = at.Commit + "\n"
	default:
		files["HEAD"] = "ref: " + branch + "\n"
		files[branch] = at.Commit + "\n"
	}
	return files, nil
}

// settings returns a clone's remotes, and what its branch follows.
func (m *mirror) settings(at Start) string {
	var text strings.Builder
	fmt.Fprintf(&text, "[remote \"origin\"]\n\turl = %s\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n", quote(m.url))
	if m.traits.partial && len(m.traits.promisors) == 0 {
		text.WriteString("\tpromisor = true\n") // Without any, git takes the gaps for damage.
	}
	for i, p := range m.traits.promisors {
		fmt.Fprintf(&text, "[remote \"promisor-%d\"]\n\turl = %s\n", i+1, quote(p.url))
		text.WriteString("\tpromisor = true\n\tskipFetchAll = true\n")
		if p.filter != "" {
			fmt.Fprintf(&text, "\tpartialCloneFilter = %s\n", quote(p.filter))
		}
	}
	if at.Branch != "" {
		merge := quote("refs/heads/" + at.Branch)
		fmt.Fprintf(&text, "[branch %s]\n\tremote = origin\n\tmerge = %s\n", quote(at.Branch), merge)
	}
	return text.String()
}
