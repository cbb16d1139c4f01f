package driver

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// withTargets adds where each of the action's paths really leads, if that is
// elsewhere. Only the node can know, and policy and people must see it.
func withTargets(action contracts.Action, workspace string) contracts.Action {
	paths := slices.Clone(action.Paths)
	for _, d := range action.Diffs {
		if !slices.Contains(paths, d.Path) {
			paths = append(paths, d.Path)
		}
	}
	for _, path := range paths {
		path = from(workspace, path)
		links := 40
		if target := resolve(path, &links); target != filepath.Clean(path) && !slices.Contains(paths, target) {
			paths = append(paths, target)
		}
	}
	action.Paths = paths
	return action
}

// from makes a path absolute. Join would undo a ".." that follows a link.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// resolve follows the links in a path whose end need not exist yet, up to a number of them.
func resolve(path string, links *int) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	dir, name := filepath.Split(path)
	if len(dir) <= 1 || len(path) > 4096 {
		return filepath.Clean(path)
	}
	dir = resolve(dir[:len(dir)-1], links)
	path = filepath.Join(dir, name)
	target, err := os.Readlink(path)
	switch {
	case err != nil || *links == 0:
		return path
	case !filepath.IsAbs(target):
		target = dir + "/" + target
	}
	*links--
	return resolve(target, links)
}
