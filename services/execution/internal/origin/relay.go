package origin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// Guest is a sandbox whose git reads repositories by way of the node.
type Guest struct {
	// Workspace is its thread's, and Folder is where that lies.
	Workspace contracts.Workspace
	Folder    string
	// Proxy is where it reaches the relay, such as http://127.0.0.1:3128.
	Proxy string
	// Settings is a folder that it can read and not change. Show, if set, lets it read a new file there.
	Settings string
	Show     func(paths ...string) error
	// Own are the paths at which it has files of its own, such as its HOME.
	Own []string
	// Closed are the node's folders that it may not read, and those that it can write: a
	// repository of its making could borrow the objects of any other.
	Closed []string
	// Walled is set if it has a network of its own, with nothing but the proxy.
	Walled bool
}

// Relay lets one guest fetch with the node's credentials, which stay with the node. It serves the
// thread's origin, what that depends on, and what a rule names. A rule for any repository adds
// nothing to those, or the guest could read all that the node can, and have it connect anywhere.
//
// Nothing that the guest can write counts, so a `dir` has no origin here.
type Relay struct {
	mirrors *Mirrors
	guest   Guest
	// path starts all of its own. A repository's address follows, and then what git adds to one.
	path string

	mu sync.Mutex
	// related has the thread's origin, and after it what that has been found to depend on.
	related []*relative
	// listings have what each repository had when the guest last began to fetch it.
	listings map[string]listing
	// failures are those of files of Git LFS, by id, that the guest has yet to hear of in a batch.
	failures map[string]*lfsFailure
}

// relative is a repository that belongs to the thread's checkout.
type relative struct {
	*Origin
	// url is how the guest's git names it, and gitDir is where that keeps it. A promisor has no gitDir.
	url, gitDir string
	// submodule is its name in parent, if it is one.
	submodule string
	parent    *relative
	// commits are those whose submodules count, and read those that have been looked at.
	commits, read []string
}

// Relay returns that for a guest, whose git is steered to it by [Relay.Variable].
func (m *Mirrors) Relay(ctx context.Context, guest Guest) (*Relay, error) {
	r := &Relay{
		mirrors: m, guest: guest, path: "/git/", listings: map[string]listing{}, failures: map[string]*lfsFailure{},
	}
	if !guest.Walled {
		r.path += rand.Text() + "/" // The whole machine can connect, and only the guest can read its settings.
	}
	// Whoever opens the workspace reports one that is not allowed.
	if own, _ := m.Allow(guest.Workspace); own != nil && guest.Workspace.Repo != "" {
		r.related = []*relative{{Origin: own, url: own.url, gitDir: filepath.Join(guest.Folder, ".git")}}
		r.addPromisors(ctx, own)
	}
	return r, r.steer()
}

// addPromisors lets the checkout of a partial clone fetch what that lacks.
func (r *Relay) addPromisors(ctx context.Context, own *Origin) {
	if own.repo.Common == "" {
		return
	}
	text := strings.ToLower(gitdir.ReadSmall(filepath.Join(own.repo.Common, "config")))
	if !strings.Contains(text, "promisor") && !strings.Contains(text, "partialclone") {
		return // That spares a start the process.
	}
	found, _ := readTraits(ctx, git.Runner{Dir: "/"}, own.repo) // The clone meets the same failure.
	for _, p := range found.promisors {
		if o := r.allow(p.url); o != nil {
			o.lazy = true
			r.related = append(r.related, &relative{Origin: o, url: p.url})
		}
	}
}

// Began adds the submodules of the commit that the checkout began with.
func (r *Relay) Began(ctx context.Context, commit string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.related) == 0 || commit == "" {
		return nil
	}
	own := r.related[0]
	own.commits = append(own.commits, commit)
	if _, err := os.Lstat(filepath.Join(r.guest.Folder, ".gitmodules")); err != nil {
		return nil // That spares a start the process. The next fetch looks all the same.
	}
	return r.explore(ctx)
}

// fetched notes what a repository has, and the submodules that its mirror now tells of.
func (r *Relay) fetched(ctx context.Context, o *Origin, l listing) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listings[o.address] = l
	if len(r.related) > 0 && r.related[0].Origin == o {
		own, tip := r.related[0], l.lookUp(cmp.Or(o.workspace.Ref, "HEAD"))
		if tip != "" && !slices.Contains(own.commits, tip) {
			own.commits = append(own.commits, tip)
		}
	}
	return r.explore(ctx)
}

// mostRelatives bounds the work that a repository's submodules can cause.
const mostRelatives = 4096

// explore reads the submodules of the commits that the mirrors have. The caller holds mu.
func (r *Relay) explore(ctx context.Context) error {
	had := len(r.related)
	for i := 0; i < min(len(r.related), mostRelatives); i++ {
		parent := r.related[i]
		for _, commit := range parent.commits {
			if slices.Contains(parent.read, commit) || !parent.hasCommit(ctx, commit) {
				continue
			}
			for _, s := range parent.submodules(ctx, commit) {
				r.adopt(parent, s)
			}
			if ctx.Err() == nil {
				parent.read = append(parent.read, commit)
			}
		}
	}
	if len(r.related) == had {
		return nil
	}
	return r.steer()
}

