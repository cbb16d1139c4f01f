package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/runas"
)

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

// hiddenIn returns what agents are not to see in dir.
func (k *Keeper) hiddenIn(dir string) (paths []string) {
	for _, path := range slices.Concat([]string{k.data}, k.secrets(), k.config.Hide) {
		if name, inside := disk.Within(dir, disk.Resolved(path)); inside && name != "." {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// readable goes by the rights that [runas.User.Do] sets, which plain access ignores.
func readable(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS)
}

// handOver gives a folder in one of the node's areas to the agents' user, unless that has been done.
func (k *Keeper) handOver(area, dir string) error {
	if k.user == nil {
		return nil
	}
	if err := k.user.Admit(filepath.Join(k.data, area), filepath.Dir(dir)); err != nil {
		return err
	}
	if info, err := os.Lstat(dir); err != nil || k.user.Owns(info) {
		return err
	}
	return k.user.Give(dir)
}
