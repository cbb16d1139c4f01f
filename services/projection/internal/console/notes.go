package console

import (
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
)

// note is a line in a transcript about what Belay or a person did.
type note struct{ tone, text, detail string }

var proofs = map[contracts.Proof]string{
	contracts.ProofNamespace:    "Every process of the agent is dead.",
	contracts.ProofSubreaper:    "Every process of the agent is dead.",
	contracts.ProofProcessGroup: "The agent's process group is dead. A process that left it may live on.",
	contracts.ProofNoProcess:    "No process was running.",
	contracts.ProofOperator:     "An operator vouched that its machine is off.",
}

// noteOn returns no text for an event that needs no line.
func noteOn(e contracts.Event) note {
	switch data := e.Data.(type) {
	case *contracts.AgentNotice:
		return note{"warn", "Notice", data.Text}
	case *contracts.ThreadConfigured:
		if data.Reason != "" {
			return note{"", "Settings", wording.Settings(data.Settings) + ": " + data.Reason}
		}
		return note{"", "Settings", wording.Settings(data.Settings)}
	case *contracts.SessionChanged:
		return note{"", "Session", wording.Session(data)}
	case *contracts.RequestSettled:
		text := fmt.Sprintf("Request %s %s%s", data.Request, data.Outcome, by(data.By))
		if data.Value != "" {
			return note{"", text, indent(data.Value)}
		}
		return note{"", text, data.Reason}
	case *contracts.RequestDropped:
		return note{"warn", "The answer to " + data.Request + " was not used", data.Reason}
	case *contracts.RunEnded:
		return noteOnEnd(e.Run, data)
	case *contracts.StopRequested:
		return note{"", "Stop requested" + by(e.Actor), data.Reason}
	case *contracts.StopSettled:
		return noteOnStop(data)
	case *contracts.QueueHeld:
		if data.Reason != "" {
			return note{"warn", "The queue is held", data.Reason}
		}
	case *contracts.ThreadQuarantined:
		return note{"bad", "Quarantined", data.Detail}
	case *contracts.ThreadRecovered:
		return note{"good", "Recovered" + by(e.Actor), strings.TrimSpace(proofs[data.Proof] + " " + data.Lost)}
	case *contracts.ThreadSlept:
		return note{"", "Asleep", wording.Slept(data) + "."}
	case *contracts.ThreadRestored:
		return note{"", "Restored from a backup", "What happened after " + data.From.UTC().Format(time.DateTime) + " UTC is lost. The queue is held."}
	case *contracts.ThreadMoved:
		detail := "because " + data.Reason + ". The next run starts from the last checkpoint."
		if data.Lost != "" {
			return note{"warn", "Left node " + data.LeftNode, detail + " Given up: " + data.Lost}
		}
		return note{"", "Left node " + data.LeftNode, detail}
	case *contracts.ThreadArchived:
		return note{"", "Archived" + by(e.Actor), data.Reason}
	case *contracts.ThreadUnarchived:
		return note{"", "Unarchived" + by(e.Actor), ""}
	case *contracts.RedactionRequested:
		return note{"", "Redaction " + data.ID + " requested" + by(e.Actor), ""}
	case *contracts.ThreadRedacted:
		return note{"warn", "Redacted", "The texts of " + wording.Events(data.Events) + " are erased."}
	case *contracts.WorkspaceLost:
		return note{"bad", "The files are back at the last checkpoint", data.Lost}
	case *contracts.CheckpointTaken:
		if data.Omitted != "" {
			return note{"warn", "Left out of the checkpoint", data.Omitted}
		}
	case *contracts.SaveEnded:
		if data.Unsaved != "" {
			return note{"warn", "Not all work is saved", data.Unsaved}
		}
		return note{"good", "Saved", "All of the work was read back."}
	case *contracts.WorkDiscarded:
		return note{"warn", "Unsaved work given up" + by(e.Actor), data.Unsaved}
	case *contracts.RewindRequested:
		return note{"", "Rewind " + data.Rewind + " requested" + by(e.Actor), ""}
	case *contracts.RewindFailed:
		return note{"bad", "Rewind " + data.Rewind + " did not happen", data.Error}
	case *contracts.CheckpointFailed:
		return note{"warn", "The files were not saved", data.Error}
	case *contracts.ChildEnded:
		return note{"", "Ended: " + wording.Outcome(data.Outcome, data.Cause), data.Error}
	}
	return note{}
}

func noteOnEnd(run string, end *contracts.RunEnded) note {
	switch end.Outcome {
	case contracts.RunCompleted, contracts.RunStopped: // The reply, or the Stop, says it.
		return note{}
	case contracts.RunPaused:
		return note{"", "Paused", "The agent has no process. An answer continues the run."}
	case contracts.RunRestarted:
		return note{"", "Restarted", ""}
	default:
		n := note{"bad", fmt.Sprintf("Run %s %s", run, wording.Outcome(end.Outcome, end.Cause)), end.Error}
		if !end.ResumesAt.IsZero() {
			n.tone = "warn"
		}
		return n
	}
}

func noteOnStop(stop *contracts.StopSettled) note {
	switch stop.Outcome {
	case contracts.StopStopped:
		return note{"good", "Stopped", proofs[stop.Proof]}
	case contracts.StopNotRunning:
		return note{"", "Nothing was running", stop.Detail}
	default:
		return note{"bad", "Not stopped: processes may be alive", stop.Detail}
	}
}

func by(actor string) string {
	if actor == "" {
		return ""
	}
	return " by " + actor
}