func (r *Relay) adopt(parent *relative, s submodule) {
	url := resolve(parent.url, s.url)
	i := slices.IndexFunc(r.related, func(known *relative) bool {
		return known.parent == parent && known.submodule == s.name && known.url == url
	})
	if i < 0 {
		o := r.allow(url)
		// As in git, a repository from elsewhere has no say over this machine's files.
		if o == nil || o.isLocal() && !parent.isLocal() {
			return
		}
		i, r.related = len(r.related), append(r.related, &relative{
			Origin: o, url: url, gitDir: parent.gitDir + "/modules/" + s.name, submodule: s.name, parent: parent,
		})
	}
	if child := r.related[i]; !slices.Contains(child.commits, s.commit) {
		child.commits = append(child.commits, s.commit)
	}
}

// allow returns nil unless some rule allows the repository, and it lies in no closed folder.
func (r *Relay) allow(url string) *Origin {
	if contracts.CheckRepo("", url) != nil {
		return nil
	}
	o, _ := r.mirrors.Allow(contracts.Workspace{Repo: url})
	if o == nil || !o.isLocal() {
		return o
	}
	for _, closed := range r.guest.Closed {
		_, hasObjects := disk.Within(disk.Resolved(closed), o.address)
		_, hasHead := disk.Within(disk.Resolved(closed), o.repo.Own)
		if hasObjects || hasHead {
			return nil
		}
	}
	return o
}

// find returns the repository that the guest means by url, or nil if it is not served. If
// only a submodule's entry leads there, it must turn out to have one of the commits.
func (r *Relay) find(url string) (_ *Origin, commits []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var named *Origin
	for _, known := range r.related {
		switch {
		case plain(known.url) != plain(url):
		case known.parent == nil:
			return known.Origin, nil
		default:
			named, commits = known.Origin, append(commits, known.commits...)
		}
	}
	o := cmp.Or(named, r.allow(url))
	if o != nil && o.absent != nil {
		o = cmp.Or(r.allow(withoutEnding(url)), o) // Git LFS adds ".git" to every address.
	}
	names := func(rule config.Repository) bool { return !isCatchAll(rule) && matches(rule.URL, o.address) }
	if o != nil && slices.ContainsFunc(r.mirrors.allowed, names) {
		return o, nil
	}
	return named, commits
}

// plain is the same for the ways in which git and Git LFS spell one address.
func plain(url string) string {
	url, _ = localPath(url)
	return withoutEnding(url)
}

func isCatchAll(rule config.Repository) bool {
	pattern, _ := localPath(rule.URL)
	return strings.Trim(pattern, "/*") == ""
}

// refusal is for a repository that is not served. It says nothing of what the node has there.
func (r *Relay) refusal(url string) error {
	return fmt.Errorf("the sandbox has no git credentials and none of the node's files, and Belay does not fetch %s "+
		"for this thread: name it in node %s's execution.repositories, where '**' alone stands only for a "+
		"checkout's own origin and submodules and no folder counts that agents can write, or fetch it over https",
		url, r.mirrors.node)
}

// reader is a git for the mirror that needs no lock, as a mirror loses no object.
func (o *Origin) reader() git.Runner {
	return git.Runner{Dir: o.Dir(), Env: []string{"GIT_DIR=" + o.Dir()}}
}

func (o *Origin) hasCommit(ctx context.Context, id string) bool {
	mirrored, _ := disk.IsFolder(o.Dir()) // It is false with an error.
	return mirrored && o.reader().Run(ctx, "cat-file", "-e", id+"^{commit}") == nil
}

type submodule struct{ name, url, commit string }

// submodules returns those of a commit. Where git could make nothing of them, there are none.
func (o *Origin) submodules(ctx context.Context, commit string) (found []submodule) {
	listed, err := o.reader().Output(ctx, "config", "--blob="+commit+":.gitmodules", "--no-includes", "--list", "-z")
	if err != nil {
		return nil
	}
	settings := map[string]string{}
	for key, value := range eachSetting(listed) {
		settings[key] = value
	}
	tree, _ := o.reader().Tree(ctx, commit)
	for key, url := range eachSetting(listed) {
		section, isURL := strings.CutSuffix(key, ".url")
		name, isSubmodule := strings.CutPrefix(section, "submodule.")
		if link := tree[path.Clean(settings[section+".path"])]; isURL && isSubmodule && link.Mode == git.Gitlink {
			found = append(found, submodule{name, url, link.ID})
		}
	}
	return found
}

// resolve does what git does with a submodule's address that is relative to its parent's.
func resolve(parent, url string) string {
	if !strings.HasPrefix(url, "./") && !strings.HasPrefix(url, "../") {
		return url
	}
	base, separator := strings.TrimSuffix(parent, "/"), "/"
	for {
		step, rest, _ := strings.Cut(url, "/")
		switch slash, colon := strings.LastIndex(base, "/"), strings.LastIndex(base, ":"); {
		case step == ".":
		case step != "..":
			return base + separator + strings.TrimSuffix(url, "/")
		case slash >= 0:
			base = base[:slash]
		case colon >= 0:
			base, separator = base[:colon], ":"
		default:
			return ""
		}
		url = rest
	}
}
