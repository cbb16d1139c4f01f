//go:build unix

package cli

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/projection"
)

func (a *app) console() *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a link that signs you in to the console",
		Long:  "Print a link that signs a browser in to the console of `belay up`, as an admin. It works for five minutes.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if os.Getenv("NATS_URL") != "" || os.Getenv("NATS_CREDS") != "" {
				return usage("NATS_URL or NATS_CREDS names another Belay, and links are only for `belay up`").
					try("Open that Belay's http.url and sign in there, or unset them to use the Belay on this machine.")
			}
			a.visit, err = local.Join(cmd.Context(), local.Running, local.Configuration{})
			if errors.Is(err, local.ErrNone) || err == nil && a.visit.HTTPURL == "" {
				return fail(exitUnreachable, "unreachable", "no console is being served on this machine").try("Start it with `belay up`.")
			}
			if err != nil {
				return err
			}
			link := projection.SignInLink(a.visit.HTTPURL, a.visit.Token)
			return a.say(map[string]any{"url": link, "expires": time.Now().Add(projection.SignInLinkTTL).UTC()}, "%s", link)
		},
	}
}
