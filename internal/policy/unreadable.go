package policy

import (
	"path"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/belay-run/belay/internal/config"
)

// Paths are the files that some rules' globs stand for. The zero value has none.
type Paths struct {
	globs     []glob
	workspace string
}

// Unreadable returns the paths that deny rules keep an agent from reading, whichever tool it uses.
func Unreadable(cfg config.Approval, project, agent, workspace string) Paths {
	p := Paths{workspace: workspace}
	for _, r := range cfg.Rules {
		if r.Decision == Deny && r.Path != "" && r.Tool == "" &&
			fits(r.Kind, kindRead) && fits(r.Project, project) && fits(r.Agent, agent) {
			p.globs = append(p.globs, newGlob(r.Path))
		}
	}
	return p
}

// Match reports whether one of the rules would deny a read of the path. It follows no links.
func (p Paths) Match(absPath string) bool {
	file := word{text: path.Clean(absPath), exact: true}
	return slices.ContainsFunc(p.globs, func(g glob) bool { return g.reaches(file, p.workspace) == surely })
}

// Roots returns the folders to search for the paths: the workspace for a relative glob, and what
// an absolute one has before its first wildcard, which may be just /. None is inside another,
// and one may itself match.
func (p Paths) Roots() (roots []string) {
	var all []string
	for _, g := range p.globs {
		root := p.workspace
		if path.IsAbs(string(g)) {
			root, _ = doublestar.SplitPattern(string(g))
		}
		all = append(all, path.Clean(root))
	}
	slices.Sort(all)
	for _, root := range all {
		if !slices.ContainsFunc(roots, func(outer string) bool { return isWithin(outer, root) }) {
			roots = append(roots, root)
		}
	}
	return roots
}

func isWithin(dir, name string) bool {
	_, inside := within(dir, name)
	return inside
}
