package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// layoutFlags say what the streams are to be like.
type layoutFlags struct {
	replicas int
	file     string
	patience time.Duration
}

func (l *layoutFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVar(&l.replicas, "replicas", 0, "the least `number` of copies of each stream (default: nats.replicas)")
	flags.StringVar(&l.file, "config", "", "the configuration `file` with nats.replicas"+configDefault)
	flags.DurationVar(&l.patience, "timeout", time.Minute, "how long to wait for a cluster that is starting")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		cfg, err := configFor(l.file)
		switch {
		case err != nil:
			return err
		case l.patience <= 0:
			return usage("--timeout is %s: give a time such as 1m", l.patience)
		case !flags.Changed("replicas"):
			l.replicas = cfg.NATS.Replicas
		case l.replicas < 1 || l.replicas > 5:
			return usage("--replicas is %d: give 1 to 5, which is 3 for a cluster of three", l.replicas)
		}
		return nil
	}
}

func (a *app) init() *cobra.Command {
	var layout layoutFlags
	var check bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create or update the streams and buckets",
		Long: `Create the streams and buckets that are missing, update the others, and name each
setting that differs. It is safe to repeat, and while Belay is at work.
It never lowers replicas, and leaves the limits that you chose.
It exits with 13 if something is left to mend.`,
		Example: "  belay admin init --replicas 3\n  belay admin init --config belay.yaml --check",
		Args:    cobra.NoArgs,
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, _ []string) error {
			standings, err := layout.apply(ctx, b, check)
			if err != nil {
				return err
			}
			return a.reportLayout(standings, check)
		}),
	}
	layout.addTo(cmd)
	cmd.Flags().BoolVar(&check, "check", false, "change nothing")
	return cmd
}

// apply returns how the streams stood before it.
func (l layoutFlags) apply(ctx context.Context, b *bus.Bus, check bool) (standings []bus.Standing, err error) {
	if conn := b.Conn; l.replicas > 1 && conn.ConnectedClusterName() == "" {
		return nil, usage("%d replicas need a cluster, and this server is in none", l.replicas).try("Give --replicas 1, or point NATS_URL at the cluster.")
	}
	ctx, cancel := context.WithTimeout(ctx, l.patience)
	defer cancel()
	// A cluster that has just started has no leader yet, or too few peers.
	insist := func(try func(context.Context) error) error {
		return retry.Do(ctx, slog.New(slog.DiscardHandler), "", func() error {
			ctx, cancel := context.WithTimeout(ctx, 2*times.Exchange)
			defer cancel()
			err := try(ctx)
			const invalidConfig = 10052
			if refused, ok := errors.AsType[*jetstream.APIError](err); err != nil && b.Conn.ConnectedClusterName() == "" || ok && refused.ErrorCode == invalidConfig {
				return retry.Permanent(err)
			}
			return err
		})
	}
	err = insist(func(ctx context.Context) (err error) {
		standings, err = b.Survey(ctx, l.replicas)
		return err
	})
	for _, s := range standings {
		if err == nil && !check {
			err = insist(func(ctx context.Context) error { return b.Mend(ctx, s) })
		}
	}
	return standings, err
}

func (a *app) reportLayout(standings []bus.Standing, check bool) error {
	created, updated := "created", "updated"
	if check {
		created, updated = "missing", "to update"
	}
	result := struct {
		Applied bool           `json:"applied"`
		Streams []bus.Standing `json:"streams"`
	}{!check, standings}
	err := a.print(result, func() error {
		for _, s := range standings {
			if s.Missing {
				a.out.Println(screen.Plain, fmt.Sprintf("%s: %s, replicas %d", s.Stream, created, s.Replicas))
			}
			for _, d := range s.Differences {
				fate := map[bus.Remedy]string{
					bus.Update: updated, bus.Keep: "kept", bus.Lift: "kept, but it drops what Belay has accepted", bus.Recreate: "cannot be changed in place",
				}[d.Remedy]
				a.out.Println(screen.Plain, screen.Line(fmt.Sprintf("%s: %s is %s, and Belay's is %s: %s", s.Stream, d.Setting, d.Has, d.Wants, fate)))
			}
		}
		_, err := fmt.Fprintf(a.out, "checked %d streams and buckets\n", len(standings))
		return err
	})
	switch some := func(match func(bus.Standing) bool) bool { return slices.ContainsFunc(standings, match) }; {
	case err != nil:
		return err
	case some(func(s bus.Standing) bool { return s.Has(bus.Recreate) }):
		return fail(exitUnwell, "differs", "a setting cannot be changed in place").try(recreateHint)
	case some(func(s bus.Standing) bool { return s.Has(bus.Lift) }):
		return fail(exitUnwell, "differs", "a limit makes the server drop what Belay has accepted").try(liftHint)
	case check && some(func(s bus.Standing) bool { return s.Missing || s.Has(bus.Update) }):
		return fail(exitUnwell, "differs", "the streams are not as Belay needs them").try("Run this again without --check.")
	}
	return nil
}

const (
	recreateHint = "Take a backup and restore it into an empty cluster. If that stream is empty, remove it with `nats stream rm` and run `belay admin init`."
	liftHint     = "Lift it with `nats stream edit`. To bound the store, set max_bytes, or retention.delete_after."
)
