package cli

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

func (a *app) consumer() *cobra.Command {
	return &cobra.Command{
		Use:   "consumer PROJECT",
		Short: "Make a durable consumer of a project's journals, for its users",
		Long: `Make a durable pull consumer of a project's journals, from their start. The project's
users may read it, and can create none themselves. One that exists keeps its position.`,
		Example: "  belay admin consumer web\n  nats consumer next BELAY_EVENTS project-web",
		Args:    cobra.ExactArgs(1),
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, args []string) error {
			project := args[0]
			if no := contracts.CheckName("project", project); no != nil {
				return usage("%s", no.Detail)
			}
			name, filter := contracts.ProjectConsumer(project), contracts.EventsSubject(contracts.Ref{Project: project, Thread: "*"})
			consumer, err := b.JS.Consumer(ctx, contracts.StreamEvents, name)
			if errors.Is(err, jetstream.ErrConsumerNotFound) {
				consumer, err = b.JS.CreateConsumer(ctx, contracts.StreamEvents, jetstream.ConsumerConfig{Durable: name, FilterSubject: filter})
			}
			if err != nil {
				return err
			}
			if has := consumer.CachedInfo().Config.FilterSubject; has != filter {
				return fail(exitUnwell, "differs", "consumer %s exists with the filter %q, so the project's users may read more than %s", name, has, filter).
					try("Remove it with `nats consumer rm %s %s`, and run this again.", contracts.StreamEvents, name)
			}
			result := map[string]string{"stream": contracts.StreamEvents, "consumer": name, "filter": filter}
			return a.say(result, "the users of project %s can read consumer %s of stream %s", project, name, contracts.StreamEvents)
		}),
	}
}
