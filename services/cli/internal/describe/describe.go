// Package describe has the wording that several subcommands share: of a thread's state, and of the ways on from it.
package describe

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Absence says which node or pool a thread waits for in vain, and the ways out.
func Absence(t *session.Thread, missing contracts.Absence) string {
	orStop := ", or end the wait with " + t.Suggest("stop %s", t.Args()) + "."
	if missing.Node == "" {
		return "Waiting for pool " + missing.Pool + ", which has no live node. Start one with that execution.pool" + orStop
	}
	text := "Waiting for node " + missing.Node + ", which has the workspace and is gone. " +
		"Start it again with its data folder" + orStop
	if missing.Movable {
		text += " If it is gone for good, " + t.Suggest("recover %s", t.Name) +
			" goes on from the last checkpoint on another node."
	}
	return text
}

// UsageLimit says when a thread goes on after a usage limit, and how to try sooner.
func UsageLimit(t *session.Thread, until time.Time) string {
	return "A usage limit is reached, and the thread goes on at " + until.Local().Format(time.DateTime) + ". " +
		t.Suggest("queue resume %s", t.Args()) + " tries at once."
}

// WaysToAnswer suggests the commands that settle a request.
func WaysToAnswer(t *session.Thread, r contracts.Ask) string {
	accept := t.Suggest("answer %s %s VALUE", t.Name, r.ID)
	if r.Kind == contracts.KindApproval {
		accept = t.Suggest("approve %s %s", t.Name, r.ID)
	}
	return accept + " or " + t.Suggest("deny %s %s", t.Name, r.ID)
}

// Asker names the agent that has raised a request.
func Asker(agent, child string) string {
	if child == "" {
		return agent
	}
	return agent + " (" + child + ")"
}

// Unsaved has a line for each folder with work that the store lacks.
func Unsaved(folders ...contracts.Folder) string {
	var lines []string
	for _, f := range folders {
		switch {
		case f.Unsaved == "":
		case f.Child == "":
			lines = append(lines, fmt.Sprintf("on node %s: %s", f.Node, f.Unsaved))
		default:
			lines = append(lines, fmt.Sprintf("on node %s, in the checkout of %s: %s", f.Node, f.Child, f.Unsaved))
		}
	}
	return strings.Join(lines, "\n")
}

// WaysToSave are the ways out of unsaved work, of which one is to give verb --discard.
func WaysToSave(t *session.Thread, verb string) string {
	return fmt.Sprintf("Mend the cause and run %s, or give that work up with %s.",
		t.Suggest("save %s", t.Name), t.Suggest("%s %s --discard", verb, t.Name))
}

// NodeAway is a further line of advice, if err says that a node is gone from a Belay that has
// just started one. The likely cause is that another configuration gave the node another name.
func NodeAway(s *session.Session, err error) string {
	if !errors.Is(err, client.ErrNodeAway) || !s.OnDemand() {
		return ""
	}
	return "\nGive the --config that the thread ran with."
}

// Queue is a table of the messages that wait.
func Queue(queue []contracts.Queued) [][]string {
	rows := [][]string{{"MESSAGE", "LANE", "TEXT"}}
	for _, q := range queue {
		text := cmp.Or(wording.StandIn(q.Message), contracts.Abridge(q.Text, 100))
		rows = append(rows, []string{q.ID, string(q.Lane), text})
	}
	return rows
}

// Ago words the age of something, such as "3h ago".
func Ago(then time.Time) string { return Span(time.Since(then)) + " ago" }

// Span words a duration in its largest unit.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/day)
}
