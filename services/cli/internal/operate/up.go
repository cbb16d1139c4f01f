//go:build unix

package operate

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/monitor"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/projection"
)

func up(s *session.Session) *cobra.Command {
	var opts local.Options
	var file, data, monitorAt string
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run NATS and the four services in this process",
		Long: `Run NATS and the four services in this process, on loopback, behind a token.
It prints a link to the console, and the other commands find it by themselves.
Ctrl-C ends its agents and shuts it down.

It allows any repository, and any folder unless execution.workspace_roots is set. Over
HTTP, the token in the data folder is an admin of every project, under your user name.
The http section of --config applies, but for listen and the TLS files. A second signal
exits at once.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			folder, err := local.ChooseFolder(data)
			if err != nil {
				return err
			}
			change, err := folder.ChangeConfig(file)
			if err != nil {
				return err
			}
			opts.Folder, opts.Config = folder, change.Configuration
			opts.Ports, opts.Log = ports(cmd, "port"), s.Logger()
			if !opts.OnDemand {
				opts.HTTPPorts, opts.User = ports(cmd, "http-port"), command.UserName()
			}
			services := []string{"dispatch", "approval", "projection", "execution"}
			opts.Monitor, err = monitor.Listen(cmd.Context(), monitorAt, opts.Log, services...)
			if err != nil {
				return err
			}
			defer opts.Monitor.Close()
			return local.Serve(cmd.Context(), opts, func(ctx context.Context, address local.Address) error {
				if !opts.OnDemand { // Otherwise the command that started it says that.
					s.Remark(change.Remark(change.File))
				}
				return stayUp(ctx, s, opts, address)
			})
		},
	}
	command.ConfigFlag(cmd, &file, ", which the data folder then remembers")
	flags := cmd.Flags()
	flags.StringVar(&data, "data", "", "the data `folder` (BELAY_DATA; default $XDG_STATE_HOME/belay/data)")
	flags.Uint16("port", nats.DefaultPort, "the `port` for NATS; 0 picks a free one, as the default does if it is taken")
	flags.Uint16("http-port", config.DefaultHTTPPort, "the `port` for the console and the HTTP API; 0 as for --port")
	flags.StringVar(&monitorAt, "monitor", "",
		"serve /healthz, /readyz and /metrics at this `address`, such as 127.0.0.1:8421")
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

func stayUp(ctx context.Context, s *session.Session, opts local.Options, address local.Address) error {
	if !opts.OnDemand {
		if withdraw, err := opts.Folder.Advertise(); err != nil {
			s.Note("Other commands need BELAY_DATA=%s to find this Belay: %v", opts.Folder, err)
		} else {
			defer withdraw()
		}
	}
	_, listener, _ := strings.Cut(address.NATSURL, "@")
	if err := s.Say(address, "Belay is up on %s, with its data in %s", listener, opts.Folder); err != nil {
		return err
	}
	if !s.JSON && !opts.OnDemand {
		s.Note("Open the console with this link, or a fresh one from `belay console`:")
		s.Remark(projection.SignInLink(address.HTTPURL, address.Token))
		s.Note("In another terminal, try `belay run --agent shell date`. Ctrl-C shuts Belay down.")
	}
	<-ctx.Done()
	return nil
}

func console(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a link that signs you in to the console",
		Long:  "Print a link that signs a browser in to the console of `belay up`, as an admin. It works for five minutes.",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if os.Getenv("NATS_URL") != "" || os.Getenv("NATS_CREDS") != "" {
				return exit.Usagef("NATS_URL or NATS_CREDS names another Belay, and links are only for `belay up`").
					Try("Open that Belay's http.url and sign in there, or unset them to use the Belay on this machine.")
			}
			s.Local, err = local.Join(cmd.Context(), local.Running, local.Configuration{})
			if errors.Is(err, local.ErrNone) || err == nil && s.Local.HTTPURL == "" {
				return exit.Unreachablef("no console is being served on this machine").Try("Start it with `belay up`.")
			}
			if err != nil {
				return err
			}
			link := projection.SignInLink(s.Local.HTTPURL, s.Local.Token)
			return s.Say(map[string]any{"url": link, "expires": time.Now().Add(projection.SignInLinkTTL).UTC()}, "%s", link)
		},
	}
}
