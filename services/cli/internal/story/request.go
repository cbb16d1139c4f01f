package story

import (
	"fmt"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// Ask writes all that a request asks, and what can answer it.
func Ask(out *screen.Writer, ask contracts.Ask) {
	if ask.Kind == contracts.KindQuestion {
		ask.Input = "" // It repeats the question and the choices.
	}
	Action(out, ask.Action)
	if ask.Plan != "" {
		out.Println(screen.Bold, "  To allow this approves the plan, and ends plan mode.")
	}
	if expected := expects(ask.Schema); expected != "" {
		out.Println(screen.Plain, "  "+expected)
	}
}

// Brief is a request in a line or a cell.
func Brief(ask contracts.Ask) string {
	line := Gist(ask.Action)
	if ask.Kind == contracts.KindTool {
		line += " " + contracts.Abridge(string(ask.Input), 60)
	}
	for _, detail := range []string{clause("in ", ask.Dir), strings.Join(ask.Paths, ", "), expects(ask.Schema)} {
		if detail != "" {
			line += " (" + contracts.Abridge(detail, 60) + ")"
		}
	}
	return line
}

// Deadline words the time at which a request expires, if it has one yet.
func Deadline(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return " until " + at.Local().Format(time.DateTime)
}

// expects words a schema, unless any text will do.
func expects(schema contracts.Value) string {
	var simple struct{ Enum []contracts.Value }
	switch {
	case schema == "", schema == `{"type":"string"}`:
		return ""
	case schema.Decode(&simple) != nil || len(simple.Enum) == 0:
		return "schema: " + string(schema)
	}
	choices := make([]string, len(simple.Enum))
	for i, choice := range simple.Enum {
		choices[i] = string(choice)
	}
	return "choices: " + strings.Join(choices, ", ")
}

func pending(d *contracts.RequestPending) entry {
	wants := map[contracts.RequestKind]string{contracts.KindQuestion: "an answer", contracts.KindTool: "a tool's result"}[d.Kind]
	if wants == "" {
		wants = string(d.Kind)
	}
	return entry{background, screen.Yellow, d.ID + " asks for " + wants + Deadline(d.ExpiresAt) + rule(d.Rule) + clause(": ", d.Reason), ""}
}

func settled(d *contracts.RequestSettled) entry {
	head := d.Request + " " + string(d.Outcome) + clause(" by ", d.By) + rule(d.Rule)
	if d.Grant != nil {
		head += fmt.Sprintf(", remembered for the %s as %s", d.Grant.Scope, d.Grant.ID)
	}
	good := d.Outcome == contracts.RequestAllowed || d.Outcome == contracts.RequestAnswered
	return entry{news, tone(good), head + clause(": ", d.Reason), string(d.Value)}
}

func rule(name string) string {
	if name == "" {
		return ""
	}
	return " (" + name + ")"
}
