package workspace

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/config"
)

// allowDir returns a folder that a sender named, without symbolic links.
func (k *Keeper) allowDir(named string) (string, error) {
	dir, err := filepath.EvalSymlinks(named)
	if err != nil {
		return "", fmt.Errorf("the workspace is not on node %s (%w): create it, and resume the thread", k.node, err)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder", named)
	}
	for _, root := range k.config.WorkspaceRoots {
		if root, err := filepath.EvalSymlinks(root); err == nil {
			if _, ok := within(root, dir); ok {
				return dir, k.allowToAgents(dir)
			}
		}
	}
	return "", fmt.Errorf("the workspace %s is outside node %s's execution.workspace_roots [%s]: add it there, or choose another folder",
		dir, k.node, strings.Join(k.config.WorkspaceRoots, ", "))
}

func within(root, path string) (rel string, ok bool) {
	rel, err := filepath.Rel(root, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// origin is a repository that the node allows.
type origin struct {
	contracts.Workspace
	// address is what was allowed, and what is fetched: Repo, or where a local one really is.
	address string
	rule    config.Repository
}

func (k *Keeper) allowRepo(ws contracts.Workspace) (*origin, error) {
	address := ws.Repo
	if path, local := localPath(address); local {
		address = localRepository(path)
	}
	for _, rule := range k.config.Repositories {
		if matches(rule.URL, address) {
			return &origin{Workspace: ws, address: address, rule: rule}, nil
		}
	}
	name := ws.Repo
	if bare(address) != bare(name) {
		name += ", which is " + bare(address) + ","
	}
	return nil, fmt.Errorf("the repository %s is not among node %s's execution.repositories: add it there, or choose another", name, k.node)
}

func localPath(address string) (string, bool) {
	if escaped, ok := strings.CutPrefix(address, "file://"); ok {
		path, err := url.PathUnescape(escaped)
		return path, err == nil && filepath.IsAbs(path)
	}
	return address, filepath.IsAbs(address)
}

// localRepository returns the folder whose objects git would serve for path. It
// tries what git tries, as any of those could be a link to somewhere else.
func localRepository(path string) string {
	path = strings.TrimRight(path, "/")
	for _, suffix := range []string{"/.git", "", ".git/.git", ".git"} {
		if repo, ok := readRepository(path + suffix); ok {
			return repo.common
		}
	}
	return resolved(path + "/")
}

// climbs finds what a server might take for a way out of the path that it seems to
// have, or curl for the end of the host's name.
var climbs = regexp.MustCompile(`(?i)[/:]\.\.|/\.(/|$)|[\\?#]|%(2e|2f|5c|25|00)`)

func matches(pattern, address string) bool {
	if pattern == "**" {
		return true
	}
	if path, local := localPath(pattern); local {
		if star := strings.Index(path, "*"); star >= 0 {
			slash := strings.LastIndex(path[:star], "/")
			pattern = filepath.Join(resolved(path[:slash+1]), path[slash:])
		} else {
			pattern = localRepository(path)
		}
	}
	pattern, address = bare(pattern), bare(address)
	if pattern == address {
		return true
	}
	if !filepath.IsAbs(address) && climbs.MatchString(address) {
		return false
	}
	pattern, open := strings.CutSuffix(pattern, "**")
	form := strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `[^/:]*`)
	if open {
		form += ".+"
	}
	matched, err := regexp.MatchString("^"+form+"$", address)
	return matched && err == nil
}

// bare drops the endings that make no difference to which repository is meant.
func bare(address string) string {
	return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(address, "/"), ".git"), "/")
}
