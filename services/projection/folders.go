package projection

import (
	"context"

	"github.com/belay-run/belay/contracts"
)

// saveFolders notes the nodes on which a family has folders, for the list of one node's threads.
func saveFolders(ctx context.Context, w *writer, ref contracts.Ref, folders []contracts.Folder) error {
	if err := w.exec(ctx, `DELETE FROM folders WHERE project = ? AND thread = ?`, ref.Project, ref.Thread); err != nil {
		return err
	}
	for _, f := range folders {
		if err := w.exec(ctx, `REPLACE INTO folders VALUES (?, ?, ?)`, ref.Project, ref.Thread, f.Node); err != nil {
			return err
		}
	}
	return nil
}
