package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) approve() *cobra.Command {
	return a.deciding("approve", "Let a tool call run", contracts.Allow, "approved")
}

func (a *app) deny() *cobra.Command {
	return a.deciding("deny", "Keep a tool call from running", contracts.Deny, "denied")
}

func (a *app) deciding(name, short string, decision contracts.Decision, done string) *cobra.Command {
	answer := contracts.Answer{Decision: decision}
	cmd := a.commanding(&cobra.Command{
		Use:               name + " THREAD [REQUEST]",
		Short:             short,
		Long:              short + ". REQUEST may be left out when exactly one is open.",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.complete(a.threadNames, a.requestIDs),
		RunE: a.connected(local.Running, func(ctx context.Context, args []string) error {
			request, err := a.chooseRequest(ctx, args[0], args[1:])
			if err != nil {
				return err
			}
			answer.Request = request.ID
			if err := a.command(ctx, args[0], &answer, "%s %s", done, request.ID); err != nil || a.json {
				return err
			}
			story.Action(a.out, request.Action)
			return nil
		}),
	})
	cmd.Flags().StringVar(&answer.Reason, "reason", "", "the `text` to record with the decision")
	return cmd
}

// chooseRequest returns the request that is named, or else the only open one.
func (a *app) chooseRequest(ctx context.Context, name string, named []string) (contracts.Ask, error) {
	thread, err := a.client.Get(ctx, name)
	var open []string
	for _, r := range thread.Requests {
		if len(named) == 0 && len(thread.Requests) == 1 || len(named) == 1 && strings.EqualFold(named[0], r.ID) {
			return r.Ask, nil
		}
		open = append(open, r.ID)
	}
	switch {
	case len(named) == 1: // Dispatch can best say what became of it, and an answer can be stored without dispatch.
		return contracts.Ask{ID: named[0]}, nil
	case err != nil:
		return contracts.Ask{}, err
	case len(open) == 0:
		return contracts.Ask{}, fail(exitNotFound, "not_found", "thread %s has no open request", name).try("%s lists those of all threads.", a.belay("requests"))
	}
	return contracts.Ask{}, usage("thread %s has several open requests: name one of %s", name, strings.Join(open, ", ")).
		try("%s shows what they ask.", a.belay("show %s", name))
}
