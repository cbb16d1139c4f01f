package follow

import (
	"cmp"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// verdict is the exit for a message that is finished or blocked.
func verdict(t *session.Thread, p contracts.Progress) error {
	thread := t.Args()
	var failure *exit.Failure
	switch {
	case p.Stage == contracts.StageIdle, p.Result == contracts.RunCompleted:
		return nil
	case p.Stage == contracts.StageRemoved:
		return exit.Fail(exit.Stopped, "removed", "message %s was removed from the queue", p.Carrier())
	case p.Blocked == contracts.BlockQuarantined:
		waits := "message " + p.Carrier() + " is queued"
		if p.Stage == contracts.StagePaused {
			waits = "run " + p.Run + " has its answers"
		}
		return exit.Fail(exit.Held, "quarantined", "%s, but the thread is quarantined", waits).
			Try("%s says why. If its agent is surely dead, %s lifts that.",
				t.Suggest("show %s", thread), t.Suggest("recover %s", thread))
	case p.Blocked != "" && p.Stage == contracts.StagePaused:
		return exit.Fail(exit.Held, "held", "thread %s has its answers, but is held", t.Name).
			Try("%s lets it go on.", t.Suggest("run --thread %s TEXT", t.Name))
	case p.Blocked != "":
		failure = exit.Fail(exit.Held, "held",
			"the queue is held, so message %s has not run%s", p.Carrier(), because(p.Reason))
	case p.Result == contracts.RunRestarted:
		return exit.Fail(exit.Stopped, "restarted", "run %s was restarted by a later message", p.Run).
			Try("%s follows it.", t.Suggest("watch %s", thread))
	case p.Result == contracts.RunStopped:
		failure = exit.Fail(exit.Stopped, "stopped", "run %s was stopped%s", p.Run, because(p.Reason))
	case p.Overtaken:
		failure = exit.Fail(exit.RunFailed, "failed",
			"run %s met a usage limit, and a hold or another message has ended the wait for it", p.Run).
			Try("%s tells what has happened since.", t.Suggest("show %s", thread))
	case p.Cause == contracts.CauseUnsupported, p.Cause == contracts.CauseBarred:
		failure = exit.Fail(exit.Refused, string(p.Cause), "refused (%s): %s", p.Cause, p.Error)
	case p.Cause != "":
		failure = exit.Fail(exit.RunFailed, string(p.Result), "run %s %s (%s): %s", p.Run, p.Result, p.Cause, p.Error)
	default:
		failure = exit.Fail(exit.RunFailed, string(p.Result), "run %s %s: %s", p.Run, p.Result, p.Error)
	}
	failure.Cause = p.Cause
	switch {
	case p.Cause == contracts.CauseUnsupported: // The run's error says whether the message is still queued.
		return failure.Try("Give another --model, --effort or --plan.")
	case p.Unread, p.Blocked != "":
		return failure.Try("The message runs before your next one, or after %s. %s drops it.",
			t.Suggest("queue resume %s", thread), t.Suggest("queue remove %s %s", thread, p.Carrier()))
	}
	return failure
}

// quietVerdict is the exit of a command that has also waited for all that its message left going.
func quietVerdict(t *session.Thread, o contracts.Outcome) error {
	lost := "before what it ran in the background, so no one saw how that went: " + inOneLine(o.Unseen)
	switch err := verdict(t, o.Progress); {
	case err != nil:
		return err
	case o.Stop != nil:
		stopped := exit.Fail(exit.Stopped, "stopped", "thread %s was stopped%s", t.Name, because(o.StopReason))
		return cmp.Or[error](t.StopFailure(o.Stop), stopped)
	case o.LastWakeup != nil && o.LastWakeup.Result != contracts.RunCompleted:
		return verdict(t, *o.LastWakeup)
	case len(o.Unseen) > 0 && o.UnseenAfter == contracts.CloseRestart:
		return exit.Fail(exit.Stopped, "restarted", "a later message ended the agent's process %s", lost).
			Try("%s follows it.", t.Suggest("watch %s", t.Name))
	case len(o.Unseen) > 0:
		return exit.Fail(exit.RunFailed, "failed", "the agent's process ended %s", lost).
			Try("%s says why.", t.Suggest("events %s", t.Name))
	case o.BlockedWakeup != nil:
		return verdict(t, *o.BlockedWakeup)
	}
	return nil
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

func inOneLine(commands []string) string {
	return screen.Line(contracts.Abridge(strings.Join(commands, "; "), contracts.MaxReason))
}
