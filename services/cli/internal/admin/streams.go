package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/backup"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// layout is the flags that say what the streams are to be like.
type layout struct {
	replicas int
	file     string
	timeout  time.Duration
}

func (l *layout) addFlags(cmd *cobra.Command) *cobra.Command {
	command.ConfigFlag(cmd, &l.file, " with nats.replicas")
	flags := cmd.Flags()
	flags.IntVar(&l.replicas, "replicas", 0, "the least `number` of copies of each stream (default: nats.replicas)")
	flags.DurationVar(&l.timeout, "timeout", time.Minute, "how long to wait for a cluster that is starting")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch cfg, err := local.ForDeployment(l.file); {
		case err != nil:
			return err
		case l.timeout <= 0:
			return exit.Usagef("--timeout is %s: give a time such as 1m", l.timeout)
		case !flags.Changed("replicas"):
			l.replicas = cfg.NATS.Replicas
		case l.replicas < 1 || l.replicas > 5:
			return exit.Usagef("--replicas is %d: give 1 to 5, which is 3 for a cluster of three", l.replicas)
		}
		return nil
	}
	return cmd
}

// apply mends the streams, unless it is only to check them. It returns how they stood before.
func (l *layout) apply(ctx context.Context, b *bus.Bus, check bool) (standings []bus.Standing, err error) {
	if l.replicas > 1 && b.Conn.ConnectedClusterName() == "" {
		return nil, exit.Usagef("%d replicas need a cluster, and this server is in none", l.replicas).
			Try("Give --replicas 1, or point NATS_URL at the cluster.")
	}
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err = retryInCluster(ctx, b, func(ctx context.Context) (err error) {
		standings, err = b.Survey(ctx, l.replicas)
		return err
	})
	for _, s := range standings {
		if err == nil && !check {
			err = retryInCluster(ctx, b, func(ctx context.Context) error { return b.Mend(ctx, s) })
		}
	}
	return standings, err
}

// retryInCluster waits out a cluster that has just started, and has no leader yet or too few peers.
func retryInCluster(ctx context.Context, b *bus.Bus, try func(context.Context) error) error {
	const invalidConfig = 10052
	return retry.Do(ctx, slog.New(slog.DiscardHandler), "", func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*times.Exchange)
		defer cancel()
		err := try(ctx)
		refused, ok := errors.AsType[*jetstream.APIError](err)
		if err != nil && b.Conn.ConnectedClusterName() == "" || ok && refused.ErrorCode == invalidConfig {
			return retry.Permanent(err)
		}
		return err
	})
}

func initCommand(s *session.Session) *cobra.Command {
	var l layout
	var check bool
	cmd := l.addFlags(&cobra.Command{
		Use:   "init",
		Short: "Create or update the streams and buckets",
		Long: `Create the streams and buckets that are missing, update the others, and name each
setting that differs. It is safe to repeat, and while Belay is at work.
It never lowers replicas, and leaves the limits that you chose.
It exits with 13 if something is left to mend.`,
		Example: "  belay admin init --replicas 3\n  belay admin init --config belay.yaml --check",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, _ []string) error {
			standings, err := l.apply(ctx, b, check)
			if err != nil {
				return err
			}
			result := map[string]any{"applied": !check, "streams": standings}
			err = s.Print(result, func() error { return printStandings(s.Out, standings, check) })
			return cmp.Or(err, leftToMend(standings, check))
		}),
	})
	cmd.Flags().BoolVar(&check, "check", false, "change nothing")
	return cmd
}

func printStandings(to *screen.Writer, standings []bus.Standing, check bool) error {
	created, updated := "created", "updated"
	if check {
		created, updated = "missing", "to update"
	}
	outcomes := map[bus.Remedy]string{
		bus.Update:   updated,
		bus.Keep:     "kept",
		bus.Lift:     "kept, but it drops what Belay has accepted",
		bus.Recreate: "cannot be changed in place",
	}
	for _, s := range standings {
		if s.Missing {
			to.Println(screen.Plain, fmt.Sprintf("%s: %s, replicas %d", s.Stream, created, s.Replicas))
		}
		for _, d := range s.Differences {
			line := fmt.Sprintf("%s: %s is %s, and Belay's is %s: %s", s.Stream, d.Setting, d.Has, d.Wants, outcomes[d.Remedy])
			to.Println(screen.Plain, screen.Line(line))
		}
	}
	_, err := fmt.Fprintf(to, "checked %d streams and buckets\n", len(standings))
	return err
}

