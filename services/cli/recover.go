package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

func (a *app) recover() *cobra.Command {
	return a.commanding(&cobra.Command{
		Use:   "recover THREAD",
		Short: "Lift a quarantine, on your word that the agent is dead",
		Long: `Lift a quarantine, on your word that the agent's processes are dead. If they are
not, two agents may work in one folder. A node that returns lifts it by itself.

If the node is gone, the thread goes on elsewhere from its last checkpoint, and
this says what stays behind.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			return a.lift(ctx, args[0])
		}),
	})
}

func (a *app) lift(ctx context.Context, thread string) error {
	before, _ := a.get(ctx, thread) // It only saves reading the whole journal.
	receipt, err := a.do(ctx, thread, &contracts.Recover{})
	if err != nil {
		return err
	}
	if receipt.Seq <= before.Seq { // It was a retry.
		before.Seq = 0
	}
	var recovered contracts.ThreadRecovered
	for e, err := range a.history(ctx, thread, before.Seq) {
		if err != nil {
			return explain(err).try("It is recovered. %s tells what was lost.", a.belay("show %s", thread))
		}
		if d, ok := e.Data.(*contracts.ThreadRecovered); ok && e.Child == a.header.Child && e.Seq <= receipt.Seq {
			recovered = *d
		}
	}
	result := struct {
		contracts.Receipt
		LeftNode string `json:"left_node,omitempty"`
		Lost     string `json:"lost,omitempty"`
	}{receipt, recovered.LeftNode, recovered.Lost}
	return a.print(result, func() error {
		a.out.Println(screen.Plain, "recovered "+a.aimed(thread))
		if result.LeftNode != "" {
			a.out.Println(screen.Plain, "It has left node "+result.LeftNode+".")
			a.out.Quote(screen.Yellow, result.Lost)
		}
		return nil
	})
}
