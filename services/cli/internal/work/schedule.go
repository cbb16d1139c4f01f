package work

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/draft"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func schedule(s *session.Session) *cobra.Command {
	return command.Parent("schedule", "Have a message sent to a thread later, or again and again",
		scheduleAdd(s.Thread()),
		scheduleList(s),
		command.Simple(s.Thread(), command.Verb{
			Use:      "remove THREAD SCHEDULE",
			Short:    "End a schedule; a message that it has queued stays",
			Args:     []complete.Lookup{complete.Threads, complete.Schedules},
			Need:     local.History,
			Make:     func(args []string) contracts.Command { return &contracts.Unschedule{Schedule: args[1]} },
			Done:     "removed",
			ListedBy: "schedule list",
		}),
	)
}

func scheduleAdd(t *session.Thread) *cobra.Command {
	var d draft.Draft
	var timing contracts.Timing
	var in time.Duration
	cmd := command.Sending(t, &cobra.Command{
		Use:   "add THREAD TEXT... (--at TIME | --in DURATION | --cron LINE)",
		Short: "Add a schedule; with --agent it can create the thread",
		Example: `  belay schedule add fix "is the build green?" --in 20m
  belay schedule add triage "label new issues" --cron "0 9 * * mon-fri" --agent codex --dir .`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := completeTiming(&timing, in, cmd.Flags().Changed("in"), time.Now()); err != nil {
				return err
			}
			d.Text, err = input.Text(cmd.Context(), t, args[1:]...)
			return cmp.Or(err, d.Check())
		},
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			return addSchedule(ctx, t, &d, timing)
		}),
	})
	draft.SetupFlags(cmd, &d.Setup, "an empty one")
	draft.AgentFlags(cmd, t, &d.Agent, &d.Model, &d.Effort, "of a new thread")
	command.ApprovalsFlag(cmd, &d.Approvals, "in a new thread")
	flags := cmd.Flags()
	flags.StringVar(&timing.At, "at", "", "send it once, at this `time`: \"2030-01-31 09:00\" in the zone, or RFC 3339")
	flags.DurationVar(&in, "in", 0, "send it once, after this `duration`, such as 90m")
	flags.StringVar(&timing.Cron, "cron", "", "send it on this cron `line`: five fields, @daily or \"@every 90m\"")
	flags.StringVar(&timing.Zone, "zone", "", "the IANA `name` of the time zone (default: this machine's)")
	return cmd
}

// completeTiming turns the flags into the timing to send, or says what is wrong with them.
func completeTiming(t *contracts.Timing, in time.Duration, hasIn bool, now time.Time) error {
	switch hasAt, hasCron := t.At != "", t.Cron != ""; {
	case !hasIn && hasAt == hasCron, hasIn && (hasAt || hasCron):
		return exit.Usagef("give exactly one of --at, --in and --cron")
	case hasIn && in <= 0:
		return exit.Usagef("--in is %s: give a time to wait, such as 20m", in)
	case hasIn:
		t.At = now.Add(in).UTC().Format(time.RFC3339Nano)
	}
	if t.Zone == "" {
		t.Zone = machineZone("/etc")
	}
	switch next, err := t.Next(now); {
	case err != nil:
		return exit.Usagef("%v", err)
	case next.Before(now): // Dispatch would fire it at once, which a mistyped date should not bring about.
		return exit.Usagef("%s has passed", wording.Next(contracts.Scheduled{Timing: *t, NextAt: next})).
			Try("Give a later time, or send it now with `belay send`.")
	}
	return nil
}

// machineZone returns the IANA name of this machine's time zone, or nothing.
// The time package knows the zone's rules, but calls it "Local".
func machineZone(etc string) string {
	if name, set := os.LookupEnv("TZ"); set {
		return zoneIn(strings.TrimPrefix(name, ":"))
	}
	if name := zoneIn(filepath.Join(etc, "localtime")); name != "" {
		return name
	}
	name, _ := os.ReadFile(filepath.Join(etc, "timezone")) // Few systems have it.
	return zoneIn(strings.TrimSpace(string(name)))
}

// zoneIn returns the zone that a name, a zone file or a link to one stands for.
func zoneIn(name string) string {
	if filepath.IsAbs(name) {
		if target, err := os.Readlink(name); err == nil && !strings.Contains(name, "zoneinfo/") {
			name = target
		}
		_, name, _ = strings.Cut(name, "zoneinfo/")
	}
	name = strings.TrimPrefix(name, "posix/")
	if zone, err := time.LoadLocation(name); err != nil || zone == time.Local {
		return ""
	}
	return name
}

func addSchedule(ctx context.Context, t *session.Thread, d *draft.Draft, timing contracts.Timing) error {
	if timing.Zone == "" {
		t.Note("This machine's time zone has no name that Belay can find, so the schedule is in UTC. --zone gives another.")
	}
	before, _, err := d.Prepare(ctx, t)
	if err != nil {
		return err
	}
	receipt, err := t.Do(ctx, &contracts.Schedule{Text: d.Text, Timing: timing, Setup: d.Setup, Approvals: d.Approvals})
	if err != nil {
		return err
	}
	if t.JSON {
		_ = t.WriteJSON(receipt)
	}
	warnIfNoneFire(t.Session)
	// The list would not do: one that fires once may have left it already.
	for e, err := range t.HistoryOf(ctx, receipt, before.Seq) {
		if err != nil {
			return err
		}
		if added, ok := e.Data.(*contracts.ScheduleAdded); ok && added.ID == receipt.ID {
			when, next := wording.Timing(added.Timing), wording.Next(added.Scheduled)
			return t.Say(added, "schedule %s added: %s, next at %s", added.ID, when, next)
		}
	}
	return nil
}

func warnIfNoneFire(s *session.Session) {
	if s.OnDemand() {
		s.Note("No lasting Belay is running, so no schedule will run its agent until `belay up` does. " +
			"Firings missed by then count as one.")
	}
}

func scheduleList(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:               "list [THREAD]",
		Aliases:           []string{"ls"},
		Short:             "List the schedules of the project, or of one thread",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: complete.Args(s.Thread(), complete.Threads),
		RunE: command.Connected(s, local.History, func(ctx context.Context, args []string) error {
			all, err := schedules(ctx, s.Client, args)
			if err != nil {
				return err
			}
			rows := [][]string{{"THREAD", "SCHEDULE", "WHEN", "NEXT", "TEXT"}}
			for _, one := range all {
				when, next := wording.Timing(one.Timing), wording.Next(one.Scheduled)
				rows = append(rows, []string{one.Thread, one.ID, when, next, contracts.Abridge(one.Text, 100)})
			}
			if len(all) > 0 {
				warnIfNoneFire(s)
			}
			return s.Table(contracts.SchedulePage{Schedules: all}, rows, "No schedules.")
		}),
	}
}

// schedules returns those of the thread in args, or of the project.
func schedules(ctx context.Context, c *client.Client, args []string) ([]contracts.ThreadSchedule, error) {
	if len(args) == 0 {
		return session.AllPages(func(cursor string) ([]contracts.ThreadSchedule, string, error) {
			page, err := c.ProjectSchedules(ctx, contracts.ListQuery{Cursor: cursor})
			return page.Schedules, page.Next, err
		})
	}
	all := []contracts.ThreadSchedule{}
	list, err := c.Schedules(ctx, args[0])
	for _, s := range list.Schedules {
		all = append(all, contracts.ThreadSchedule{Thread: args[0], Scheduled: s})
	}
	return all, err
}
