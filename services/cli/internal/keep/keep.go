// Package keep has the subcommands that save a thread's work, put it away or erase it.
package keep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/changes"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Commands returns the group "Keep".
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		changes.Export(s.Thread()),
		save(s.Thread()),
		archive(s.Thread()),
		command.Simple(s.Thread(), command.Verb{
			Use:   "unarchive THREAD",
			Short: "Bring an archived thread back; its next run restores the files",
			Args:  []complete.Lookup{complete.ArchivedThreads},
			Need:  local.History,
			Make:  func([]string) contracts.Command { return &contracts.Unarchive{} },
			Done:  "unarchived",
		}),
		redactCommand(s.Thread()),
		deleteCommand(s.Thread()),
	}
}

// saved is the result of a save or an archive.
type saved struct {
	contracts.Receipt
	// Folders are those that the nodes still have.
	Folders []contracts.Folder `json:"folders,omitempty"`
}

func save(t *session.Thread) *cobra.Command {
	var save contracts.Save
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "save THREAD",
		Short: "Take a checkpoint of a thread's folders now, and read it back",
		Long: `Take a checkpoint of a thread's folder and of its tasks' checkouts, and read all of
it back. Use it once the cause of a failed checkpoint is mended. It exits with 14,
and names the work, if some cannot be saved.`,
		ValidArgsFunction: complete.Args(t, complete.AllThreads),
	}, func(ctx context.Context, _ []string) error { return sendSave(ctx, t, &save) })
	cmd.Flags().BoolVar(&save.Discard, "discard", false,
		"give up what cannot be saved, so that an archive or a drain may remove the folder; it is recorded")
	return cmd
}

func sendSave(ctx context.Context, t *session.Thread, save *contracts.Save) error {
	receipt, err := t.Do(ctx, save)
	if err != nil {
		return err
	}
	wait := func(ctx context.Context) ([]contracts.Folder, error) {
		return t.Client.AwaitSave(ctx, t.Name, "", receipt)
	}
	folders, err := session.Await(ctx, t, "the node to save the folder", wait)
	switch {
	case errors.Is(err, client.ErrOvertaken):
		return exit.Explain(err).Try("That run ends with a checkpoint. Save again after it to have that read back.")
	case err != nil:
		return exit.Explain(err).Try("The save stands. To wait for it, repeat this with --id %s.", receipt.ID)
	}
	if state, err := t.Get(ctx); err == nil && state.Status == contracts.StatusArchived {
		awaitRemoval(ctx, t, save)
	}
	lost := describe.Unsaved(folders...)
	atRisk := func(f contracts.Folder) bool { return f.Unsaved != "" && !f.Discarded }
	givenUp := save.Discard && !slices.ContainsFunc(folders, atRisk)
	away := slices.IndexFunc(folders, func(f contracts.Folder) bool { return f.Away })
	switch {
	case t.JSON:
		err = t.WriteJSON(saved{receipt, folders})
	case givenUp && lost != "":
		t.Out.Println(screen.Plain, "gave up the work of "+t.Name+" that is not saved")
		t.Out.Quote(screen.Yellow, lost)
	case lost == "" && away < 0:
		t.Out.Println(screen.Plain, "saved "+t.Name)
	}
	switch {
	case err != nil:
		return err
	case away >= 0:
		err = fmt.Errorf("%w (%s)%s", client.ErrNodeAway, folders[away].Node, strings.TrimSuffix("\n"+lost, "\n"))
		return exit.Explain(err).
			Try("The save stands, and the node carries it out when it is back.%s", describe.NodeAway(t.Session, err))
	case lost != "" && !givenUp:
		return exit.Unsavedf("not all the work of %s is saved\n%s", t.Name, lost).Try("%s", describe.WaysToSave(t, "save"))
	}
	return nil
}

