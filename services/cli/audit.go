package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) audit() *cobra.Command {
	var (
		query contracts.AuditQuery
		since string
	)
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "List who or which rule decided each request, oldest first",
		Long:    "List who or which rule decided each request, oldest first. --json gives a line for each, with all that was asked.",
		Example: "  belay audit --thread fix --since 24h",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) (err error) {
			query.Since, err = parseSince(since, time.Now())
			return err
		},
		RunE: a.connected(local.History, func(ctx context.Context, _ []string) error {
			rows := [][]string{{"TIME", "THREAD", "REQUEST", "KIND", "OUTCOME", "BY", "RULE", "AGENT", "ASKED", "REASON"}}
			for more := true; more; more = query.Cursor != "" {
				page, err := a.client.Audit(ctx, query)
				if err != nil {
					return err
				}
				for _, e := range page.Entries {
					if err := a.print(e, func() error { rows = append(rows, auditRow(e)); return nil }); err != nil {
						return err
					}
				}
				query.Cursor = page.Next
			}
			if a.json {
				return nil
			}
			return a.table(nil, rows, "No settled requests.")
		}),
	}
	cmd.Flags().StringVar(&query.Thread, "thread", "", "list only the requests of the thread with this `name`")
	cmd.Flags().StringVar(&since, "since", "", "start at this `time`: 24h for a day ago, 2026-01-31 or 2026-01-31T09:00:00Z")
	completeFlag(cmd, "thread", a.choices(a.threadNames))
	return cmd
}

func auditRow(e contracts.AuditEntry) []string {
	return []string{
		e.Time.Local().Format(time.RFC3339), e.Thread, e.ID, string(e.Kind), string(e.Outcome), e.By, e.Rule,
		whoAsks(e.Agent, e.Child), story.Gist(e.Action), contracts.Abridge(e.Reason, 100),
	}
}

func parseSince(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", time.DateTime, time.DateOnly} {
		if since, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return since, nil
		}
	}
	return time.Time{}, usage("--since is %q: give an age such as 24h, a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z", text)
}
