package story

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/linediff"
	"github.com/belay-run/belay/internal/wording"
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
	line := wording.Gist(ask.Action)
	if ask.Kind == contracts.KindTool {
		line += " " + contracts.Abridge(string(ask.Input), 60)
	}
	if ask.Dir != "" {
		line += " (" + contracts.Abridge("in "+ask.Dir, 60) + ")"
	}
	for _, detail := range []string{strings.Join(ask.Paths, ", "), expects(ask.Schema)} {
		if detail != "" {
			line += " (" + contracts.Abridge(detail, 60) + ")"
		}
	}
	return line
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

// Action writes all that is known of what a call would do.
func Action(out *screen.Writer, a contracts.Action) {
	switch {
	case a.Host != "":
		out.Quote(screen.Bold, wording.Gist(a))
	case a.Command != "":
		out.Quote(screen.Bold, a.Command)
		// It can say how the command runs, such as outside the agent's sandbox.
		if rest := strings.Trim(strings.Replace(a.Title, a.Command, "", 1), " `"); rest != "" && rest != "Run" {
			out.Println(screen.Plain, "  title: "+screen.Line(a.Title))
		}
	default:
		out.Quote(screen.Bold, cmp.Or(a.Title, a.Tool))
	}
	if a.Dir != "" {
		out.Println(screen.Plain, "  in: "+screen.Line(a.Dir))
	}
	for _, path := range linediff.OtherPaths(a) {
		out.Println(screen.Plain, "  path: "+screen.Line(path))
	}
	if input := besidesPlan(a); len(a.Diffs) == 0 && a.Command == "" && input != "" {
		out.Println(screen.Plain, "  input: "+string(input))
	}
	out.Quote(screen.Plain, a.Plan)
	for _, file := range linediff.Files(a.Diffs) {
		diff(out, file)
	}
	if a.Cut {
		out.Println(screen.Red, "  This is not all of it"+wording.Whole(a.Whole))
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

var hunkStyles = map[byte]screen.Style{'-': screen.Red, '+': screen.Green, '@': screen.Dim}

// Patch writes a patch of git's for a terminal.
func Patch(out *screen.Writer, patch string) {
	inHunk := false
	for line := range strings.Lines(patch) {
		// A line of a file has a sign or a space before it, so it cannot pass for either of these.
		inHunk = line[0] == '@' || inHunk && !strings.HasPrefix(line, "diff ")
		style := screen.Bold
		if inHunk {
			style = hunkStyles[line[0]]
		}
		out.Println(style, strings.TrimSuffix(line, "\n"))
	}
}

// diff quotes a change to a file. Its size comes last, as the top may have scrolled away.
func diff(out *screen.Writer, file linediff.File) {
	out.Println(screen.Bold, "  file: "+screen.Line(file.Path))
	for _, line := range file.Lines {
		out.Quote(hunkStyles[line[0]], line)
	}
	out.Println(screen.Bold, "  "+file.Tally())
}

// Background has a line for each command.
func Background(commands []string) string { return lines(wording.Background(commands)) }

func lines(list []string) (text string) {
	for _, entry := range list {
		text += screen.Line(entry) + "\n"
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

// Tree returns a table's rows for the children under top, which are given oldest first.
func Tree(children []contracts.Child, top string) [][]string {
	return branches(children, top, "")
}

func branches(children []contracts.Child, parent, indent string) (rows [][]string) {
	var own []contracts.Child
	for _, c := range children {
		if c.Parent == parent {
			own = append(own, c)
		}
	}
	for i, c := range own {
		twig, stem := "├─ ", "│  "
		if i == len(own)-1 {
			twig, stem = "└─ ", "   "
		}
		rows = append(rows, []string{indent + twig + c.Child, string(c.Kind), c.Agent, Standing(c), c.Title})
		rows = append(rows, branches(children, c.Child, indent+stem)...)
	}
	return rows
}

// Standing is a child's status or its outcome. It is both if a child that has
// ended is not idle, as when a person has sent to it.
func Standing(c contracts.Child) string {
	standing := string(c.Outcome)
	switch {
	case !c.ResumesAt.IsZero():
		standing = "waiting out a usage limit"
	case c.Outcome == "":
		standing = string(c.Status)
	case c.Status != contracts.StatusIdle:
		standing += ", now " + string(c.Status)
	}
	if c.Queued > 0 && c.Status != contracts.StatusStarting {
		standing += fmt.Sprintf(", %d queued", c.Queued)
	}
	if c.Held {
		standing += ", held"
	}
	return standing
}