func archive(t *session.Thread) *cobra.Command {
	var archive contracts.Archive
	cmd := command.OnFolders(t, &cobra.Command{
		Use:   "archive THREAD",
		Short: "Put a thread away, and free its node's disk",
		Long: `Put away a thread that has no work and no schedule. Its folder is saved, read back
and then removed, with the files that git ignores. If some work cannot be saved,
this names it and exits with 14, and the folder stays. A folder that was given
with --dir is left alone. ` + "`belay ls --status archived`" + ` lists such threads.`,
		ValidArgsFunction: complete.Args(t, complete.Threads),
	}, func(ctx context.Context, _ []string) error { return sendArchive(ctx, t, &archive) })
	cmd.Flags().BoolVar(&archive.Discard, "discard", false, "give up what cannot be saved; it is recorded")
	return cmd
}

func sendArchive(ctx context.Context, t *session.Thread, archive *contracts.Archive) error {
	receipt, err := t.Do(ctx, archive)
	switch {
	case exit.RefusedAs(err, contracts.CodeUnsaved):
		return exit.Explain(err).Try("%s", describe.WaysToSave(t, "archive"))
	case err != nil:
		return err
	}
	wait := func(ctx context.Context) ([]contracts.Folder, error) { return t.Client.AwaitArchive(ctx, t.Name) }
	kept, err := session.Await(ctx, t, "the node to save and remove the folder", wait)
	if err != nil {
		return exit.Explain(err).
			Try("The archive was accepted. %s tells what has become of its folder.", t.Suggest("show %s", t.Name))
	}
	awaitRemoval(ctx, t, archive)
	if err := t.Say(saved{receipt, kept}, "archived %s", t.Name); err != nil {
		return err
	}
	if archive.Discard {
		noteLosses(ctx, t, receipt.Seq)
	}
	var stay []contracts.Folder
	for _, f := range kept {
		if f.Away {
			t.Note("Node %s is gone. The folder there goes once the node is back and has saved it.", f.Node)
		} else {
			stay = append(stay, f)
		}
	}
	if len(stay) > 0 {
		return exit.Unsavedf("thread %s is archived, but its folder is kept, because not all of its work is saved\n%s",
			t.Name, describe.Unsaved(stay...)).Try("%s", describe.WaysToSave(t, "save"))
	}
	return nil
}

// noteLosses names the work that has gone with a folder since a seq.
func noteLosses(ctx context.Context, t *session.Thread, after uint64) {
	for e, err := range t.History(ctx, after) {
		if moved, ok := e.Data.(*contracts.ThreadMoved); err == nil && ok && moved.Lost != "" {
			t.Note("Given up on node %s: %s", moved.LeftNode, moved.Lost)
		}
	}
}

// awaitRemoval keeps a Belay that was started on demand up until an archived thread's folders are removed.
func awaitRemoval(ctx context.Context, t *session.Thread, decided contracts.Command) {
	if !t.OnDemand() {
		return
	}
	// To repeat a command that is decided changes nothing. Its receipt shows that the removals are in the queue.
	_, err := t.Issue(ctx, decided)
	if err == nil {
		_, err = awaitNodes(ctx, t, everyItem)
	}
	if err != nil {
		t.Note("No lasting Belay is running, so the disk may not be freed until the next `belay run` or `belay up`.")
	}
}

// everyItem stands for all of a family's work items.
const everyItem = "*"

// awaitNodes waits until the live nodes have done a family's work item of that name, as no
// event tells that a folder is removed. It returns the nodes that are gone and have some left.
//
// An item follows its commit, so to have seen the event does not prove that the item is there. The
// receipt of a command does: it comes after the effects of all that the family has committed.
func awaitNodes(ctx context.Context, t *session.Thread, item string) (gone []string, err error) {
	b := t.Bus()
	nodes, err := t.Client.Nodes(ctx)
	for _, node := range nodes {
		subject := wire.NodeWork(node.Name) + "." + contracts.Ref{Project: t.Project, Thread: t.Name}.String() + "." + item
		if node.Alive && err == nil {
			timed, cancel := context.WithTimeout(ctx, time.Minute)
			err = b.AwaitNone(timed, contracts.StreamRuns, subject)
			cancel()
		} else if left, _ := b.Next(ctx, contracts.StreamRuns, subject, 0); left != nil && !node.Alive {
			gone = append(gone, node.Name)
		}
	}
	return gone, err
}
