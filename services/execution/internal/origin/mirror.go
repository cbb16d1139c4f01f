package origin

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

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

// withMirror fetches a repository, and lends use its mirror.
func (o *Origin) withMirror(ctx context.Context, use func(*mirror) error) error {
	if o.absent != nil {
		return o.unreachable(o.absent, "put a repository there and resume the thread, or start one with another repository or with a dir")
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
	if m.remote, err = m.mirrors.credentials.lend(m.local); err != nil {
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
	if m.isPartial() {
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
	_, err := m.ask(ctx, []string{"clone", "--quiet", "--bare", "--no-local", "--single-branch", "--no-tags", "--template="}, dir)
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
	m.remote, err = m.mirrors.credentials.lend(m.local)
	return err
}

func (m *mirror) fetch(ctx context.Context, refspecs ...string) error {
	command := []string{"fetch", "--quiet", "--prune", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--no-write-fetch-head"}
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
