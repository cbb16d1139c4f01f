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
progress is not in it yet. Binary files are only named: ` + "`belay export`" + ` has them.
Edits inside a submodule are shown too. Work that is not saved is named on stderr,
and if there is no other change to show, it exits with 14.`,
		Example:           "  belay diff fix --stat\n  belay diff fix --run r2",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.anyThreadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			changes, err := a.changes(ctx, args[0], run)
			switch {
			case err != nil:
				return err
			case stat:
				return a.showStat(ctx, args[0], run, changes)
			}
			return a.showDiff(ctx, args[0], run, changes)
		}),
	}
	cmd.Flags().StringVar(&run, "run", "", "show only what changed during this `run`")
	cmd.Flags().BoolVar(&stat, "stat", false, "list the files, with the lines added and removed")
	completeFlag(cmd, "run", a.choices(a.endedRuns))
	return cmd
}

func (a *app) showDiff(ctx context.Context, thread, run string, changes contracts.Changes) error {
	var patch strings.Builder
	if !changes.Empty() {
		if err := a.client.Diff(ctx, &patch, thread, changes); err != nil {
			return err
		}
	}
	if err := a.qualify(thread, run, changes, patch.Len() == 0); err != nil {
		return err
	}
	result := struct {
		contracts.Changes
		Patch string `json:"patch"`
	}{changes, patch.String()}
	return a.print(result, func() error { return a.writePatch(result.Patch) })
}

func (a *app) changes(ctx context.Context, thread, run string) (contracts.Changes, error) {
	return a.client.Changes(ctx, thread, contracts.ChangesQuery{Child: a.header.Child, Run: run})
}

// qualify says what the changes may lack. If they are empty as well, it cannot be
// known whether anything has changed, and that is an error.
func (a *app) qualify(thread, run string, changes contracts.Changes, empty bool) error {
	switch {
	case empty && changes.Unsaved != "":
		return unsaved("cannot tell what has changed%s: %s", during(run), changes.Unsaved).
			try("What is saved has no change. Mend the cause and run %s.", a.belay("save %s", thread))
	case empty:
		a.note("Nothing has changed%s.", during(run))
	case changes.Unsaved != "":
		a.note("The files may have changed further: %s", changes.Unsaved)
	}
	return nil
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
