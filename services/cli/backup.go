package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/backup"
	"github.com/belay-run/belay/internal/bus"
)

func (a *app) backup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy every thread and its files to a file, while Belay works",
		Long: `Copy the journals, objects, grants, roster and drains of all projects to a file.
Nothing needs to be stopped. Commands that have no receipt yet are left out.
The file holds every prompt and output, and only you can read it.
If a thread's latest checkpoint is damaged or missing, the file has all else, and the
command names the thread and exits with 11.`,
		Example: "  belay admin backup belay-$(date +%F).backup",
		Args:    cobra.ExactArgs(1),
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, args []string) error {
			var summary backup.Summary
			err := writePrivately(args[0], func(to io.Writer) (err error) {
				summary, err = backup.Take(ctx, b, to)
				return err
			})
			if err != nil {
				return err
			}
			for _, name := range summary.Damaged {
				a.note("Object %s cannot be read, and is left out.", name)
			}
			if err := a.say(summary, "wrote %s: %s", args[0], contents(summary)); err != nil || len(summary.Incomplete) == 0 {
				return err
			}
			return fail(exitViolated, string(contracts.CodeDamaged), "the backup lacks the files of these threads, whose latest checkpoints are damaged or missing: %s",
				strings.Join(summary.Incomplete, ", ")).
				try("`belay save THREAD` stores a folder again from its node, and `belay verify` says what else can be done. Then take a new backup.")
		}),
	}
}

func contents(s backup.Summary) string {
	return fmt.Sprintf("threads %d, commits %d, objects %d, as of %s", s.Threads, s.Commits, s.Objects, s.TakenAt.UTC().Format(time.RFC3339))
}

// writePrivately leaves the earlier file until the new one is whole and on the disk.
func writePrivately(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return usage("%s is no plain file", path).try("Name a file to create or replace.")
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return usage("cannot write %s: %v", path, errors.Unwrap(err)).try("Name a file in a folder that you can write.")
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	buffered := bufio.NewWriter(draft)
	if err := write(buffered); err != nil {
		return err
	}
	if err := errors.Join(buffered.Flush(), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close() // Not every file system syncs a folder.
	}
	return nil
}

func (a *app) restore() *cobra.Command {
	var layout layoutFlags
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty cluster from a backup, with every queue held",
		Long: `Fill a cluster that has no journals and no running service from a backup.
Active runs are abandoned, carried decisions are dropped and every queue is held, so
nothing starts by itself. If it is interrupted, the services wait: run it again.`,
		Example: "  belay admin restore belay.backup --replicas 3",
		Args:    cobra.ExactArgs(1),
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return usage("%v", err)
			}
			defer file.Close()
			archive, err := backup.Open(file)
			if err != nil {
				return usage("%s: %v", args[0], err)
			}
			switch outcome, err := restoreInto(ctx, b, archive, layout); {
			case errors.Is(err, backup.ErrNotEmpty):
				return fail(exitRefused, "not_empty", "%v", err).try("Restore into an empty one. Check NATS_URL.")
			case errors.Is(err, backup.ErrInUse):
				return fail(exitRefused, "busy", "%v", err).try("Stop every service, restore, and start them again.")
			case err != nil:
				return err
			default:
				return a.reportRestore(outcome)
			}
		}),
	}
	layout.addTo(cmd)
	return cmd
}

func restoreInto(ctx context.Context, b *bus.Bus, archive *backup.Archive, layout layoutFlags) (backup.Outcome, error) {
	// This only waits for the cluster. One that is refused must be left as it is.
	if _, err := layout.apply(ctx, b, true); err != nil {
		return backup.Outcome{}, err
	}
	if err := backup.Vacant(ctx, b); err != nil {
		return backup.Outcome{}, err
	}
	if _, err := layout.apply(ctx, b, false); err != nil {
		return backup.Outcome{}, err
	}
	return archive.Restore(ctx, b)
}

func (a *app) reportRestore(outcome backup.Outcome) error {
	if err := a.say(outcome, "restored %s", contents(outcome.Summary)); err != nil {
		return err
	}
	if len(outcome.Broken) > 0 {
		a.note("These journals were damaged before the backup, and `belay verify` says how: %s", strings.Join(outcome.Broken, ", "))
	}
	if len(outcome.Incomplete) > 0 {
		a.note("The latest checkpoints of these were damaged before the backup: %s", strings.Join(outcome.Incomplete, ", "))
	}
	if len(outcome.Quarantined) > 0 {
		a.note("These had an agent. Once the old nodes are dead, `belay recover` each: %s", strings.Join(outcome.Quarantined, ", "))
	}
	a.note("Start the services. Every queue is held until `belay queue resume`, or a person's message.")
	return nil
}
