package gitdir

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/services/execution/internal/disk"
)

// Granted returns the top of the work tree that a named folder is a part of, and the git folder that its
// agent may therefore change. Either may be empty. An agent can write a .git file, so one counts only if the
// other side bears it out. A repository at or above home never does, as it may be one of settings.
func Granted(folder, home string) (top, gitDir string) {
	top = topAbove(folder, home)
	if top == "" {
		return "", ""
	}
	dotGit := filepath.Join(top, ".git")
	if isFolder, _ := disk.IsFolder(dotGit); isFolder {
		return top, dotGit
	}
	own := pointedTo(dotGit, "gitdir:")
	common := filepath.Dir(filepath.Dir(own))
	if pointedTo(filepath.Join(own, "gitdir"), "") == dotGit && exists(filepath.Join(common, "HEAD")) {
		return top, common
	}
	if outer := topAbove(filepath.Dir(top), home); outer != "" {
		if _, isSubmodule := disk.Within(filepath.Join(outer, ".git", "modules"), own); isSubmodule {
			return top, own
		}
	}
	return top, ""
}

// topAbove returns the nearest folder with a .git, short of home.
func topAbove(dir, home string) string {
	for home = disk.Resolved(home); ; dir = filepath.Dir(dir) {
		if _, reached := disk.Within(dir, home); reached {
			return ""
		}
		if exists(filepath.Join(dir, ".git")) {
			return dir
		}
	}
}

// pointedTo returns the path that one of git's files names.
func pointedTo(file, prefix string) string {
	path := strings.TrimSpace(strings.TrimPrefix(ReadSmall(file), prefix))
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(file), path)
	}
	return disk.Resolved(path)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
