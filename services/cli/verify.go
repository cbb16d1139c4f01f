package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/verify"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// promises are the guarantees by their numbers, and first what they rest on.
var promises = []string{
	"damaged journal",
	"guarantee 1, stopped means stopped",
	"guarantee 2, no message is lost or run twice",
	"guarantee 3, a run ends once and last",
	"guarantee 4, no request is stranded",
	"guarantee 5, an id always gets the same receipt",
	"guarantee 6, work is never lost",
}

func (a *app) verify() *cobra.Command {
	var opts verify.Options
	cmd := &cobra.Command{
		Use:   "verify [THREAD]",
		Short: "Check the journals and buckets against the six guarantees",
		Long: `Check the journals, and the leases, markers, queues and receipts that go with them,
against the six guarantees, and read each workspace's latest checkpoint back from the
store. It only reads, and is safe while Belay is at work.
It covers every project, unless a project or a thread is named.
It exits with 11 if a guarantee is broken, and with 12 if work is only overdue.`,
		Example:           "  belay verify\n  belay verify fix --project web",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if opts.Grace <= 0 || opts.Overdue <= 0 {
				return usage("--grace and --overdue must be above zero: give a time such as 30s")
			}
			if len(args) > 0 || cmd.Flags().Changed("project") || os.Getenv("BELAY_PROJECT") != "" {
				opts.Project = a.project
			}
			if len(args) == 0 {
				return nil
			}
			if no := contracts.CheckName("thread", args[0]); no != nil {
				return usage("%s", no.Detail)
			}
			opts.Thread = args[0]
			return nil
		},
		RunE: a.connected(local.History, func(ctx context.Context, _ []string) error { return a.runVerify(ctx, opts) }),
	}
	cmd.Flags().DurationVar(&opts.Grace, "grace", verify.DefaultGrace, "how long a bucket or a queue may lag behind its journal")
	cmd.Flags().DurationVar(&opts.Overdue, "overdue", verify.DefaultOverdue, "how long a screening may take, or a Stop beyond stop_timeout")
	return cmd
}

func (a *app) runVerify(ctx context.Context, opts verify.Options) error {
	report, err := verify.Deployment(ctx, a.client.Conn(), opts)
	switch {
	case errors.Is(err, verify.ErrNoDeployment), errors.Is(err, nats.ErrNoResponders):
		return fail(exitUnreachable, "unreachable", "%v", err).try("Check NATS_URL and NATS_CREDS, and that JetStream is up.")
	case err != nil:
		return err
	case opts.Thread != "" && report.Threads+len(report.Violations)+len(report.Overdue) == 0:
		return contracts.Refuse(contracts.CodeNotFound, "project %s has no thread %s", opts.Project, opts.Thread)
	}
	if err := a.print(report, func() error { return a.printReport(report) }); err != nil {
		return err
	}
	switch {
	case len(report.Violations) > 0:
		ref := report.Violations[0].Ref
		return fail(exitViolated, "violated", "a guarantee is broken").
			try("Start with each thread's first finding, as the rest may follow from it: `belay events %s --project %s`.\n"+
				"Unless the store was changed by hand or lost writes, this is a bug in Belay: please report it.",
				screen.Line(ref.Thread), screen.Line(ref.Project))
	case len(report.Overdue) > 0:
		return fail(exitOverdue, "overdue", "no guarantee is broken, but work is overdue").
			try("Check that dispatch and approval are running, and see `belay nodes`.")
	case report.Threads == 0 && opts.Project != "":
		a.note("Project %s has no threads, so nothing was checked.", opts.Project)
	}
	return nil
}

func (a *app) printReport(r verify.Report) error {
	for _, v := range r.Violations {
		a.out.Println(screen.Red, screen.Line(fmt.Sprintf("%s, event %d: %s", v.Ref, v.Seq, promises[v.Guarantee])))
		a.out.Println(screen.Plain, "  "+screen.Line(v.Detail))
	}
	for _, v := range r.Overdue {
		a.out.Println(screen.Plain, screen.Line(fmt.Sprintf("%s, event %d: overdue", v.Ref, v.Seq)))
		a.out.Println(screen.Plain, "  "+screen.Line(v.Detail))
	}
	if r.Omitted > 0 {
		a.note("%d more findings are not listed.", r.Omitted)
	}
	_, err := fmt.Fprintf(a.out, "threads %d, commits %d, events %d, running %d, stopping %d, overdue %d, violations %d\n",
		r.Threads, r.Commits, r.Events, r.Running, r.Stopping, len(r.Overdue), len(r.Violations))
	return err
}
