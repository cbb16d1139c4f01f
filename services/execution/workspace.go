package execution

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// workspace returns the folder that a seat's agent works in, without symbolic links.
func (n *node) workspace(seat wire.Seat, ws contracts.Workspace) (string, error) {
	if ws.Dir == "" {
		dir := filepath.Join(n.data, "workspaces", seat.Project, fileName(wire.Seat{Ref: seat.Ref}))
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
		return filepath.EvalSymlinks(dir)
	}

	dir, err := filepath.EvalSymlinks(ws.Dir)
	if err != nil {
		return "", fmt.Errorf("the workspace is not on node %s (%w): create it, and resume the thread", n.name, err)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder", ws.Dir)
	}
	for _, root := range n.config.WorkspaceRoots {
		if root, err := filepath.EvalSymlinks(root); err == nil {
			if rel, err := filepath.Rel(root, dir); err == nil && filepath.IsLocal(rel) {
				return dir, nil
			}
		}
	}
	return "", fmt.Errorf("the workspace %s is outside node %s's execution.workspace_roots [%s]: add it there, or choose another folder",
		dir, n.name, strings.Join(n.config.WorkspaceRoots, ", "))
}
