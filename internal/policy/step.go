package policy

import (
	"cmp"
	"slices"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// The kinds of call that get special treatment.
const (
	kindExecute = "execute"
	kindEdit    = "edit"
	kindRead    = "read"
)

// fileKinds touch a file, whether or not the agent says which.
var fileKinds = []string{kindRead, kindEdit, "delete", "move"}

// step is one thing that a call does.
type step struct {
	text string
	kind string

	// words are a program and its arguments, and env the assignments before it.
	words []word
	env   []word
	// file is the path that the step touches, if it touches one.
	file *word
	// redirect marks a file that a command opens.
	redirect bool

	// doubt says why no command or path rule can allow the step.
	doubt string
	// opaque steps could do anything, and no rule at all allows them.
	opaque bool
	// glimpsed steps are there for deny and ask rules alone. Another step
	// answers for them: `sudo ls` for its `ls`, and `ls` for `env ls`.
	glimpsed bool
}

func (s step) part(decision, rule, reason string) Part {
	return Part{Text: contracts.Abridge(s.text, maxText), Decision: decision, Rule: rule, Reason: reason}
}

func kindOf(call Call) string {
	if slices.Contains(config.ToolKinds, call.ToolKind) {
		return call.ToolKind
	}
	return "other"
}

// stepsOf takes a call apart. At least one of the steps is more than glimpsed.
func stepsOf(call Call) (steps []step) {
	kind := kindOf(call)
	title := cmp.Or(call.Title, call.Tool, kind)
	if kind == kindExecute || call.Command != "" {
		steps = readCommand(call)
	}
	for _, name := range call.Paths {
		file := pathWord(name).under(call.Workspace)
		steps = append(steps, step{text: file.text, kind: kind, file: &file, glimpsed: kind == kindExecute})
	}
	switch {
	case kind == kindExecute || len(call.Paths) > 0:
	case slices.Contains(fileKinds, kind):
		steps = append(steps, step{text: title, kind: kind, file: &word{}, doubt: "the call names no path"})
	default:
		steps = append(steps, step{text: title, kind: kind})
	}
	if call.Cut {
		steps = append(steps, step{text: title, kind: kind, opaque: true, doubt: "the call is too large to be seen whole"})
	}
	return steps
}
