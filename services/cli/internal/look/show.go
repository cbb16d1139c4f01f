package look

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func show(t *session.Thread) *cobra.Command {
	return command.WithChild(t, &cobra.Command{
		Use:   "show THREAD",
		Short: "Show a thread's timeline, its state and its children",
		Long:  "Show a thread's timeline and its state. --json gives the state alone: `belay events` has the rest.",

		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			state, err := t.Get(ctx)
			if err != nil {
				return err
			}
			if t.JSON {
				return t.WriteJSON(state)
			}
			teller, scope := story.History(t.Out, state.Child), session.SubtreeOf(state)
			for e, err := range t.History(ctx, 0) {
				if err != nil {
					return err
				}
				if e.Seq > state.Seq {
					break
				}
				if scope.Takes(e) {
					teller.Tell(e)
				}
			}
			teller.Pause()
			return showState(ctx, t, state)
		}),
	})
}

func showState(ctx context.Context, t *session.Thread, state contracts.Thread) error {
	scope := session.SubtreeOf(state)
	if err := showTable(t.Out, facts(state, scope)); err != nil {
		return err
	}
	showWaits(t, state)
	showFolders(t, state)
	if state.WaitsFor != nil {
		t.Out.Quote(screen.Yellow, describe.Absence(t, *state.WaitsFor))
	}
	if tree := story.Tree(state.Children, state.Child); len(tree) > 0 {
		headings := [][]string{{"CHILD", "KIND", "AGENT", "STATUS", "TITLE"}}
		if err := showTable(t.Out, append(headings, tree...)); err != nil {
			return err
		}
	}
	for _, r := range state.Requests {
		if !scope.Has(r.Child) {
			continue
		}
		t.Out.Println(screen.Yellow, fmt.Sprintf("\n%s %s is %s%s%s: %s",
			r.Kind, r.ID, r.State, wording.Deadline(r.ExpiresAt), scope.Cast.Asker(r.Child), describe.WaysToAnswer(t, r.Ask)))
		r.Action = t.WholeAction(ctx, r.Action)
		story.Ask(t.Out, r.Ask)
	}
	if len(state.Queue) == 0 {
		return nil
	}
	return showTable(t.Out, describe.Queue(state.Queue))
}

func showTable(to *screen.Writer, rows [][]string) error {
	fmt.Fprintln(to)
	return to.Table(rows)
}

// facts has a row for each thing that is known of a thread.
func facts(t contracts.Thread, scope session.Subtree) [][]string {
	standing, usageOf := status(t.Summary), "usage"
	if t.Child != "" {
		standing, usageOf = story.Standing(scope.Cast[t.Child])+delay(t.Summary), "family's usage"
	}
	settings := wording.InUse(t)
	rows := [][]string{
		{"thread", t.Thread},
		{"child", t.Child},
		{"title", t.Title},
		{"status", standing},
		{"run", t.Run},
		{"agent", t.Agent},
		{"model", settings.Model},
		{"effort", settings.Effort},
		{"mode", mode(t)},
		{"folder", t.Workspace.Dir},
		{"repository", t.Workspace.Repo},
		{"ref", t.Workspace.Ref},
		{"pool", t.Pool},
		{"node", t.Node},
		{"stays", t.Stays},
		{"last run", lastRun(t.Summary)},
		{usageOf, wording.Usage(t.Usage)},
	}
	return slices.DeleteFunc(append(rows, story.Offer(t.Offer)...), func(row []string) bool { return row[1] == "" })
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
		return ", usage limit" + wording.Deadline(t.ResumesAt)
	}
	if stall := wording.Stall(t); stall != "" {
		return ", " + stall
	}
	return ""
}

func lastRun(t contracts.Summary) string {
	return strings.TrimSpace(t.LastRun + " " + wording.LastOutcome(t))
}

// mode is the agent's own name for its mode. Only plan mode can be chosen, so the others
// mean nothing without it: Codex calls it "read-only" to ask before it writes.
func mode(t contracts.Thread) string {
	switch {
	case t.Plan:
		return "plan"
	case t.Offer != nil && t.Offer.CanPlan:
		return t.Offer.Mode
	}
	return ""
}

// showWaits tells what went wrong, and what will happen with no one's help.
func showWaits(t *session.Thread, state contracts.Thread) {
	switch {
	case !state.ResumesAt.IsZero():
		t.Out.Quote(screen.Yellow, state.Detail)
		resume, stop := t.Suggest("queue resume %s", t.Args()), t.Suggest("stop %s", t.Args())
		t.Out.Println(screen.Plain, "Nothing needs an answer. "+resume+" goes on now, and "+stop+" ends the wait.")
	case wording.Stall(state.Summary) != "":
		t.Out.Quote(screen.Yellow, state.Detail)
	default:
		t.Out.Quote(screen.Red, state.Detail)
	}
	if len(state.Background) > 0 {
		t.Out.Println(screen.Plain, "In the background, to wake the agent when they end:")
		t.Out.Quote(screen.Plain, story.Background(state.Background))
	}
}

// showFolders tells of those that wait for their node, or have work that is not saved.
func showFolders(t *session.Thread, state contracts.Thread) {
	for _, f := range state.Folders {
		if state.Child != "" && f.Child != state.Child {
			continue
		}
		switch lost := describe.Unsaved(f); {
		case lost != "" && f.Discarded:
			t.Out.Quote(screen.Yellow, "Given up "+lost)
		case lost != "":
			t.Out.Quote(screen.Red, "Not saved "+lost+"\n"+describe.WaysToSave(t, "save"))
		case f.FilesOnly:
			t.Out.Quote(screen.Yellow, fmt.Sprintf("Any commits of the agent's are on node %s alone, until its next run or %s.",
				f.Node, t.Suggest("save %s", t.Name)))
		}
		switch {
		case f.Away:
			t.Out.Quote(screen.Yellow, "A folder waits for node "+f.Node+", which is gone.")
		case f.Saving:
			t.Out.Quote(screen.Plain, "Node "+f.Node+" is saving a folder.")
		}
	}
}
