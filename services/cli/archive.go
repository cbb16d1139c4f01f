package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) archive() *cobra.Command {
	return a.commanding(&cobra.Command{
		Use:   "archive THREAD",
		Short: "Put a thread away, and free its node's disk",
		Long: `Put away a thread that has no work and no schedule. Its checkpoints stay, and its
folder on the node goes, with the files that git ignores. A folder that was given
with --dir is left alone, and so is one whose last checkpoint failed.
` + "`belay ls --status archived`" + ` lists such threads.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			if err := a.command(ctx, args[0], &contracts.Archive{}, "archived %s", args[0]); err != nil {
				return err
			}
			a.warnIfFolderStays(ctx, args[0])
			a.warnIfNoneTidies()
			return nil
		}),
	})
}

func (a *app) unarchive() *cobra.Command {
	return a.commanding(&cobra.Command{
		Use:               "unarchive THREAD",
		Short:             "Bring an archived thread back; its next run restores the files",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.archivedNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			return a.command(ctx, args[0], &contracts.Unarchive{}, "unarchived %s", args[0])
		}),
	})
}

// warnIfFolderStays is silent if it cannot tell, as the archive has been accepted.
func (a *app) warnIfFolderStays(ctx context.Context, thread string) {
	if t, err := a.get(ctx, thread); err == nil && t.Stays != "" && t.Workspace.Dir == "" {
		a.note("No disk is freed. Its folder stays on node %s until a checkpoint has its files: %s", t.Node, t.Stays)
		a.note("Unarchive it and run it again to take one, or give the files up with %s.", a.belay("delete %s", thread))
	}
}

func (a *app) warnIfNoneTidies() {
	if a.onDemand() {
		a.note("No lasting Belay is running, so the disk may not be freed until the next `belay run` or `belay up`.")
	}
}
