package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/pkg/git"
	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/runas"
)

// shadowGroup opens the shadows to a git that runs as the agents' user, and not to
// the agents. Nor can they trace that git, as its group is not theirs. The id is
// from a range that systems leave unused, and that containers still map.
const shadowGroup = 65520

// Confine says who the agents are, if not the node's user, and where Belay's secrets
// are. No workspace may lie among those, and no checkpoint has them. Call it first.
func (k *Keeper) Confine(user *runas.User, secrets func() []string) {
	k.user, k.secrets = user, secrets
}

// allowToAgents refuses a named folder that is Belay's own, or closed to the agents.
func (k *Keeper) allowToAgents(dir string) error {
	for _, secret := range k.secrets() {
		if _, inside := disk.Within(disk.Resolved(secret), dir); inside {
			return fmt.Errorf("the workspace %s lies in %s, which holds Belay's secrets on node %s: choose another folder, or keep Belay's files elsewhere", dir, secret, k.node)
		}
	}
	if slices.ContainsFunc(k.config.Hide, func(path string) bool { return disk.Resolved(path) == dir }) {
		return fmt.Errorf("the workspace %s is in node %s's execution.hide: take it out, or choose another folder", dir, k.node)
	}
	if k.user == nil {
		return nil
	}
	if err := k.user.Do(func() error { return readable(dir + "/.") }); err != nil {
		return fmt.Errorf("the workspace %s is closed to user %s, whom node %s runs agents as (%w): give it to that user, and resume the thread", dir, k.user.Name, k.node, err)
	}
	return nil
}

// hiddenIn returns what agents are not to see in dir, relative to it.
func (k *Keeper) hiddenIn(dir string) (names []string) {
	for _, path := range slices.Concat([]string{k.data}, k.secrets(), k.config.Hide) {
		if name, inside := disk.Within(dir, disk.Resolved(path)); inside && name != "." {
			names = append(names, name)
		}
	}
	return names
}

// readable goes by the rights that [runas.User.Do] sets, which plain access ignores.
func readable(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS)
}

// handOver gives a folder of Belay's to the agents' user, unless that has been done.
func (f *Folder) handOver(ctx context.Context, s state) error {
	user, project := f.keeper.user, filepath.Dir(f.path)
	if user == nil {
		return nil
	}
	if err := user.Admit(filepath.Join(f.keeper.data, workspaces), project); err != nil {
		return err
	}
	if info, err := os.Lstat(f.path); err != nil || user.Owns(info) {
		return err
	}
	if err := user.Give(f.path); err != nil {
		return err
	}
	if _, err := os.Stat(f.shadow.index(s)); err != nil {
		return nil //nolint:nilerr // There is no index to refresh.
	}
	// Git takes a file with a new owner for changed, and would read it at every checkpoint.
	repo, err := f.openShadow()
	if err == nil {
		repo, err = f.asAgent(repo)
	}
	if err != nil {
		return err
	}
	return over(repo, f.path, f.path, f.shadow.index(s)).Run(ctx, "update-index", "-q", "--ignore-submodules", "--refresh")
}

// asAgent returns the git that may touch the folder's files. An agent can turn any
// folder into a link while git is at work, so git must be able to read no more than it.
func (f *Folder) asAgent(repo git.Runner) (git.Runner, error) {
	user, project := f.keeper.user, filepath.Dir(f.shadow.dir)
	if user == nil {
		return repo, nil
	}
	if slices.Contains(user.Groups, shadowGroup) {
		return repo, fmt.Errorf("user %s is in group %d, which Belay keeps for itself: take it out", user.Name, shadowGroup)
	}
	repo.User = &git.User{UID: user.Uid, GID: shadowGroup, Groups: user.Groups}
	err := errors.Join(user.Admit(filepath.Join(f.keeper.data, shadows)), os.Chown(project, -1, shadowGroup), os.Chmod(project, 0o710)) //nolint:gosec // It is a folder.
	if err != nil {
		return repo, err
	}
	return repo, user.Give(f.shadow.dir)
}
