package policy

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
)

// reach is how certain it is that a deny or ask rule applies.
type reach int

const (
	never reach = iota
	perhaps
	surely
)

type rule struct {
	config.Rule
	// label names the rule in verdicts.
	label   string
	command commandPattern
	glob    glob
}

func newRule(r config.Rule, position int) rule {
	label := r.Name
	// A rule that passed for the default would lose its hold over grants.
	if label == "" || label == Default {
		label = fmt.Sprintf("rule %d (%s)", position, describe(r))
	}
	return rule{Rule: r, label: contracts.Abridge(label, maxText), command: newCommandPattern(r.Command), glob: newGlob(r.Path)}
}

func describe(r config.Rule) string {
	words := []string{r.Decision}
	for _, field := range [][2]string{
		{"project", r.Project}, {"agent", r.Agent}, {"tool", r.Tool}, {"kind", r.Kind}, {"path", r.Path}, {"command", r.Command},
	} {
		if field[1] != "" {
			words = append(words, field[0]+": "+field[1])
		}
	}
	return strings.Join(words, " ")
}

// covers checks the conditions that are the same for all steps of a call.
func (r *rule) covers(call Call) bool {
	return fits(r.Project, call.Project) && fits(r.Agent, call.Agent) && fits(r.Tool, call.Tool)
}

func fits(condition, value string) bool { return cmp.Or(condition, value) == value }

// allows is the strict match, for allow rules.
func (r *rule) allows(s step, workspace string) bool {
	switch {
	case s.opaque || !fits(r.Kind, s.kind):
		return false
	case s.redirect && (r.Kind == "" || r.Path == ""):
		return false
	case r.Command == "" && r.Path == "":
		return true
	case s.doubt != "":
		return false
	case r.Command != "":
		return r.Path == "" && r.command.allows(s.env, s.words)
	}
	return s.file != nil && r.glob.allows(*s.file, workspace)
}

// reaches is the wide match, for deny and ask rules.
func (r *rule) reaches(s step, workspace string) reach {
	switch {
	case !fits(r.Kind, s.kind) && (!s.redirect || r.Kind != kindExecute):
		// What cannot be read of a command may hold a redirect.
		if s.opaque && s.kind == kindExecute && (r.Kind == kindEdit || r.Kind == kindRead) {
			return perhaps
		}
		return never
	case r.Command == "" && r.Path == "":
		return surely
	case s.opaque && (r.Command == "" || s.kind == kindExecute):
		return perhaps
	case r.Command != "":
		return r.command.reaches(s.env, s.words)
	case s.file != nil:
		return r.glob.reaches(*s.file, workspace)
	}
	return never
}
