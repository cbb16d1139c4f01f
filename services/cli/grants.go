package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) grants() *cobra.Command {
	var query contracts.GrantsQuery
	cmd := &cobra.Command{
		Use:   "grants",
		Short: "List the decisions that are remembered, or revoke one",
		Args:  cobra.NoArgs,
		RunE: a.connected(local.History, func(ctx context.Context, _ []string) error {
			all := contracts.GrantPage{Grants: []contracts.Grant{}}
			for more := true; more; more = query.Cursor != "" {
				page, err := a.client.Grants(ctx, query)
				if err != nil {
					return err
				}
				all.Grants, query.Cursor = append(all.Grants, page.Grants...), page.Next
			}
			rows := [][]string{{"GRANT", "DECISION", "SCOPE", "THREAD", "AGENT", "BY", "GRANTED", "CALL"}}
			for _, g := range all.Grants {
				decision := string(g.Decision)
				if !g.RevokedAt.IsZero() {
					decision += ", revoked by " + cmp.Or(g.RevokedBy, contracts.ByAnonymous)
				}
				rows = append(rows, []string{g.ID, decision, string(g.Scope), g.Thread, g.Agent, g.By, ago(g.GrantedAt), contracts.Abridge(g.Title, 100)})
			}
			return a.table(all, rows, "No grants. "+a.belay("approve THREAD --remember thread")+" makes one.")
		}),
	}
	cmd.Flags().BoolVar(&query.Revoked, "revoked", false, "include those that were revoked")
	cmd.AddCommand(a.grantsRevoke())
	return cmd
}

func (a *app) grantsRevoke() *cobra.Command {
	var actor string
	cmd := &cobra.Command{
		Use:               "revoke GRANT",
		Short:             "Forget a decision, so that the call is asked about again",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.grantIDs),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			grant, err := a.client.Revoke(ctx, contracts.Revocation{Grant: strings.TrimSpace(args[0]), Actor: actor})
			switch {
			case refusedAs(err, contracts.CodeNotFound):
				return explain(err).try("%s lists them.", a.belay("grants"))
			case err != nil:
				return err
			}
			return a.say(grant, "revoked %s: %s", grant.ID, grant.Title)
		}),
	}
	cmd.Flags().StringVar(&actor, "actor", userName(), "the `name` to record")
	return cmd
}

func (a *app) grantIDs(ctx context.Context, _ []string) (ids []string) {
	page, _ := a.client.Grants(ctx, contracts.GrantsQuery{})
	for _, g := range page.Grants {
		ids = append(ids, choice(g.ID, g.Title))
	}
	return ids
}
