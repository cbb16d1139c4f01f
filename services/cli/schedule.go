package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func (a *app) schedule() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schedule",
		Short: "Have a message sent to a thread later, or again and again",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.scheduleAdd(), a.scheduleList(), a.scheduleRemove())
	return cmd
}

func (a *app) scheduleAdd() *cobra.Command {
	var (
		d      draft
		timing contracts.Timing
		in     time.Duration
	)
	cmd := a.commanding(&cobra.Command{
		Use:   "add THREAD TEXT... (--at TIME | --in DURATION | --cron LINE)",
		Short: "Add a schedule; with --agent it can create the thread",
		Example: `  belay schedule add fix "is the build green?" --in 20m
  belay schedule add triage "label new issues" --cron "0 9 * * mon-fri" --agent codex --dir .`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if timing, err = completeTiming(timing, in, cmd.Flags().Changed("in"), time.Now()); err != nil {
				return err
			}
			if d.Text, err = a.textOf(cmd.Context(), args[1:]); err != nil {
				return err
			}
			return d.complete()
		},
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			if timing.Zone == "" {
				a.note("This machine's time zone has no name that Belay can find, so the schedule is in UTC. --zone gives another.")
			}
			return a.addSchedule(ctx, args[0], &d, timing)
		}),
	})
	a.settingUp(cmd, &d.Setup, "an empty one")
	a.choosing(cmd, &d.Agent, &d.Model, &d.Effort, "of a new thread")
	flags := cmd.Flags()
	flags.StringVar(&timing.At, "at", "", `send it once, at this `+"`time`"+`: "2030-01-31 09:00" in the zone, or RFC 3339`)
	flags.DurationVar(&in, "in", 0, "send it once, after this `duration`, such as 90m")
	flags.StringVar(&timing.Cron, "cron", "", "send it on this cron `line`: five fields, @daily or \"@every 90m\"")
	flags.StringVar(&timing.Zone, "zone", "", "the IANA `name` of the time zone (default: this machine's)")
	return cmd
}

// completeTiming turns the flags into the timing to send, or says what is wrong with them.
func completeTiming(t contracts.Timing, in time.Duration, hasIn bool, now time.Time) (contracts.Timing, error) {
	switch hasAt, hasCron := t.At != "", t.Cron != ""; {
	case !hasIn && hasAt == hasCron, hasIn && (hasAt || hasCron):
		return t, usage("give exactly one of --at, --in and --cron")
	case hasIn && in <= 0:
		return t, usage("--in is %s: give a time to wait, such as 20m", in)
	case hasIn:
		t.At = now.Add(in).UTC().Format(time.RFC3339Nano)
	}
	if t.Zone == "" {
		t.Zone = machineZone("/etc")
	}
	next, err := t.Next(now)
	switch {
	case err != nil:
		return t, usage("%v", err)
	case next.Before(now): // Dispatch would fire it at once, which a mistyped date should not bring about.
		return t, usage("%s has passed", story.Next(contracts.Scheduled{Timing: t, NextAt: next})).try("Give a later time, or send it now with `belay send`.")
	}
	return t, nil
}

func (a *app) addSchedule(ctx context.Context, thread string, d *draft, timing contracts.Timing) error {
	before, _, err := a.prepare(ctx, thread, d)
	if err != nil {
		return err
	}
	receipt, err := a.do(ctx, thread, &contracts.Schedule{Text: d.Text, Timing: timing, Setup: d.Setup})
	if err != nil {
		return err
	}
	if a.json {
		_ = writeJSON(a.out, receipt)
	}
	a.warnIfNoneFire()
	if receipt.Seq <= before.Seq { // It was a retry.
		before.Seq = 0
	}
	// The list would not do: one that fires once may have left it already.
	for e, err := range a.history(ctx, thread, before.Seq) {
		if err != nil {
			return err
		}
		if added, ok := e.Data.(*contracts.ScheduleAdded); ok && added.ID == receipt.ID {
			return a.say(added, "schedule %s added: %s, next at %s", added.ID, story.Timing(added.Timing), story.Next(added.Scheduled))
		}
	}
	return nil
}

func (a *app) warnIfNoneFire() {
	if a.onDemand() {
		a.note("No lasting Belay is running, so no schedule will run its agent until `belay up` does. Firings missed by then count as one.")
	}
}

func (a *app) scheduleList() *cobra.Command {
	return &cobra.Command{
		Use:               "list [THREAD]",
		Aliases:           []string{"ls"},
		Short:             "List the schedules of the project, or of one thread",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.complete(a.threadNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			all, err := a.schedules(ctx, args)
			if err != nil {
				return err
			}
			rows := [][]string{{"THREAD", "SCHEDULE", "WHEN", "NEXT", "TEXT"}}
			for _, s := range all {
				rows = append(rows, []string{s.Thread, s.ID, story.Timing(s.Timing), story.Next(s.Scheduled), contracts.Abridge(s.Text, 100)})
			}
			if len(all) > 0 {
				a.warnIfNoneFire()
			}
			return a.table(contracts.SchedulePage{Schedules: all}, rows, "No schedules.")
		}),
	}
}

// schedules returns those of the thread in args, or of the project.
func (a *app) schedules(ctx context.Context, args []string) ([]contracts.ThreadSchedule, error) {
	all := []contracts.ThreadSchedule{}
	if len(args) > 0 {
		list, err := a.client.Schedules(ctx, args[0])
		for _, s := range list.Schedules {
			all = append(all, contracts.ThreadSchedule{Thread: args[0], Scheduled: s})
		}
		return all, err
	}
	var query contracts.ListQuery
	for more := true; more; more = query.Cursor != "" {
		page, err := a.client.ProjectSchedules(ctx, query)
		if err != nil {
			return nil, err
		}
		all, query.Cursor = append(all, page.Schedules...), page.Next
	}
	return all, nil
}

func (a *app) scheduleRemove() *cobra.Command {
	return a.commanding(&cobra.Command{
		Use:               "remove THREAD SCHEDULE",
		Short:             "End a schedule; a message that it has queued stays",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.complete(a.threadNames, a.scheduleIDs),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			err := a.command(ctx, args[0], &contracts.Unschedule{Schedule: args[1]}, "removed %s", args[1])
			if refusedAs(err, contracts.CodeNotFound) {
				return explain(err).try("%s lists them.", a.belay("schedule list"))
			}
			return err
		}),
	})
}
