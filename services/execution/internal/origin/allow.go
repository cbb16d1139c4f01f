package origin

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/disk"
)

// Allow returns the repository of a workspace, if a rule of the node's allows it.
func (m *Mirrors) Allow(ws contracts.Workspace) (*Origin, error) {
	s := findSource(ws.Repo)
	for _, rule := range m.allowed {
		if matches(rule.URL, s.address) {
			return &Origin{Rule: rule, mirrors: m, workspace: ws, source: s}, nil
		}
	}
	name := ws.Repo
	if bare(s.address) != bare(name) {
		name += ", which is " + bare(s.address) + ","
	}
	return nil, fmt.Errorf("the repository %s is not among node %s's execution.repositories: add it there, or choose another", name, m.node)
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
			// A rule that names a subfolder does not allow the repository around it.
			named, _ := sourceAt(path)
			pattern = named.address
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
