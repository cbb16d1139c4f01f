package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/services/cli/internal/doctor"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// checkup is one run of belay doctor.
type checkup struct {
	doctor.Report
	file, systemCreds string
	monitors          []string
}

func (a *app) doctor() *cobra.Command {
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
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if no := contracts.CheckName("project", a.project); no != nil {
				return usage("%s", no.Detail)
			}
			if err := a.examine(cmd.Context(), &c); err != nil {
				return err
			}
			return a.printFindings(c.Report)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&c.file, "config", "", "the configuration `file`"+configDefault)
	flags.StringVar(&c.systemCreds, "system-creds", "", "the system user's `file`, to read the servers' sync setting")
	flags.StringSliceVar(&c.monitors, "monitor-url", nil, "each server's monitoring `URL`, to read it there instead")
	return cmd
}

func (a *app) examine(ctx context.Context, c *checkup) error {
	options, unreachable := bus.Credentials()
	url, remedy := os.Getenv("NATS_URL"), "Mend that variable."
	if len(options) > 0 {
		url = cmp.Or(url, nats.DefaultURL)
	}
	if url == "" && unreachable == nil {
		remedy = "Start it with `belay up`, or set NATS_URL."
		if a.visit, unreachable = local.Join(ctx, local.Running, local.Configuration{}); unreachable == nil {
			url = a.visit.NATSURL
		}
	}
	cfg, err := configFor(c.file)
	if err != nil {
		return err
	}
	if cfg.File != "" {
		c.Add("configuration", doctor.OK, "", "%s", describeConfig(cfg))
	}
	user, lacks := auth.Inspect(os.Getenv("NATS_CREDS"), cfg.Execution.Pool)
	deployment := doctor.Deployment{URL: url, Options: options, Project: cmp.Or(user.Project(), a.project), User: user, Lacks: lacks, Replicas: cfg.NATS.Replicas}
	if unreachable != nil {
		c.Add("connection", doctor.Failed, remedy, "%v", unreachable)
	} else if c.Examine(ctx, deployment) {
		c.sync(ctx, url, a.visit != nil)
	}
	if user.Project() == "" {
		c.Node(ctx, cfg.Config, cfg.File)
	} else {
		c.Git(ctx, doctor.Warning)
	}
	return ctx.Err()
}

func (c *checkup) sync(ctx context.Context, url string, embedded bool) {
	for _, address := range c.monitors {
		c.SyncAt(ctx, address)
	}
	switch {
	case c.systemCreds != "":
		options, _ := bus.TLS() // The connection before this one had them.
		c.SyncAs(ctx, url, append(options, nats.UserCredentials(c.systemCreds))...)
	case len(c.monitors) > 0:
	case embedded:
		c.Add("sync", doctor.OK, "", "the server in `belay up` always syncs every write")
	default:
		c.Add("sync", doctor.Unseen, "Give --system-creds, or --monitor-url for each server.", "no client can see whether the servers sync every write")
	}
}

func (a *app) printFindings(r doctor.Report) error {
	err := a.print(r, func() error {
		for _, f := range r.Findings {
			style := map[doctor.State]screen.Style{doctor.OK: screen.Green, doctor.Warning: screen.Bold, doctor.Failed: screen.Red}[f.State]
			a.out.Println(style, screen.Line(fmt.Sprintf("%-8s %s: %s", f.State, f.Check, f.Detail)))
			if f.Remedy != "" {
				a.out.Println(screen.Plain, screen.Line(fmt.Sprintf("%-8s %s", "", f.Remedy)))
			}
		}
		return nil
	})
	if n := r.Failures(); err == nil && n > 0 {
		return fail(exitUnwell, "unwell", "checks that failed: %d", n)
	}
	return err
}
