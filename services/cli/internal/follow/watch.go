package follow

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// Watch returns `belay watch`.
func Watch(t *session.Thread) *cobra.Command {
	var (
		after uint64
		run   string
		until []string
	)
	cmd := &cobra.Command{
		Use:   "watch THREAD",
		Short: "Show the timeline of a thread and its children, and follow it live",
		Long: `Follow the timeline of a thread and its children, until it is deleted.
--until waits for an event of the thread that is watched, so a task's run.ended does not
end a wait on the root. The exceptions are request.* from anywhere under it, child.* and
result.* when the root is watched, and every event of the run that --run names.`,
		Example:           "  belay watch fix --run r2 --until request.pending,run.ended",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: complete.Args(t, complete.Threads),
		PreRunE:           func(*cobra.Command, []string) error { return checkEventTypes(until) },
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			thread, err := t.Get(ctx)
			if err != nil {
				return err
			}
			teller, scope := story.Timeline(t.Out, thread.Child), session.SubtreeOf(thread)
			defer teller.Pause()
			defer noteAbsences(ctx, t)()
			for e, err := range t.Live(ctx, after) {
				// A watch that has fallen behind learns of the tombstone only from the refusal.
				endsThere := len(until) == 0 || slices.Contains(until, "thread.deleted")
				if endsThere && exit.RefusedAs(err, contracts.CodeDeleted) {
					return nil
				}
				if err != nil {
					return err
				}
				if !scope.Takes(e) || run != "" && e.Run != run {
					continue
				}
				awaited := slices.Contains(until, string(e.Type)) && (run != "" || concerns(thread.Child, e))
				if err := t.Print(e, func() error { teller.Tell(e); return nil }); err != nil || awaited {
					return err
				}
			}
			if len(until) > 0 { // A script must not take Ctrl-C for the event.
				return ctx.Err()
			}
			return nil
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "start after this `seq`")
	cmd.Flags().StringVar(&run, "run", "", "take only the events of this `run`")
	cmd.Flags().StringSliceVar(&until, "until", nil, "exit after the first event, past or new, of one of these `types`")
	return command.WithChild(t, cmd)
}

// concerns reports whether an event of a thread, or from under it, can end a wait
// on that thread. A script that waits for run.ended does not mean a task's.
func concerns(child string, e contracts.Event) bool {
	topic, _, _ := strings.Cut(string(e.Type), ".")
	return e.Child == child || topic == "request" || child == "" && (topic == "child" || topic == "result")
}

// checkEventTypes keeps a typo from becoming an endless wait.
func checkEventTypes(types []string) error {
	for _, name := range types {
		var probe contracts.Event
		text, _ := json.Marshal(map[string]string{"type": name})
		if json.Unmarshal(text, &probe) != nil || contracts.TypeOf(probe.Data) == "" {
			return exit.Usagef("%q is no type of event", name).
				Try("Try request.pending, run.ended or stop.settled. `belay events THREAD` shows more.")
		}
	}
	return nil
}

// absences sends a remark each time that the thread begins to wait for a node or a
// pool that is not there, or for the store, until ctx ends. No event tells of that, so it asks.
func absences(ctx context.Context, t *session.Thread) <-chan string {
	const askEvery = 2 * time.Second
	remarks := make(chan string)
	say := func(remark string) {
		select {
		case remarks <- remark:
		case <-ctx.Done():
		}
	}
	c, thread, child := t.Client, t.Name, t.Child // The command may disconnect before this has ended.
	go func() {
		defer close(remarks)
		var told contracts.Absence
		for stalled := session.NewStallDetector(c, thread); ; {
			if remark := stalled.Check(ctx); remark != "" {
				say(remark)
			}
			switch state, err := c.GetChild(ctx, thread, child); {
			case err != nil: // Only a remark depends on it.
			case state.WaitsFor == nil:
				told = contracts.Absence{}
			case *state.WaitsFor != told:
				told = *state.WaitsFor
				say(describe.Absence(t, told))
			}
			select {
			case <-time.After(askEvery):
			case <-ctx.Done():
				return
			}
		}
	}()
	return remarks
}

// noteAbsences prints those remarks, until the function that it returns is called.
func noteAbsences(ctx context.Context, t *session.Thread) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for remark := range absences(ctx, t) {
			t.Note("%s", remark)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
