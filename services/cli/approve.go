package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
)

func (a *app) approve() *cobra.Command {
	answer := contracts.Answer{Decision: contracts.Allow}
	cmd := a.deciding("approve", "Let a tool call run", &answer, "approved")
	cmd.Long += `

With --all, it shows each pending approval of the project, or of THREAD, and
approves those and no newer one. It asks first at a terminal, and needs --yes elsewhere.`
	cmd.Example = "  belay approve fix q2 --remember thread\n  belay approve --all"

	var all, yes bool
	cmd.Flags().BoolVar(&all, "all", false, "approve all that are pending")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "with --all, do not ask first")
	oneArgs, one := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if all {
			return cobra.MaximumNArgs(1)(cmd, args)
		}
		return oneArgs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case !all:
			return one(cmd, args)
		case a.header.ID != "":
			return usage("--id names one command, and --all sends several").try("Leave --id out.")
		}
		return a.answering(func(ctx context.Context, args []string) error { return a.approveAll(ctx, args, answer, yes) })(cmd, args)
	}
	return cmd
}

func (a *app) deny() *cobra.Command {
	return a.deciding("deny", "Keep a tool call from running, or decline a question", &contracts.Answer{Decision: contracts.Deny}, "denied")
}

func (a *app) deciding(name, short string, answer *contracts.Answer, done string) *cobra.Command {
	cmd := a.commanding(&cobra.Command{
		Use:               name + " THREAD [REQUEST]",
		Short:             short,
		Long:              short + ". REQUEST may be left out when exactly one is open.",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.complete(a.threadNames, a.requestIDs),
		RunE: a.answering(func(ctx context.Context, args []string) error {
			request, err := a.chooseRequest(ctx, args[0], args[1:])
			if err != nil {
				return err
			}
			return a.settle(ctx, args[0], request, answer, done)
		}),
	})
	cmd.Flags().StringVar(&answer.Reason, "reason", "", "the `text` to record with the decision")
	cmd.Flags().StringVar((*string)(&answer.Remember), "remember", "", "decide the identical call the same way in this `scope`: thread, or project (in any of its workspaces)")
	completeFlag(cmd, "remember", oneOf(contracts.ScopeThread, contracts.ScopeProject))
	return cmd
}
