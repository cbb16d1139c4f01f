// Package admin has the subcommands of `belay admin`, which work on a deployment as a whole.
package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Command returns `belay admin`.
func Command(s *session.Session) *cobra.Command {
	return command.Parent("admin", "Look after the deployment as a whole",
		initCommand(s),
		creds(s),
		consumer(s),
		backupCommand(s),
		restore(s),
		command.Parent("dead", "List and replay the input that could not be decided", deadList(s), deadReplay(s)),
		drainCommand(s),
	)
}

// onStreams connects for a subcommand that works on the streams themselves. The server
// does not answer what it forbids, so the first violation ends the wait.
func onStreams(s *session.Session, do func(ctx context.Context, b *bus.Bus, args []string) error) command.RunE {
	return command.Connected(s, local.History, func(ctx context.Context, args []string) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		s.Client.Conn().SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				cancel(fmt.Errorf("%w (%w)", client.ErrForbidden, err))
			}
		})
		b, err := s.Bus()
		if err == nil {
			err = do(ctx, b, args)
		}
		switch cause := context.Cause(ctx); {
		case err != nil && errors.Is(cause, client.ErrForbidden):
			return exit.Explain(cause).Try("Set NATS_CREDS to admin.creds.")
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return exit.Unreachablef("this NATS has none of Belay's streams: %v", err).
				Try("Check NATS_URL and NATS_CREDS, or run `belay admin init`.")
		case errors.Is(err, nats.ErrNoResponders):
			return exit.Unreachablef("JetStream does not answer: %v", err).Try("Start nats-server with JetStream enabled.")
		}
		return err
	})
}

func creds(s *session.Session) *cobra.Command {
	var nodes, projects, revoked []string
	var order auth.Order
	cmd := &cobra.Command{
		Use:   "creds FOLDER",
		Short: "Write least-privilege NATS users, and the servers' auth.conf",
		Long: `Write least-privilege NATS users, and the auth.conf that each server includes.

It needs no server. Run it again on the same folder to add nodes or projects, and
after an upgrade. It keeps every key, so the files that you handed out stay good.`,
		Example: `  belay admin creds ./creds --nodes node-0,node-1 --projects web
  belay admin creds ./creds --nodes gpu-0 --pool gpu
  belay admin creds ./creds --revoke project.web.sender --projects web`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			for _, node := range nodes {
				order.Users = append(order.Users, auth.Node(node))
			}
			for _, project := range projects {
				for _, role := range auth.Roles {
					order.Users = append(order.Users, auth.Member(project, role))
				}
			}
			for _, user := range revoked {
				order.Revoke = append(order.Revoke, auth.User(user))
			}
			return issueCreds(s, auth.Folder(args[0]), order)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&nodes, "nodes", nil, "write a user for each of these `names`, which its node then goes by")
	flags.StringVar(&order.Pool, "pool", "default", "the `pool` that those nodes take work from")
	flags.StringSliceVar(&projects, "projects", nil,
		"write a viewer, a sender and an approver for each of these `projects`")
	flags.StringSliceVar(&revoked, "revoke", nil,
		"end the present files of these `users`, named as the files are without .creds")
	return cmd
}

func issueCreds(s *session.Session, folder auth.Folder, order auth.Order) error {
	users, err := folder.Issue(order)
	if err != nil {
		return exit.Usagef("%v", err)
	}
	written := struct {
		Config  string               `json:"config"`
		Users   map[auth.User]string `json:"users"`
		Revoked []auth.User          `json:"revoked,omitempty"`
	}{folder.Config(), map[auth.User]string{}, order.Revoke}
	rows := [][]string{{"FOR", "FILE"}, {"every NATS server", folder.Config()}}
	for _, u := range users {
		written.Users[u] = folder.Creds(u)
		rows = append(rows, []string{string(u), folder.Creds(u)})
	}
	if err := s.Table(written, rows, ""); err != nil {
		return err
	}
	for _, u := range order.Revoke {
		s.Note("Revoked %s: its old file works until every server has loaded the new auth.conf.", u)
	}
	s.Note("Include auth.conf in each server's configuration, and reload those that run.")
	s.Note("Give each .creds file to its user alone, as NATS_CREDS.")
	s.Note("Keep the keys folder safe: the streams belong to those keys.")
	return nil
}

func consumer(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "consumer PROJECT",
		Short: "Make a durable consumer of a project's journals, for its users",
		Long: `Make a durable pull consumer of a project's journals, from their start. The project's
users may read it, and can create none themselves. One that exists keeps its position.`,
		Example: "  belay admin consumer web\n  nats consumer next BELAY_EVENTS project-web",
		Args:    cobra.ExactArgs(1),
		RunE: onStreams(s, func(ctx context.Context, b *bus.Bus, args []string) error {
			const stream = contracts.StreamEvents
			project := args[0]
			if err := exit.CheckName("project", project); err != nil {
				return err
			}
			name := contracts.ProjectConsumer(project)
			filter := contracts.EventsSubject(contracts.Ref{Project: project, Thread: "*"})
			consumer, err := b.JS.Consumer(ctx, stream, name)
			if errors.Is(err, jetstream.ErrConsumerNotFound) {
				consumer, err = b.JS.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: name, FilterSubject: filter})
			}
			if err != nil {
				return err
			}
			if has := consumer.CachedInfo().Config.FilterSubject; has != filter {
				return differs("consumer %s exists with the filter %q, so the project's users may read more than %s",
					name, has, filter).Try("Remove it with `nats consumer rm %s %s`, and run this again.", stream, name)
			}
			result := map[string]string{"stream": stream, "consumer": name, "filter": filter}
			return s.Say(result, "the users of project %s can read consumer %s of stream %s", project, name, stream)
		}),
	}
}

// differs is the failure for something on the server that is not as Belay needs it.
func differs(format string, args ...any) *exit.Failure {
	return exit.Fail(exit.Unwell, "differs", format, args...)
}
