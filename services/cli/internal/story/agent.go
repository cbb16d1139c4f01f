package story

import (
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// describeAgent is the part of describe for the agent's settings, and what it waits for.
func describeAgent(e contracts.Event) entry {
	switch d := e.Data.(type) {
	case *contracts.ModelWaiting:
		return entry{news, screen.Yellow, wording.Waiting(d.Cause) + clause(": ", d.Detail), ""}
	case *contracts.AgentBackground:
		if len(d.Commands) == 0 {
			return entry{background, screen.Dim, "nothing is left in the background", ""}
		}
		return entry{news, screen.Dim, "in the background", Background(d.Commands)}
	case *contracts.ThreadConfigured:
		return entry{news, screen.Bold, "settings are now " + wording.Settings(d.Settings) + clause(": ", d.Reason), ""}
	case *contracts.ThreadTitled:
		return entry{background, screen.Dim, fmt.Sprintf("titled %q", d.Title), ""}
	case *contracts.SessionChanged:
		if d.Cleared {
			return entry{news, screen.Bold, wording.Session(d), ""}
		}
		return entry{background, screen.Dim, wording.Session(d), ""}
	default:
		return describeFamily(e)
	}
}

func runEnded(d *contracts.RunEnded) entry {
	head := "run " + wording.Outcome(d.Outcome, d.Cause)
	switch {
	case d.Outcome == contracts.RunPaused:
		return entry{news, screen.Yellow, head + ": the agent has no process until there is an answer", ""}
	case !d.ResumesAt.IsZero():
		return entry{news, screen.Yellow, head + ": the thread goes on by itself at " + d.ResumesAt.Local().Format(time.DateTime+" MST"), d.Error}
	}
	return entry{background, tone(d.Outcome == contracts.RunCompleted), head, d.Error}
}

func runUsage(u *contracts.Usage) entry {
	if u == nil {
		return entry{}
	}
	return entry{news, screen.Dim, "usage: " + wording.Usage(*u), ""}
}

// Background has a line for each command.
func Background(commands []string) (text string) {
	for _, command := range commands {
		text += screen.Line(contracts.Abridge(command, 200)) + "\n"
	}
	return text
}

// Offer returns a table's rows for what an agent can do. A row may lack its value.
func Offer(o *contracts.Offer) [][]string {
	if o == nil {
		return nil
	}
	commands := make([]string, len(o.Commands))
	for i, c := range o.Commands {
		commands[i] = "/" + c.Name
	}
	models := brief(o.Models)
	if o.AnyModel {
		models = strings.TrimPrefix(models+", or any that its provider has", ", or ")
	}
	var modes string
	if o.CanPlan { // No other can be chosen.
		modes = brief(o.Modes)
	}
	return [][]string{{"models", models}, {"efforts", brief(o.Efforts)}, {"modes", modes}, {"commands", brief(commands)}}
}

func brief(names []string) string {
	const most = 12
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more (--json has all)", strings.Join(names[:most], ", "), len(names)-most)
}
