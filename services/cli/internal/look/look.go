// Package look has the subcommands that read threads, and change nothing.
package look

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/changes"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/follow"
	"github.com/belay-run/belay/services/cli/internal/forward"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// Commands returns the group "Look".
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		ls(s),
		show(s.Thread()),
		changes.Diff(s.Thread()),
		follow.Watch(s.Thread()),
		forward.Command(s.Thread()),
		events(s.Thread()),
		requests(s),
		audit(s),
		blob(s),
	}
}

func ls(s *session.Session) *cobra.Command {
	var query contracts.ThreadsQuery
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the threads, with the latest activity first",
		RunE: command.Connected(s, local.History, func(ctx context.Context, _ []string) error {
			all, err := session.AllPages(func(cursor string) ([]contracts.Summary, string, error) {
				query.Cursor = cursor
				page, err := s.Client.Threads(ctx, query)
				return page.Threads, page.Next, err
			})
			if err != nil {
				return err
			}
			rows := [][]string{{"THREAD", "STATUS", "AGENT", "LAST RUN", "QUEUED", "UPDATED", "TITLE"}}
			for _, t := range all {
				queued, updated := strconv.Itoa(t.Queued), describe.Ago(t.UpdatedAt)
				rows = append(rows, []string{t.Thread, status(t), t.Agent, lastRun(t), queued, updated, t.Title})
			}
			ifEmpty := "No threads. " + s.Suggest("run TEXT --agent NAME") + " starts one."
			if query.Status != "" {
				ifEmpty = fmt.Sprintf("No threads are %s.", query.Status)
			}
			return s.Table(contracts.ThreadPage{Threads: all}, rows, ifEmpty)
		}),
	}
	cmd.Flags().StringVar((*string)(&query.Status), "status", "",
		"list only the threads with this `status`; archived ones are listed in no other way")
	complete.Words(cmd, "status",
		contracts.StatusIdle, contracts.StatusStarting, contracts.StatusRunning, contracts.StatusWaiting,
		contracts.StatusStopping, contracts.StatusPaused, contracts.StatusQuarantined, contracts.StatusArchived)
	return cmd
}

func events(t *session.Thread) *cobra.Command {
	var after uint64
	var live bool
	cmd := command.WithChild(t, &cobra.Command{
		Use:               "events THREAD",
		Short:             "List a thread's events, one on each line",
		ValidArgsFunction: complete.Args(t, complete.Threads),
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			state, err := t.Get(ctx)
			if err != nil {
				return err
			}
			read, scope := t.History, session.SubtreeOf(state)
			if live {
				read = t.Live
			}
			for e, err := range read(ctx, after) {
				if live && exit.RefusedAs(err, contracts.CodeDeleted) {
					return nil
				}
				if err == nil && scope.Takes(e) {
					err = t.Print(e, func() error { return printEvent(t.Out, e) })
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	})
	cmd.Flags().Uint64Var(&after, "after", 0, "start after this `seq`")
	cmd.Flags().BoolVarP(&live, "follow", "f", false, "wait for more, until Ctrl-C")
	return cmd
}

func printEvent(to io.Writer, e contracts.Event) error {
	data, err := contracts.JSON.Marshal(e.Data)
	if err == nil {
		_, err = fmt.Fprintf(to, "%4d  %s  %-3s  %-3s  %-20s  %s\n",
			e.Seq, e.Time.Local().Format("15:04:05.000"), cmp.Or(e.Child, "-"), cmp.Or(e.Run, "-"), e.Type, data)
	}
	return err
}

func requests(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "requests",
		Short: "List what agents are waiting for, oldest first",
		Long:  "List what agents are waiting for, oldest first. `belay show THREAD` has each request in full.",
		RunE: command.Connected(s, local.History, func(ctx context.Context, _ []string) error {
			open, err := s.OpenRequests(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"THREAD", "REQUEST", "STATE", "AGENT", "KIND", "RAISED", "EXPIRES", "ASKS"}}
			for _, r := range open {
				agent, raised, expires := describe.Asker(r.Agent, r.Child), describe.Ago(r.RaisedAt), ""
				if !r.ExpiresAt.IsZero() {
					expires = "in " + describe.Span(time.Until(r.ExpiresAt))
				}
				asks := story.Brief(r.Ask)
				if r.Prefix != "" {
					asks += " (prefix: " + r.Prefix + ")"
				}
				rows = append(rows, []string{r.Thread, r.ID, string(r.State), agent, string(r.Kind), raised, expires, asks})
			}
			return s.Table(contracts.RequestPage{Requests: open}, rows, "No open requests.")
		}),
	}
}

