package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) diff() *cobra.Command {
	var (
		run  string
		stat bool
	)
	cmd := &cobra.Command{
		Use:   "diff THREAD",
		Short: "Show what a thread has changed in its files",
		Long: `Show what a thread has changed in its files, as of its last checkpoint. A run in
progress is not in it yet. Binary files are only named: ` + "`belay export`" + ` has them.`,
		Example:           "  belay diff fix --stat\n  belay diff fix --run r2",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.anyThreadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			changes, err := a.changes(ctx, args[0], run)
			if err != nil {
				return err
			}
			var patch strings.Builder
			if !changes.Empty() {
				if err := a.client.Diff(ctx, &patch, args[0], changes); err != nil {
					return err
				}
			}
			if patch.Len() == 0 {
				a.note("Nothing has changed%s.", during(run))
			}
			if stat {
				return a.showStat(ctx, changes, patch.String())
			}
			result := struct {
				contracts.Changes
				Patch string `json:"patch"`
			}{changes, patch.String()}
			return a.print(result, func() error { return a.writePatch(result.Patch) })
		}),
	}
	cmd.Flags().StringVar(&run, "run", "", "show only what changed during this `run`")
	cmd.Flags().BoolVar(&stat, "stat", false, "list the files, with the lines added and removed")
	completeFlag(cmd, "run", a.choices(a.endedRuns))
	return cmd
}

// changes asks what a thread has changed, and warns if that may not be all.
func (a *app) changes(ctx context.Context, thread, run string) (contracts.Changes, error) {
	changes, err := a.client.Changes(ctx, thread, contracts.ChangesQuery{Child: a.header.Child, Run: run})
	if changes.Unsaved != "" {
		a.note("The files may have changed further: %s", changes.Unsaved)
	}
	return changes, err
}

// writePatch keeps the exact bytes for a program, since an escaped patch would not apply.
func (a *app) writePatch(patch string) (err error) {
	if a.out.Terminal {
		story.Patch(a.out, patch)
	} else {
		_, err = io.WriteString(os.Stdout, patch)
	}
	return err
}

func during(run string) string {
	if run == "" {
		return ""
	}
	return " during " + run
}
