package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) requests() *cobra.Command {
	return &cobra.Command{
		Use:   "requests",
		Short: "List what agents are waiting for, oldest first",
		Long:  "List what agents are waiting for, oldest first. `belay show THREAD` has each request in full.",
		Args:  cobra.NoArgs,
		RunE: a.connected(local.History, func(ctx context.Context, _ []string) error {
			open, err := a.openRequests(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"THREAD", "REQUEST", "STATE", "AGENT", "KIND", "RAISED", "EXPIRES", "ASKS"}}
			for _, r := range open {
				expires := ""
				if !r.ExpiresAt.IsZero() {
					expires = "in " + span(time.Until(r.ExpiresAt))
				}
				rows = append(rows, []string{r.Thread, r.ID, string(r.State), whoAsks(r.Agent, r.Child), string(r.Kind), ago(r.RaisedAt), expires, story.Brief(r.Ask)})
			}
			return a.table(contracts.RequestPage{Requests: open}, rows, "No open requests.")
		}),
	}
}

func whoAsks(agent, child string) string {
	if child == "" {
		return agent
	}
	return agent + " (" + child + ")"
}

func (a *app) openRequests(ctx context.Context) ([]contracts.Request, error) {
	var query contracts.ListQuery
	open := []contracts.Request{}
	for more := true; more; more = query.Cursor != "" {
		page, err := a.client.Requests(ctx, query)
		if err != nil {
			return nil, err
		}
		open, query.Cursor = append(open, page.Requests...), page.Next
	}
	return open, nil
}
