package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/services/execution/internal/disk"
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
			if _, ok := disk.Within(root, dir); ok {
				return dir, k.allowToAgents(dir)
			}
		}
	}
	return "", fmt.Errorf("the workspace %s is outside node %s's execution.workspace_roots [%s]: add it there, or choose another folder",
		dir, k.node, strings.Join(k.config.WorkspaceRoots, ", "))
}
