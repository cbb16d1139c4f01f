package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) show() *cobra.Command {
	return &cobra.Command{
		Use:               "show THREAD",
		Short:             "Show a thread's timeline, its state and its children",
		Long:              "Show a thread's timeline and its state. --json gives the state alone: `belay events` has the rest.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			thread, err := a.get(ctx, args[0])
			if err != nil {
				return err
			}
			return a.print(thread, func() error {
				teller, scope := story.History(a.out, thread.Child), subtreeOf(thread)
				for e, err := range a.history(ctx, args[0], 0) {
					if err != nil {
						return err
					}
					if e.Seq > thread.Seq {
						break
					}
					if scope.takes(e) {
						teller.Tell(e)
					}
				}
				teller.Pause()
				return a.showState(ctx, thread)
			})
		}),
	}
}

func (a *app) showState(ctx context.Context, t contracts.Thread) error {
	fmt.Fprintln(a.out)
	scope, standing := subtreeOf(t), status(t.Summary)
	usageOf := "usage"
	if t.Child != "" {
		standing, usageOf = story.Standing(scope.cast[t.Child])+delay(t.Summary), "family's usage"
	}
	settings := wording.InUse(t)
	var facts [][]string
	for _, fact := range append([][]string{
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
	}, story.Offer(t.Offer)...) {
		if fact[1] != "" {
			facts = append(facts, fact)
		}
	}
	if err := a.out.Table(facts); err != nil {
		return err
	}
	a.showWaits(t)
	a.showFolders(t)
	if t.WaitsFor != nil {
		a.out.Quote(screen.Yellow, a.absent(t.Thread, *t.WaitsFor))
	}
	if tree := story.Tree(t.Children, t.Child); len(tree) > 0 {
		fmt.Fprintln(a.out)
		if err := a.out.Table(append([][]string{{"CHILD", "KIND", "AGENT", "STATUS", "TITLE"}}, tree...)); err != nil {
			return err
		}
	}
	for _, r := range t.Requests {
		if !scope.has(r.Child) {
			continue
		}
		a.out.Println(screen.Yellow, fmt.Sprintf("\n%s %s is %s%s%s: %s",
			r.Kind, r.ID, r.State, story.Deadline(r.ExpiresAt), scope.cast.Asker(r.Child), a.waysToAnswer(t.Thread, r.Ask)))
		r.Action = a.wholeAction(ctx, r.Action)
		story.Ask(a.out, r.Ask)
	}
	if len(t.Queue) == 0 {
		return nil
	}
	fmt.Fprintln(a.out)
	return a.out.Table(queueRows(t.Queue))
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
func (a *app) showWaits(t contracts.Thread) {
	switch {
	case !t.ResumesAt.IsZero():
		a.out.Quote(screen.Yellow, t.Detail)
		aim := a.aimed(t.Thread)
		a.out.Println(screen.Plain, "Nothing needs an answer. "+a.belay("queue resume %s", aim)+" goes on now, and "+a.belay("stop %s", aim)+" ends the wait.")
	case wording.Stall(t.Summary) != "":
		a.out.Quote(screen.Yellow, t.Detail)
	default:
		a.out.Quote(screen.Red, t.Detail)
	}
	if len(t.Background) > 0 {
		a.out.Println(screen.Plain, "In the background, to wake the agent when they end:")
		a.out.Quote(screen.Plain, story.Background(t.Background))
	}
}

// showFolders tells of those that wait for their node, or have work that is not saved.
func (a *app) showFolders(t contracts.Thread) {
	for _, f := range t.Folders {
		if t.Child != "" && f.Child != t.Child {
			continue
		}
		switch lost := unsavedIn([]contracts.Folder{f}); {
		case lost != "" && f.Discarded:
			a.out.Quote(screen.Yellow, "Given up "+lost)
		case lost != "":
			a.out.Quote(screen.Red, "Not saved "+lost+"\n"+a.remedies(t.Thread, "save"))
		case f.FilesOnly:
			a.out.Quote(screen.Yellow, "Any commits of the agent's are on node "+f.Node+" alone, until its next run or "+a.belay("save %s", t.Thread)+".")
		}
		switch {
		case f.Away:
			a.out.Quote(screen.Yellow, "A folder waits for node "+f.Node+", which is gone.")
		case f.Saving:
			a.out.Quote(screen.Plain, "Node "+f.Node+" is saving a folder.")
		}
	}
}