func audit(s *session.Session) *cobra.Command {
	const short = "List who or which rule decided each request, oldest first"
	var query contracts.AuditQuery
	var since string
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   short,
		Long:    short + ". --json gives a line for each, with all that was asked.",
		Example: "  belay audit --thread fix --since 24h",
		PreRunE: func(*cobra.Command, []string) (err error) {
			query.Since, err = parseSince(since, time.Now())
			return err
		},
		RunE: command.Connected(s, local.History, func(ctx context.Context, _ []string) error {
			return printAudit(ctx, s, query)
		}),
	}
	cmd.Flags().StringVar(&query.Thread, "thread", "", "list only the requests of the thread with this `name`")
	cmd.Flags().StringVar(&since, "since", "",
		"start at this `time`: 24h for a day ago, 2026-01-31 or 2026-01-31T09:00:00Z")
	complete.Flag(cmd, "thread", s.Thread(), complete.Threads)
	return cmd
}

// printAudit writes JSON page by page, as an audit can be long. A table needs all of its rows first.
func printAudit(ctx context.Context, s *session.Session, query contracts.AuditQuery) error {
	rows := [][]string{{"TIME", "THREAD", "REQUEST", "KIND", "OUTCOME", "BY", "RULE", "AGENT", "ASKED", "REASON"}}
	for more := true; more; more = query.Cursor != "" {
		page, err := s.Client.Audit(ctx, query)
		if err != nil {
			return err
		}
		for _, e := range page.Entries {
			if !s.JSON {
				asked := wording.Gist(e.Action)
				if e.Prefix != "" {
					asked += " (and all " + wording.Beyond(e.Prefix, "") + ")"
				}
				rows = append(rows, []string{
					e.Time.Local().Format(time.RFC3339), e.Thread, e.ID, string(e.Kind), string(e.Outcome), e.By, e.Rule,
					describe.Asker(e.Agent, e.Child), asked, contracts.Abridge(e.Reason, 100),
				})
			} else if err := s.WriteJSON(e); err != nil {
				return err
			}
		}
		query.Cursor = page.Next
	}
	if s.JSON {
		return nil
	}
	return s.Table(nil, rows, "No settled requests.")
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
	return time.Time{}, exit.Usagef(
		"--since is %q: give an age such as 24h, a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z", text)
}

func blob(s *session.Session) *cobra.Command {
	var raw bool
	cmd := &cobra.Command{
		Use:               "blob OBJECT",
		Short:             "Print an output or an attachment that was stored aside",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: command.Connected(s, local.History, func(ctx context.Context, args []string) error {
			if raw && (s.Out.Terminal || s.JSON) {
				return exit.Usagef("--raw goes neither to a terminal nor with --json").Try("Send it to a file or a pipe.")
			}
			stored, err := s.Client.Open(ctx, args[0])
			if err != nil {
				return err
			}
			defer stored.Close()
			data, err := io.ReadAll(stored)
			switch {
			case err != nil:
			case s.JSON:
				err = s.WriteJSON(map[string]any{"object": args[0], "size": len(data), "text": string(data)})
			case raw:
				_, err = os.Stdout.Write(data)
			default:
				_, err = s.Out.Write(data)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&raw, "raw", false, "write the exact bytes, control characters included")
	return cmd
}

func show(t *session.Thread) *cobra.Command {
	return command.WithChild(t, &cobra.Command{
		Use:   "show THREAD",
		Short: "Show a thread's timeline, its state and its children",
		Long: "Show a thread's timeline and its state. " +
			"--json gives the state alone: `belay events` has the rest.",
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
	if wording.Weakness(state.Sandbox) != "" {
		t.Out.Quote(screen.Yellow, state.Sandbox.Unwalled)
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
		if r.Prefix != "" {
			t.Out.Println(screen.Plain, "  --prefix allows all "+screen.Line(wording.Reach(r)))
		}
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
		{"approvals", approvals(t)},
		{"sandbox", sandbox(t.Sandbox)},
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
// mean nothing without it.
func mode(t contracts.Thread) string {
	switch {
	case t.Plan:
		return "plan"
	case t.Offer != nil && t.Offer.CanPlan:
		return t.Offer.Mode
	}
	return ""
}

func approvals(t contracts.Thread) string {
	if wording.InVain(t.Approvals, t.Sandbox) != "" {
		return string(t.Approvals) + ", which does not count without a whole sandbox"
	}
	return string(t.Approvals)
}

func sandbox(s *contracts.Sandbox) string {
	if s != nil && s.Whole() && s.Unwalled == "" {
		return "whole"
	}
	return wording.Weakness(s)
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
