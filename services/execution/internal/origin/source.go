package origin

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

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
