package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) admin() *cobra.Command {
	return parent("admin", "Look after the deployment as a whole", a.init(), a.creds(), a.consumer(), a.backup(), a.restore(), a.dead(), a.drain())
}

func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}

// asAdmin is connected for a subcommand that works on the streams themselves. The server
// does not answer what it forbids, so the first violation ends the wait.
func (a *app) asAdmin(do func(ctx context.Context, b *bus.Bus, args []string) error) func(*cobra.Command, []string) error {
	return a.connected(local.History, func(ctx context.Context, args []string) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		a.client.Conn().SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				cancel(fmt.Errorf("%w (%w)", client.ErrForbidden, err))
			}
		})
		js, err := jetstream.New(a.client.Conn())
		if err == nil {
			err = do(ctx, bus.Over(js), args)
		}
		switch cause := context.Cause(ctx); {
		case err != nil && errors.Is(cause, client.ErrForbidden):
			return explain(cause).try("Set NATS_CREDS to admin.creds.")
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return fail(exitUnreachable, "unreachable", "this NATS has none of Belay's streams: %v", err).try("Check NATS_URL and NATS_CREDS, or run `belay admin init`.")
		case errors.Is(err, nats.ErrNoResponders):
			return fail(exitUnreachable, "unreachable", "JetStream does not answer: %v", err).try("Start nats-server with JetStream enabled.")
		}
		return err
	})
}
