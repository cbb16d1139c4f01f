//go:build unix

package cli

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/projection"
)

func (a *app) up() *cobra.Command {
	var (
		opts       local.Options
		file, data string
		monitorAt  string
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run NATS and the four services in this process",
		Long: `Run NATS and the four services in this process, on loopback, behind a token.
It prints a link to the console, and the other commands find it by themselves.
Ctrl-C ends its agents and shuts it down.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Folder, err = local.ChooseFolder(data); err != nil {
				return err
			}
			change, err := changeConfig(opts.Folder, file)
			if err != nil {
				return err
			}
			opts.Config = change.Configuration
			opts.Ports, opts.Log = ports(cmd, "port"), a.logger()
			if !opts.OnDemand {
				opts.HTTPPorts, opts.User = ports(cmd, "http-port"), userName()
			}
			if opts.Monitor, err = monitor.Listen(cmd.Context(), monitorAt, opts.Log, "dispatch", "approval", "projection", "execution"); err != nil {
				return err
			}
			defer opts.Monitor.Close()
			return local.Serve(cmd.Context(), opts, func(ctx context.Context, address local.Address) error {
				if !opts.OnDemand { // Its visitor says that.
					a.remark(change.remark(change.File))
				}
				return a.stayUp(ctx, opts, address)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&file, "config", "", "the configuration `file`, which the data folder then remembers"+configDefault)
	flags.StringVar(&data, "data", "", "the data `folder` (BELAY_DATA; default $XDG_STATE_HOME/belay/data)")
	flags.Uint16("port", nats.DefaultPort, "the `port` for NATS; 0 picks a free one, as the default does if it is taken")
	flags.Uint16("http-port", config.DefaultHTTPPort, "the `port` for the console and the HTTP API; 0 as for --port")
	flags.StringVar(&monitorAt, "monitor", "", "serve /healthz, /readyz and /metrics at this `address`, such as 127.0.0.1:8421")
	flags.BoolVar(&opts.OnDemand, local.OnDemandFlag, false, "run only while other commands use it")
	flags.Lookup(local.OnDemandFlag).Hidden = true
	return cmd
}

// ports returns those to try. One that was not asked for gives way to a free one.
func ports(cmd *cobra.Command, flag string) []int {
	port, _ := cmd.Flags().GetUint16(flag) // It fails only for a flag of another type.
	if cmd.Flags().Changed(flag) {
		return []int{int(port)}
	}
	return []int{int(port), 0}
}

func (a *app) stayUp(ctx context.Context, opts local.Options, address local.Address) error {
	if !opts.OnDemand {
		if withdraw, err := opts.Folder.Advertise(); err != nil {
			a.note("Other commands need BELAY_DATA=%s to find this Belay: %v", opts.Folder, err)
		} else {
			defer withdraw()
		}
	}
	_, listener, _ := strings.Cut(address.NATSURL, "@")
	if err := a.say(address, "Belay is up on %s, with its data in %s", listener, opts.Folder); err != nil {
		return err
	}
	if !a.json && !opts.OnDemand {
		a.note("Open the console with this link, or a fresh one from `belay console`:")
		a.note("%s", projection.SignInLink(address.HTTPURL, address.Token))
		a.note("In another terminal, try `belay run --agent shell date`. Ctrl-C shuts Belay down.")
	}
	<-ctx.Done()
	return nil
}
