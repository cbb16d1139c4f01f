package cli

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) archive() *cobra.Command {
	var archive contracts.Archive
	cmd := a.onFolders(&cobra.Command{
		Use:   "archive THREAD",
		Short: "Put a thread away, and free its node's disk",
		Long: `Put away a thread that has no work and no schedule. Its folder is saved, read back
and then removed, with the files that git ignores. If some work cannot be saved,
this names it and exits with 14, and the folder stays. A folder that was given
with --dir is left alone. ` + "`belay ls --status archived`" + ` lists such threads.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
	}, func(ctx context.Context, args []string) error { return a.putAway(ctx, args[0], &archive) })
	cmd.Flags().BoolVar(&archive.Discard, "discard", false, "give up what cannot be saved; it is recorded")
	return cmd
}

func (a *app) putAway(ctx context.Context, thread string, archive *contracts.Archive) error {
	receipt, err := a.do(ctx, thread, archive)
	switch {
	case refusedAs(err, contracts.CodeUnsaved):
		return explain(err).try("%s", a.remedies(thread, "archive"))
	case err != nil:
		return err
	}
	kept, err := awaited(ctx, a, thread, "the node to save and remove the folder", func(ctx context.Context) ([]contracts.Folder, error) {
		return a.client.AwaitArchive(ctx, thread)
	})
	if err != nil {
		return explain(err).try("The archive was accepted. %s tells what has become of its folder.", a.belay("show %s", thread))
	}
	a.tidy(ctx, thread, archive)
	if err := a.say(saved{receipt, kept}, "archived %s", thread); err != nil {
		return err
	}
	if archive.Discard {
		a.noteLosses(ctx, thread, receipt.Seq)
	}
	var stay []contracts.Folder
	for _, f := range kept {
		if f.Away {
			a.note("Node %s is gone. The folder there goes once the node is back and has saved it.", f.Node)
		} else {
			stay = append(stay, f)
		}
	}
	if len(stay) > 0 {
		return unsaved("thread %s is archived, but its folder is kept, because not all of its work is saved\n%s", thread, unsavedIn(stay)).
			try("%s", a.remedies(thread, "save"))
	}
	return nil
}

// noteLosses names the work that has gone with a folder since a seq.
func (a *app) noteLosses(ctx context.Context, thread string, after uint64) {
	for e, err := range a.history(ctx, thread, after) {
		if moved, ok := e.Data.(*contracts.ThreadMoved); err == nil && ok && moved.Lost != "" {
			a.note("Given up on node %s: %s", moved.LeftNode, moved.Lost)
		}
	}
}

// tidy keeps a Belay that was started on demand up until an archived thread's folders are removed.
func (a *app) tidy(ctx context.Context, thread string, decided contracts.Command) {
	if !a.onDemand() {
		return
	}
	js, err := jetstream.New(a.client.Conn())
	if err == nil {
		// To repeat a command that is decided changes nothing. Its receipt shows that the removals are in the queue.
		_, err = a.issue(ctx, thread, decided)
	}
	var nodes []client.Node
	if err == nil {
		nodes, err = a.client.Nodes(ctx)
	}
	for _, node := range nodes {
		if node.Alive && err == nil {
			err = local.AwaitTidy(ctx, bus.Over(js), contracts.Ref{Project: a.project, Thread: thread}, node.Name, "*")
		}
	}
	if err != nil {
		a.warnIfNoneTidies()
	}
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

func (a *app) warnIfNoneTidies() {
	if a.onDemand() {
		a.note("No lasting Belay is running, so the disk may not be freed until the next `belay run` or `belay up`.")
	}
}
