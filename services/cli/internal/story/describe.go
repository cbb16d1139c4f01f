package story

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/linediff"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// rank says who wants to hear of an event.
type rank int

const (
	bookkeeping rank = iota // Only `belay events` lists it.
	background              // A timeline tells it.
	news                    // A conversation tells it too.
)

// entry is an event in words: a line, and text to quote under it.
type entry struct {
	rank       rank
	style      screen.Style
	head, body string
}

// describe is where a new type of event gets its words.
func describe(e contracts.Event) entry {
	switch d := e.Data.(type) {
	case *contracts.ThreadCreated:
		return created(d)
	case *contracts.ThreadQuarantined:
		return entry{news, screen.Red, "quarantined: " + d.Detail, ""}
	case *contracts.ThreadRecovered:
		return entry{news, screen.Green, fmt.Sprintf("recovered (proof: %s)", d.Proof) + clause(", and left node ", d.LeftNode), d.Lost}
	case *contracts.ThreadSlept:
		return entry{background, screen.Dim, wording.Slept(d), ""}
	case *contracts.ThreadRestored:
		return entry{news, screen.Bold, "restored from the backup of " + d.From.UTC().Format(time.DateTime) + " UTC", ""}
	case *contracts.MessageQueued:
		if wording.StandIn(d.Message) != "" { // It is told when it runs.
			return entry{}
		}
		if len(d.Results) > 0 { // Its text repeats what the tasks said.
			return entry{background, screen.Bold, "message " + d.ID + " brings the results of " + strings.Join(d.Results, ", "), ""}
		}
		head := "message " + d.ID + clause(" from ", sender(e.Actor, d.Origin)) + clause(", to ", string(d.Lane)) + clause(", with ", wording.Choice(d.Choice))
		return entry{background, screen.Bold, head, message(d.Message)}
	case *contracts.MessageDelivered:
		if standIn := wording.StandIn(d.Message); standIn != "" {
			return entry{news, screen.Bold, standIn, ""}
		}
		if len(d.Results) > 0 {
			return entry{news, screen.Dim, "the agent wakes to the results of " + strings.Join(d.Results, ", "), ""}
		}
		if d.Steer {
			return entry{news, screen.Dim, "message " + d.ID + " steers the run", ""}
		}
		return entry{background, screen.Dim, "message " + d.ID + " delivered", ""}
	case *contracts.MessageReturned:
		return entry{news, screen.Yellow, "message " + d.ID + " is back in the queue, unread", ""}
	case *contracts.MessageEdited:
		if len(d.Results) > 0 && e.Actor == "" {
			return entry{background, screen.Dim, "message " + d.ID + " now brings the results of " + strings.Join(d.Results, ", "), ""}
		}
		return entry{news, screen.Dim, "message " + d.ID + " edited" + clause(" by ", e.Actor), d.Text}
	case *contracts.MessageMoved:
		return entry{background, screen.Dim, "message " + d.ID + " moved" + clause(" before ", d.Before) + clause(" up, to ", string(d.Lane)), ""}
	case *contracts.MessageRemoved:
		if d.Unprompted {
			return entry{}
		}
		return entry{background, screen.Dim, "message " + d.ID + " removed" + clause(" by ", e.Actor), ""}
	case *contracts.QueueHeld:
		if d.Reason != "" {
			return entry{news, screen.Yellow, "queue held: " + d.Reason, ""}
		}
		return entry{background, screen.Yellow, "queue held", ""}
	case *contracts.QueueResumed:
		return entry{background, screen.Dim, "queue resumed", ""}
	case *contracts.RunStarted:
		return entry{background, screen.Dim, "run started on " + d.Node, ""}
	case *contracts.RunContinued:
		return entry{news, screen.Dim, "the agent continues" + clause(", and is told of ", strings.Join(d.Requests, ", ")), ""}
	case *contracts.RunEnded:
		return runEnded(d)
	case *contracts.EnvironmentReleased:
		return entry{background, screen.Dim, fmt.Sprintf("the agent's processes are gone (proof: %s)", d.Proof), ""}
	case *contracts.AgentNotice:
		return entry{news, screen.Yellow, d.Text, ""}
	case *contracts.AgentPlan:
		return entry{news, screen.Dim, "plan", plan(d.Entries)}
	case *contracts.ToolStarted:
		return entry{news, screen.Dim, d.Kind + ": " + Gist(d.Action), ""}
	case *contracts.ToolEnded:
		head := "call " + string(d.Outcome)
		if d.AfterCancel {
			head += " after the run was cancelled"
		}
		return entry{news, tone(d.Outcome == contracts.ToolCompleted), head + whole(d.Whole), d.Output}
	case *contracts.RequestPending:
		return pending(d)
	case *contracts.RequestSettled:
		return settled(d)
	case *contracts.RequestRepeated:
		return entry{background, screen.Dim, "the agent asks again, as in " + d.Request, ""}
	case *contracts.RequestDropped:
		return entry{news, screen.Yellow, "the answer to " + d.Request + " goes unused: " + d.Reason, ""}
	case *contracts.StopRequested:
		return stopRequested(e.Actor, d)
	case *contracts.StopSettled:
		return entry{background, tone(d.Outcome != contracts.StopFailed), Stop(d), ""}
	case *contracts.CommandRefused:
		return entry{background, screen.Red, fmt.Sprintf("%s refused: %s", d.Verb, d.Detail), ""}
	case *contracts.Unknown:
		return entry{background, screen.Dim, string(e.Type), ""}
	default:
		return describeAgent(e)
	}
}

