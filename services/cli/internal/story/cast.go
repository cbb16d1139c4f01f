package story

import (
	"fmt"

	"github.com/belay-run/belay/contracts"
)

// Cast is who is who among a family's children, by id.
type Cast map[string]contracts.Child

// CastOf starts a cast from a thread's state.
func CastOf(children []contracts.Child) Cast {
	cast := Cast{}
	for _, c := range children {
		cast[c.Child] = c
	}
	return cast
}

// See keeps each child's place and outcome up to date.
func (cast Cast) See(e contracts.Event) {
	c := cast[e.Child]
	switch d := e.Data.(type) {
	case *contracts.ChildCreated:
		c = contracts.Child{Child: e.Child, Parent: d.Parent, Kind: d.Kind, Title: d.Title, Agent: d.Agent}
	case *contracts.ChildResumed:
		c.Outcome = ""
	case *contracts.ChildEnded:
		c.Outcome = d.Outcome
	default:
		return
	}
	cast[e.Child] = c
}

// Within reports whether child is top or under it. The root's id is empty.
func (cast Cast) Within(child, top string) bool {
	for child != top && child != "" {
		child = cast[child].Parent
	}
	return child == top
}

// AtWork reports whether any child has yet to end.
func (cast Cast) AtWork() bool {
	for _, c := range cast {
		if c.Outcome == "" {
			return true
		}
	}
	return false
}

// Asker is a clause that says which child asks, or nothing for the root.
func (cast Cast) Asker(child string) string {
	if child == "" {
		return ""
	}
	c := cast[child]
	return fmt.Sprintf(", for %s %s (%s)", noun(c.Kind), child, about(c.Agent, c.Title))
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

func noun(kind contracts.ChildKind) string {
	if kind == contracts.ChildNative {
		return "subagent"
	}
	return "task"
}

// about quotes the title, because an agent chose it.
func about(agent, title string) string {
	return fmt.Sprintf("%s: %q", agent, contracts.Abridge(title, 60))
}
