package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) recover() *cobra.Command {
	return a.commanding(&cobra.Command{
		Use:   "recover THREAD",
		Short: "Lift a quarantine, on your word that the agent is dead",
		Long: `Lift a quarantine, on your word that the agent's processes are dead. If they are
not, two agents may work in one folder. A node that returns lifts it by itself.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			return a.command(ctx, args[0], &contracts.Recover{}, "recovered %s", a.aimed(args[0]))
		}),
	})
}