// Stop words the outcome of a Stop.
func Stop(s *contracts.StopSettled) string {
	switch s.Outcome {
	case contracts.StopStopped:
		return fmt.Sprintf("stopped (proof: %s)", s.Proof)
	case contracts.StopNotRunning:
		return "nothing was running" + clause(": ", s.Detail)
	default:
		return "the Stop " + string(s.Outcome) + clause(": ", s.Detail)
	}
}

// Gist is the beginning of what a call does, for a line or a cell.
func Gist(a contracts.Action) string {
	return contracts.Abridge(cmp.Or(a.Command, a.Title, a.Tool), 100)
}

// Action writes all that is known of what a call would do.
func Action(out *screen.Writer, a contracts.Action) {
	if a.Command != "" {
		out.Quote(screen.Bold, a.Command)
		// It can say how the command runs, such as outside the agent's sandbox.
		if rest := strings.Trim(strings.Replace(a.Title, a.Command, "", 1), " `"); rest != "" && rest != "Run" {
			out.Println(screen.Plain, "  title: "+screen.Line(a.Title))
		}
	} else {
		out.Quote(screen.Bold, cmp.Or(a.Title, a.Tool))
	}
	if a.Dir != "" {
		out.Println(screen.Plain, "  in: "+screen.Line(a.Dir))
	}
	for _, path := range a.Paths {
		if !slices.ContainsFunc(a.Diffs, func(d contracts.Diff) bool { return d.Path == path }) {
			out.Println(screen.Plain, "  path: "+screen.Line(path))
		}
	}
	if input := besidesPlan(a); len(a.Diffs) == 0 && a.Command == "" && input != "" {
		out.Println(screen.Plain, "  input: "+string(input))
	}
	out.Quote(screen.Plain, a.Plan)
	for _, file := range linediff.Files(a.Diffs) {
		diff(out, file)
	}
	if a.Cut {
		out.Println(screen.Red, "  This is not all of it"+whole(a.Whole))
	}
}

// besidesPlan returns a call's input without the field that only repeats its plan.
func besidesPlan(a contracts.Action) contracts.Value {
	var fields map[string]contracts.Value
	if a.Plan == "" || a.Input.Decode(&fields) != nil {
		return a.Input
	}
	maps.DeleteFunc(fields, func(_ string, value contracts.Value) bool {
		var text string
		return value.Decode(&text) == nil && text == a.Plan
	})
	if len(fields) == 0 {
		return ""
	}
	rest, _ := contracts.ValueOf(fields) // They were JSON.
	return rest
}

// sender names who sent a message. Those that Belay queues have only an origin.
func sender(actor string, origin contracts.Origin) string {
	return cmp.Or(actor, map[contracts.Origin]string{contracts.OriginAgent: "an agent", contracts.OriginSchedule: "a schedule"}[origin])
}

func message(m contracts.Message) string {
	text := strings.TrimSuffix(m.Text, "\n")
	for _, a := range m.Attachments {
		text += "\n[attached: " + cmp.Or(a.Name, a.Object) + "]"
	}
	return text
}

func plan(entries []contracts.PlanEntry) (text string) {
	for _, step := range entries {
		text += fmt.Sprintf("[%s] %s\n", step.Status, screen.Line(step.Text))
	}
	return text
}

func whole(b *contracts.Blob) string {
	if b == nil {
		return ""
	}
	return fmt.Sprintf(" (all %d bytes: belay blob %s)", b.Size, b.Object)
}

func tone(good bool) screen.Style {
	if good {
		return screen.Green
	}
	return screen.Red
}

func clause(lead, value string) string {
	if value == "" {
		return ""
	}
	return lead + value
}
