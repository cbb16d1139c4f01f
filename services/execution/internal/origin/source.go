package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// source is what a workspace's Repo leads to. A local one is found without git, and
// git is then held to it, so that what is allowed is what is fetched.
type source struct {
	// address is what the rules must allow, and what names the mirror: a URL, a bundle,
	// or the folder that has a local repository's objects.
	address string
	// url is what a checkout knows as its origin.
	url string
	// repo is set for a local repository. Its work trees share an address.
	repo   gitdir.Repository
	bundle bool
	// absent is why a local path leads to nothing that can be cloned.
	absent error
}

func (s source) isLocal() bool { return filepath.IsAbs(s.address) }

// strictServer serves exactly the folder that it is given, and not a .git in it. It
// may use no transport, as a git without GIT_NO_LAZY_FETCH would fetch what a partial
// clone lacks, with whatever program that clone's settings name.
const strictServer = "--upload-pack=GIT_ALLOW_PROTOCOL=none git-upload-pack --strict"

// args names the source to fetch, ls-remote or clone, after their options.
func (s source) args() []string {
	if s.repo.Own != "" {
		return []string{strictServer, "--", s.repo.Own}
	}
	return []string{"--", s.address}
}

func findSource(repo string) source {
	path, local := localPath(repo)
	if !local {
		return source{address: repo, url: repo}
	}
	s, found := sourceAt(path)
	if found {
		s.url = cmp.Or(s.url, repo)
		return s
	}
	above, err := sourceAbove(path)
	if err != nil {
		s.absent = err
		return s
	}
	return above
}

func localPath(address string) (string, bool) {
	escaped, isURL := strings.CutPrefix(address, "file://")
	if !isURL {
		return address, filepath.IsAbs(address)
	}
	path, err := url.PathUnescape(escaped)
	if err != nil {
		path = escaped // Git too takes a stray % as it is.
	}
	return path, filepath.IsAbs(path)
}

// sourceAt tries what git clone tries for a path. The address is set in any case.
func sourceAt(path string) (s source, found bool) {
	path = strings.TrimRight(path, "/")
	for _, suffix := range []string{"/.git", "", ".git/.git", ".git"} {
		if repo, ok := gitdir.Read(path + suffix); ok {
			return source{address: repo.Common, repo: repo}, true
		}
	}
	for _, suffix := range []string{".bundle", ""} {
		file := disk.Resolved(path + suffix)
		if bundleHeader.MatchString(gitdir.ReadSmall(file)) {
			return source{address: file, url: file, bundle: true}, true
		}
	}
	return source{address: disk.Resolved(path + "/")}, false
}

var bundleHeader = regexp.MustCompile(`^# v\d git bundle\n`)

// sourceAbove returns the repository that a folder is a part of. A path that is
// mistyped, or whose own repository is broken, must not pass for one further up.
func sourceAbove(path string) (source, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return source{}, errors.New("there is no such folder or file")
	case err != nil:
		return source{}, err
	case !info.IsDir():
		return source{}, errors.New("it is a file, and not a git bundle")
	}
	dir, err := filepath.EvalSymlinks(path)
	if err != nil {
		return source{}, err
	}
	for ; ; dir = filepath.Dir(dir) {
		dotGit := filepath.Join(dir, ".git")
		if repo, ok := gitdir.Read(dotGit); ok {
			return source{address: repo.Common, url: dir, repo: repo}, nil
		}
		_, err := os.Lstat(dotGit)
		switch {
		case !errors.Is(err, fs.ErrNotExist):
			return source{}, fmt.Errorf("%s is damaged, closed to the node, or points to a repository that is gone", dotGit)
		case dir == filepath.Dir(dir):
			return source{}, errors.New("that folder is not in a git repository")
		}
	}
}

// traits are what a local repository's own files say of it. A remote one has none.
type traits struct {
	format string
	// partial says that it may lack objects, which its promisors have.
	partial   bool
	promisors []promisor
}

type promisor struct{ url, filter string }

