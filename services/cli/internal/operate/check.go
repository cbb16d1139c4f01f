package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/verify"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/doctor"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// checkup is one `belay doctor`.
type checkup struct {
	doctor.Report
	file, systemCreds string
	monitors          []string
}

func doctorCommand(s *session.Session) *cobra.Command {
	var c checkup
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the deployment and this machine, and say how to mend each fault",
		Long: `Check the connection, permissions, streams, services, nodes and sync setting, and that
the store takes writes, as far as the credentials allow.
Unless those are a project's, also check git, isolation and each
installed agent's handshake on this machine. It changes no thread, and sends no prompt.
It exits with 13 if a check fails.`,
		Example: `  belay doctor
  NATS_CREDS=node.n1.creds belay doctor --config belay.yaml
  NATS_CREDS=admin.creds belay doctor --system-creds system.creds`,
		PreRunE: func(*cobra.Command, []string) error { return exit.CheckName("project", s.Project) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.run(cmd.Context(), s); err != nil {
				return err
			}
			if err := s.Print(c.Report, func() error { return c.print(s.Out) }); err != nil || c.Failures() == 0 {
				return err
			}
			return exit.Fail(exit.Unwell, "unwell", "checks that failed: %d", c.Failures())
		},
	}
	command.ConfigFlag(cmd, &c.file, "")
	flags := cmd.Flags()
	flags.StringVar(&c.systemCreds, "system-creds", "", "the system user's `file`, to read the servers' sync setting")
	flags.StringSliceVar(&c.monitors, "monitor-url", nil, "each server's monitoring `URL`, to read it there instead")
	return cmd
}

// run makes its own connection, as a failure to connect is one finding among the others.
func (c *checkup) run(ctx context.Context, s *session.Session) error {
	url, options, unreachable := session.Remote()
	remedy := "Mend that variable."
	if url == "" && unreachable == nil {
		remedy = "Start it with `belay up`, or set NATS_URL."
		s.Local, unreachable = local.Join(ctx, local.Running, local.Configuration{})
		if unreachable == nil {
			url = s.Local.NATSURL
		}
	}
	cfg, err := local.ForDeployment(c.file)
	if err != nil {
		return err
	}
	if cfg.File != "" {
		c.Add("configuration", doctor.OK, "%s", cfg.Describe())
	}
	user, lacks := auth.Inspect(os.Getenv("NATS_CREDS"), cfg.Execution.Pool)
	deployment := doctor.Deployment{
		URL: url, Options: options, Replicas: cfg.NATS.Replicas,
		Project: cmp.Or(user.Project(), s.Project), User: user, Lacks: lacks,
	}
	if unreachable != nil {
		c.Add("connection", doctor.Failed, "%v", unreachable).Try(remedy)
	} else if c.Examine(ctx, deployment) {
		c.checkSync(ctx, url, s.Local != nil)
	}
	if user.Project() == "" {
		c.Node(ctx, cfg.Config, cfg.File)
	} else {
		c.Git(ctx, doctor.Warning)
	}
	return ctx.Err()
}

func (c *checkup) checkSync(ctx context.Context, url string, embedded bool) {
	for _, address := range c.monitors {
		c.SyncAt(ctx, address)
	}
	switch {
	case c.systemCreds != "":
		options, _ := bus.TLS() // The connection before this one had them.
		c.SyncAs(ctx, url, append(options, nats.UserCredentials(c.systemCreds))...)
	case len(c.monitors) > 0:
	case embedded:
		c.Add("sync", doctor.OK, "the server in `belay up` always syncs every write")
	default:
		c.Add("sync", doctor.Unseen, "no client can see whether the servers sync every write").
			Try("Give --system-creds, or --monitor-url for each server.")
	}
}

func (c *checkup) print(to *screen.Writer) error {
	styles := map[doctor.State]screen.Style{
		doctor.OK: screen.Green, doctor.Warning: screen.Bold, doctor.Failed: screen.Red,
	}
	for _, f := range c.Findings {
		to.Println(styles[f.State], screen.Line(fmt.Sprintf("%-8s %s: %s", f.State, f.Check, f.Detail)))
		if f.Remedy != "" {
			to.Println(screen.Plain, screen.Line(fmt.Sprintf("%-8s %s", "", f.Remedy)))
		}
	}
	return nil
}