func leftToMend(standings []bus.Standing, check bool) error {
	switch {
	case slices.ContainsFunc(standings, func(s bus.Standing) bool { return s.Has(bus.Recreate) }):
		return differs("a setting cannot be changed in place").Try("Take a backup and restore it into an empty cluster. " +
			"If that stream is empty, remove it with `nats stream rm` and run `belay admin init`.")
	case slices.ContainsFunc(standings, func(s bus.Standing) bool { return s.Has(bus.Lift) }):
		return differs("a limit makes the server drop what Belay has accepted").
			Try("Lift it with `nats stream edit`. To bound the store, set max_bytes, or retention.delete_after.")
	case check && slices.ContainsFunc(standings, func(s bus.Standing) bool { return s.Missing || s.Has(bus.Update) }):
		return differs("the streams are not as Belay needs them").Try("Run this again without --check.")
	}
	return nil
}

func backupCommand(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy every thread and its files to a file, while Belay works",
		Long: `Copy the journals, objects, grants, roster and drains of all projects to a file.
Nothing needs to be stopped. Commands that have no receipt yet are left out.
The file holds every prompt and output, and only you can read it.
If a thread's latest checkpoint is damaged or missing, the file has all else, and the
command names the thread and exits with 11.`,
		Example: "  belay admin backup belay-$(date +%F).backup",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, args []string) error {
			summary, err := takeBackup(ctx, b, args[0])
			if err != nil {
				return err
			}
			for _, name := range summary.Damaged {
				s.Note("Object %s cannot be read, and is left out.", name)
			}
			if err := s.Say(summary, "wrote %s: %s", args[0], contents(summary)); err != nil || len(summary.Incomplete) == 0 {
				return err
			}
			return exit.Fail(exit.Violated, string(contracts.CodeDamaged),
				"the backup lacks the files of these threads, whose latest checkpoints are damaged or missing: %s",
				strings.Join(summary.Incomplete, ", ")).
				Try("`belay save THREAD` stores a folder again from its node, and `belay verify` says what else can be done. " +
					"Then take a new backup.")
		}),
	}
}

func contents(s backup.Summary) string {
	taken := s.TakenAt.UTC().Format(time.RFC3339)
	return fmt.Sprintf("threads %d, commits %d, objects %d, as of %s", s.Threads, s.Commits, s.Objects, taken)
}

func takeBackup(ctx context.Context, b *bus.Bus, path string) (summary backup.Summary, err error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return summary, exit.Usagef("%s is no plain file", path).Try("Name a file to create or replace.")
	}
	created := false
	err = local.ReplaceFile(path, func(to io.Writer) (err error) {
		created = true
		summary, err = backup.Take(ctx, b, to)
		return err
	})
	if !created {
		err = exit.Usagef("cannot write %s: %v", path, errors.Unwrap(err)).Try("Name a file in a folder that you can write.")
	}
	return summary, err
}

func restore(s *session.Session) *cobra.Command {
	var l layout
	return l.addFlags(&cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty cluster from a backup, with every queue held",
		Long: `Fill a cluster that has no journals and no running service from a backup.
Active runs are abandoned, carried decisions are dropped and every queue is held, so
nothing starts by itself. If it is interrupted, the services wait: run it again.`,
		Example: "  belay admin restore belay.backup --replicas 3",
		RunE: command.OnStreams(s, func(ctx context.Context, b *bus.Bus, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return exit.Usagef("%v", err)
			}
			defer file.Close()
			archive, err := backup.Open(file)
			if err != nil {
				return exit.Usagef("%s: %v", args[0], err)
			}
			outcome, err := l.restore(ctx, b, archive)
			switch {
			case errors.Is(err, backup.ErrNotEmpty):
				return exit.Fail(exit.Refused, "not_empty", "%v", err).Try("Restore into an empty one. Check NATS_URL.")
			case errors.Is(err, backup.ErrInUse):
				return exit.Fail(exit.Refused, "busy", "%v", err).Try("Stop every service, restore, and start them again.")
			case err != nil:
				return err
			}
			return reportRestore(s, outcome)
		}),
	})
}

func (l *layout) restore(ctx context.Context, b *bus.Bus, archive *backup.Archive) (backup.Outcome, error) {
	// This only waits for the cluster. One that is refused must be left as it is.
	if _, err := l.apply(ctx, b, true); err != nil {
		return backup.Outcome{}, err
	}
	if err := backup.Vacant(ctx, b); err != nil {
		return backup.Outcome{}, err
	}
	if _, err := l.apply(ctx, b, false); err != nil {
		return backup.Outcome{}, err
	}
	return archive.Restore(ctx, b)
}

func reportRestore(s *session.Session, outcome backup.Outcome) error {
	if err := s.Say(outcome, "restored %s", contents(outcome.Summary)); err != nil {
		return err
	}
	list := func(threads []string, what string) {
		if len(threads) > 0 {
			s.Note("%s: %s", what, strings.Join(threads, ", "))
		}
	}
	list(outcome.Broken, "These journals were damaged before the backup, and `belay verify` says how")
	list(outcome.Incomplete, "The latest checkpoints of these were damaged before the backup")
	list(outcome.Quarantined, "These had an agent. Once the old nodes are dead, `belay recover` each")
	s.Note("Start the services. Every queue is held until `belay queue resume`, or a person's message.")
	return nil
}