// readTraits has git parse the settings as mere text, so that none takes effect.
func readTraits(ctx context.Context, runner git.Runner, repo gitdir.Repository) (traits, error) {
	if repo.Common == "" {
		return traits{}, nil
	}
	var listing strings.Builder
	text := gitdir.ReadSmall(filepath.Join(repo.Common, "config"))
	if err := runner.Pipe(ctx, &listing, text, "config", "--file=-", "--no-includes", "--list", "-z"); err != nil {
		return traits{}, err
	}
	settings := map[string]string{}
	var remotes []string
	for key, value := range eachSetting(listing.String()) {
		if strings.HasSuffix(key, ".url") && settings[key] != "" {
			continue // Git fetches from the first of a remote's URLs.
		}
		settings[key] = value
		if found := promisorKey.FindStringSubmatch(key); found != nil && !isFalse.MatchString(value) {
			remotes = append(remotes, found[1])
		} else if key == "extensions.partialclone" {
			remotes = append(remotes, value)
		}
	}

	t := traits{format: cmp.Or(settings["extensions.objectformat"], git.SHA1)}
	packs, _ := fs.Glob(os.DirFS(repo.Common), "objects/pack/*.promisor") // Only a bad pattern fails.
	t.partial = len(remotes) > 0 || len(packs) > 0
	for _, name := range remotes {
		remote := "remote." + name
		p := promisor{url: shareable(settings[remote+".url"]), filter: settings[remote+".partialclonefilter"]}
		if p.url != "" && !slices.Contains(t.promisors, p) {
			t.promisors = append(t.promisors, p)
		}
	}
	return t, nil
}

var (
	promisorKey = regexp.MustCompile(`^remote\.(.+)\.(promisor|partialclonefilter)$`)
	isFalse     = regexp.MustCompile(`^(?i:false|no|off|0|)$`)
)

// shareable returns a URL as an agent may see it, or nothing if no workspace could have it.
func shareable(address string) string {
	address = git.WithoutSecrets(address)
	if contracts.CheckRepo("", address) != nil {
		return ""
	}
	return address
}

// listing is what a source says that it has.
type listing struct {
	// ids has the object of each ref, and of HEAD unless that is unborn.
	ids map[string]string
	// peeled has what each annotated tag leads to.
	peeled map[string]string
	// head is the branch that HEAD is on, if any.
	head string
	// format is empty if the source gave no sign of it.
	format string
}

// parseListing reads what git ls-remote --symref printed.
func parseListing(text string) listing {
	l := listing{ids: map[string]string{}, peeled: map[string]string{}}
	for line := range strings.SplitSeq(text, "\n") {
		value, name, _ := strings.Cut(line, "\t")
		branch, isSymbolic := strings.CutPrefix(value, "ref: refs/heads/")
		switch {
		case isSymbolic && name == "HEAD":
			l.head = branch
		case !git.IsID(value):
		case strings.HasSuffix(name, "^{}"):
			l.peeled[strings.TrimSuffix(name, "^{}")] = value
		default:
			l.ids[name], l.format = value, git.FormatOf(value)
		}
	}
	return l
}

func (l listing) branches() (names []string) {
	for _, ref := range slices.Sorted(maps.Keys(l.ids)) {
		if name, isBranch := strings.CutPrefix(ref, "refs/heads/"); isBranch {
			names = append(names, name)
		}
	}
	return names
}

func (l listing) isEmpty() bool { return l.ids["HEAD"] == "" && len(l.branches()) == 0 }

// guessHead is for a bundle, which does not say what branch HEAD was on, and may
// have no HEAD.
func (l listing) guessHead() string {
	branches := l.branches()
	if l.ids["HEAD"] == "" && len(branches) == 1 {
		return branches[0]
	}
	for _, name := range append([]string{"main", "master"}, branches...) {
		if id := l.ids["refs/heads/"+name]; id != "" && id == l.ids["HEAD"] {
			return name
		}
	}
	return ""
}

// lookUp returns the object that git fetch would take a name for, or nothing.
func (l listing) lookUp(name string) string {
	if git.IsID(name) {
		return name
	}
	return cmp.Or(l.ids[name], l.ids["refs/"+name], l.ids["refs/tags/"+name], l.ids["refs/heads/"+name],
		l.ids["refs/remotes/"+name], l.ids["refs/remotes/"+name+"/HEAD"])
}
