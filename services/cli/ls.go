package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) ls() *cobra.Command {
	var query contracts.ThreadsQuery
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the threads, with the latest activity first",
		Args:  cobra.NoArgs,
		RunE: a.connected(local.History, func(ctx context.Context, _ []string) error {
			all, err := a.threads(ctx, query)
			if err != nil {
				return err
			}
			rows := [][]string{{"THREAD", "STATUS", "AGENT", "LAST RUN", "QUEUED", "UPDATED", "TITLE"}}
			for _, t := range all.Threads {
				rows = append(rows, []string{t.Thread, status(t), t.Agent, lastRun(t), strconv.Itoa(t.Queued), ago(t.UpdatedAt), t.Title})
			}
			if query.Status != "" {
				return a.table(all, rows, fmt.Sprintf("No threads are %s.", query.Status))
			}
			return a.table(all, rows, "No threads. "+a.belay("run TEXT --agent NAME")+" starts one.")
		}),
	}
	cmd.Flags().StringVar((*string)(&query.Status), "status", "", "list only the threads with this `status`; archived ones are listed in no other way")
	completeFlag(cmd, "status", oneOf(contracts.StatusIdle, contracts.StatusStarting, contracts.StatusRunning,
		contracts.StatusWaiting, contracts.StatusStopping, contracts.StatusPaused, contracts.StatusQuarantined, contracts.StatusArchived))
	return cmd
}

// threads joins all the pages of a list.
func (a *app) threads(ctx context.Context, query contracts.ThreadsQuery) (contracts.ThreadPage, error) {
	all := contracts.ThreadPage{Threads: []contracts.Summary{}}
	for more := true; more; more = query.Cursor != "" {
		page, err := a.client.Threads(ctx, query)
		if err != nil {
			return all, err
		}
		all.Threads, query.Cursor = append(all.Threads, page.Threads...), page.Next
	}
	return all, nil
}

func status(t contracts.Summary) string {
	text := string(t.Status) + delay(t)
	if t.Plan {
		text += ", plan mode"
	}
	if t.Held {
		text += ", held"
	}
	switch {
	case t.Working == 1:
		text += ", 1 child at work"
	case t.Working > 1:
		text += fmt.Sprintf(", %d children at work", t.Working)
	}
	return text
}

// delay is a clause for a thread that waits for its model, and not for a person.
func delay(t contracts.Summary) string {
	if !t.ResumesAt.IsZero() {
		return ", usage limit" + story.Deadline(t.ResumesAt)
	}
	if stall := wording.Stall(t); stall != "" {
		return ", " + stall
	}
	return ""
}

func lastRun(t contracts.Summary) string {
	return strings.TrimSpace(t.LastRun + " " + wording.LastOutcome(t))
}

func ago(then time.Time) string { return span(time.Since(then)) + " ago" }

// span words a duration in its largest unit.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}
