package cli

import (
	"context"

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
			var query contracts.ListQuery
			all := contracts.RequestPage{Requests: []contracts.Request{}}
			for more := true; more; more = query.Cursor != "" {
				page, err := a.client.Requests(ctx, query)
				if err != nil {
					return err
				}
				all.Requests, query.Cursor = append(all.Requests, page.Requests...), page.Next
			}
			rows := [][]string{{"THREAD", "REQUEST", "STATE", "AGENT", "RAISED", "ACTION"}}
			for _, r := range all.Requests {
				rows = append(rows, []string{r.Thread, r.ID, string(r.State), r.Agent, ago(r.RaisedAt), story.Gist(r.Action)})
			}
			return a.table(all, rows, "No open requests.")
		}),
	}
}
