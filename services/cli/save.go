package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// saved is the result of a save or an archive.
type saved struct {
	contracts.Receipt
	// Folders are those that the nodes still have.
	Folders []contracts.Folder `json:"folders,omitempty"`
}

func (a *app) save() *cobra.Command {
	var save contracts.Save
	cmd := a.onFolders(&cobra.Command{
		Use:   "save THREAD",
		Short: "Take a checkpoint of a thread's folders now, and read it back",
		Long: `Take a checkpoint of a thread's folder and of its tasks' checkouts, and read all of
it back. Use it once the cause of a failed checkpoint is mended. It exits with 14,
and names the work, if some cannot be saved.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.anyThreadNames),
	}, func(ctx context.Context, args []string) error { return a.saveNow(ctx, args[0], &save) })
	cmd.Flags().BoolVar(&save.Discard, "discard", false, "give up what cannot be saved, so that an archive or a drain may remove the folder; it is recorded")
	return cmd
}

// onFolders makes a subcommand of an action that needs a thread's node, and no agent.
func (a *app) onFolders(cmd *cobra.Command, do action) *cobra.Command {
	var file string
	cmd.Flags().StringVar(&file, "config", "", "the configuration `file`, if Belay has to be started"+configDefault)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.connectWith(cmd.Context(), local.Folders, file); err != nil {
			return err
		}
		return do(cmd.Context(), args)
	}
	return a.commanding(cmd)
}

func (a *app) saveNow(ctx context.Context, thread string, save *contracts.Save) error {
	receipt, err := a.do(ctx, thread, save)
	if err != nil {
		return err
	}
	folders, err := awaited(ctx, a, thread, "the node to save the folder", func(ctx context.Context) ([]contracts.Folder, error) {
		return a.client.AwaitSave(ctx, thread, "", receipt)
	})
	switch {
	case errors.Is(err, client.ErrOvertaken):
		return explain(err).try("That run ends with a checkpoint. Save again after it to have that read back.")
	case err != nil:
		return explain(err).try("The save stands. To wait for it, repeat this with --id %s.", receipt.ID)
	}
	if t, err := a.client.Get(ctx, thread); err == nil && t.Status == contracts.StatusArchived {
		a.tidy(ctx, thread, save)
	}
	lost := unsavedIn(folders)
	givenUp := save.Discard && !slices.ContainsFunc(folders, func(f contracts.Folder) bool { return f.Unsaved != "" && !f.Discarded })
	away := slices.IndexFunc(folders, func(f contracts.Folder) bool { return f.Away })
	err = a.print(saved{receipt, folders}, func() error {
		switch {
		case givenUp && lost != "":
			a.out.Println(screen.Plain, "gave up the work of "+thread+" that is not saved")
			a.out.Quote(screen.Yellow, lost)
		case lost == "" && away < 0:
			a.out.Println(screen.Plain, "saved "+thread)
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case away >= 0:
		err = fmt.Errorf("%w (%s)%s", client.ErrNodeAway, folders[away].Node, strings.TrimSuffix("\n"+lost, "\n"))
		return explain(err).try("The save stands, and the node carries it out when it is back.%s", a.nodeAdvice(err))
	case lost != "" && !givenUp:
		return unsaved("not all the work of %s is saved\n%s", thread, lost).try("%s", a.remedies(thread, "save"))
	}
	return nil
}

// unsavedIn has a line for each folder with work that the store lacks.
func unsavedIn(folders []contracts.Folder) string {
	var lines []string
	for _, f := range folders {
		switch {
		case f.Unsaved == "":
		case f.Child == "":
			lines = append(lines, fmt.Sprintf("on node %s: %s", f.Node, f.Unsaved))
		default:
			lines = append(lines, fmt.Sprintf("on node %s, in the checkout of %s: %s", f.Node, f.Child, f.Unsaved))
		}
	}
	return strings.Join(lines, "\n")
}

// remedies are the ways out of unsaved work, of which one is to give verb --discard.
func (a *app) remedies(thread, verb string) string {
	return fmt.Sprintf("Mend the cause and run %s, or give that work up with %s.", a.belay("save %s", thread), a.belay("%s %s --discard", verb, thread))
}

// nodeAdvice explains a node that is gone from a Belay that has just started one: a
// configuration can give that another name.
func (a *app) nodeAdvice(err error) string {
	if !errors.Is(err, client.ErrNodeAway) || !a.onDemand() {
		return ""
	}
	return "\nGive the --config that the thread ran with."
}
