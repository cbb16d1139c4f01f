package origin

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
)

// Allow returns the repository of a workspace, if a rule of the node's allows it.
func (m *Mirrors) Allow(ws contracts.Workspace) (*Origin, error) {
	address := ws.Repo
	if path, local := localPath(address); local {
		address = localRepository(path)
	}
	for _, rule := range m.allowed {
		if matches(rule.URL, address) {
			return &Origin{Rule: rule, mirrors: m, workspace: ws, address: address}, nil
		}
	}
	name := ws.Repo
	if bare(address) != bare(name) {
		name += ", which is " + bare(address) + ","
	}
	return nil, fmt.Errorf("the repository %s is not among node %s's execution.repositories: add it there, or choose another", name, m.node)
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
		if repo, ok := gitdir.Read(path + suffix); ok {
			return repo.Common
		}
	}
	return disk.Resolved(path + "/")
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
			pattern = filepath.Join(disk.Resolved(path[:slash+1]), path[slash:])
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