// guarantees are the headings of findings, by number. Number 0 is the journal that they all rest on.
var guarantees = []string{
	"damaged journal",
	"guarantee 1, stopped means stopped",
	"guarantee 2, no message is lost or run twice",
	"guarantee 3, a run ends once and last",
	"guarantee 4, no request is stranded",
	"guarantee 5, an id always gets the same receipt",
	"guarantee 6, work is never lost",
}

func verifyCommand(s *session.Session) *cobra.Command {
	var opts verify.Options
	cmd := &cobra.Command{
		Use:   "verify [THREAD]",
		Short: "Check the journals and buckets against guarantees 1 to 6",
		Long: `Check the journals, and the leases, markers, queues and receipts that go with them,
against guarantees 1 to 6, and read each workspace's latest checkpoint back from the
store. It only reads, and is safe while Belay is at work.
It covers every project, unless a project or a thread is named.
It exits with 11 if a guarantee is broken, and with 12 if work is only overdue.`,
		Example:           "  belay verify\n  belay verify fix --project web",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: complete.Args(s.Thread(), complete.Threads),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if opts.Grace <= 0 || opts.Overdue <= 0 {
				return exit.Usagef("--grace and --overdue must be above zero: give a time such as 30s")
			}
			if len(args) > 0 || cmd.Flags().Changed("project") || os.Getenv("BELAY_PROJECT") != "" {
				opts.Project = s.Project
			}
			if len(args) == 0 {
				return nil
			}
			opts.Thread = args[0]
			return exit.CheckName("thread", opts.Thread)
		},
		RunE: command.Connected(s, local.History, func(ctx context.Context, _ []string) error {
			return runVerify(ctx, s, opts)
		}),
	}
	flags := cmd.Flags()
	flags.DurationVar(&opts.Grace, "grace", verify.DefaultGrace, "how long a bucket or a queue may lag behind its journal")
	flags.DurationVar(&opts.Overdue, "overdue", verify.DefaultOverdue,
		"how long a screening may take, or a Stop beyond stop_timeout")
	return cmd
}

func runVerify(ctx context.Context, s *session.Session, opts verify.Options) error {
	report, err := verify.Deployment(ctx, s.Client.Conn(), opts)
	switch {
	case errors.Is(err, verify.ErrNoDeployment), errors.Is(err, nats.ErrNoResponders):
		return exit.Unreachablef("%v", err).Try("Check NATS_URL and NATS_CREDS, and that JetStream is up.")
	case err != nil:
		return err
	case opts.Thread != "" && report.Threads+len(report.Violations)+len(report.Overdue) == 0:
		return contracts.Refuse(contracts.CodeNotFound, "project %s has no thread %s", opts.Project, opts.Thread)
	}
	switch err := s.Print(report, func() error { return printReport(s, report) }); {
	case err != nil:
		return err
	case len(report.Violations) > 0:
		ref := report.Violations[0].Ref
		return exit.Fail(exit.Violated, "violated", "a guarantee is broken").
			Try("Start with each thread's first finding, as the rest may follow from it: `belay events %s --project %s`.\n"+
				"Unless the store was changed by hand or lost writes, this is a bug in Belay: please report it.",
				screen.Line(ref.Thread), screen.Line(ref.Project))
	case len(report.Overdue) > 0:
		return exit.Fail(exit.Overdue, "overdue", "no guarantee is broken, but work is overdue").
			Try("Check that dispatch and approval are running, and see `belay nodes`.")
	case report.Threads == 0 && opts.Project != "":
		s.Note("Project %s has no threads, so nothing was checked.", opts.Project)
	}
	return nil
}

func printReport(s *session.Session, r verify.Report) error {
	for _, v := range r.Violations {
		s.Out.Println(screen.Red, screen.Line(fmt.Sprintf("%s, event %d: %s", v.Ref, v.Seq, guarantees[v.Guarantee])))
		s.Out.Println(screen.Plain, "  "+screen.Line(v.Detail))
	}
	for _, v := range r.Overdue {
		s.Out.Println(screen.Plain, screen.Line(fmt.Sprintf("%s, event %d: overdue", v.Ref, v.Seq)))
		s.Out.Println(screen.Plain, "  "+screen.Line(v.Detail))
	}
	if r.Omitted > 0 {
		s.Note("%d more findings are not listed.", r.Omitted)
	}
	_, err := fmt.Fprintf(s.Out, "threads %d, commits %d, events %d, running %d, stopping %d, overdue %d, violations %d\n",
		r.Threads, r.Commits, r.Events, r.Running, r.Stopping, len(r.Overdue), len(r.Violations))
	return err
}
