package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// ToolKinds are the kinds of call that ACP knows.
var ToolKinds = []string{"read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"}

// Rule is one rule of the policy. It applies where all its conditions hold.
type Rule struct {
	// Name stands for the rule in the audit.
	Name string `yaml:"name,omitempty"`
	// Decision is allow, ask or deny.
	Decision string `yaml:"decision"`
	Reason   string `yaml:"reason,omitempty"`

	Project string `yaml:"project,omitempty"`
	Agent   string `yaml:"agent,omitempty"`
	Tool    string `yaml:"tool,omitempty"`
	// Kind is one of ToolKinds.
	Kind string `yaml:"kind,omitempty"`
	// Path is a glob, which is absolute or relative to the workspace.
	Path string `yaml:"path,omitempty"`
	// Command is what ParseCommand reads.
	Command string `yaml:"command,omitempty"`
}

func (a *Approval) readRules(v value) error {
	named := map[string]int{}
	return list(&a.Rules, "[{decision: allow, kind: read}]", func(r *Rule) reader {
		return func(v value) error {
			if err := r.read(v); err != nil {
				return err
			}
			if first, taken := named[r.Name]; taken && r.Name != "" {
				return v.errorf("the rule on line %d has the same name: give each its own, so that the audit can tell them apart", first)
			}
			named[r.Name] = v.line
			return nil
		}
	})(v)
}

func (r *Rule) read(v value) error {
	err := v.section(keys{
		"name":     text(&r.Name),
		"decision": oneOf(&r.Decision, "allow", "ask", "deny"),
		"reason":   text(&r.Reason),
		"project":  name(&r.Project, "project"),
		"agent":    name(&r.Agent, "agent"),
		"tool":     r.readTool,
		"kind":     oneOf(&r.Kind, ToolKinds...),
		"path":     r.readPath,
		"command":  r.readCommand,
	})
	if err == nil {
		err = v.entries(refuseBlank)
	}
	switch {
	case err != nil:
		return err
	case r.Decision == "":
		return v.errorf("the rule has no decision: add `decision:` with allow, ask or deny")
	case r.Command != "" && r.Path != "":
		return v.errorf("a command's arguments are not matched as paths: put `command` and `path` in rules of their own")
	case r.Command != "" && r.Kind != "" && r.Kind != "execute":
		return v.errorf("a call of kind %s has no command: remove `kind` or `command`", r.Kind)
	case r.Path != "" && r.Kind == "execute" && r.Decision == "allow":
		return v.errorf("a path never allows a command: give `command` instead")
	}
	return nil
}

// refuseBlank keeps a condition that was left empty from widening its rule.
func refuseBlank(key string, entry value) error {
	if key != "name" && key != "reason" && (isNull(entry.node) || entry.word() == "") {
		return entry.errorf("this is empty: give it a value, or remove the key")
	}
	return nil
}

// pasted are what word processors make of quotes, dashes and spaces. A deny
// rule with one of them would look right and never match.
const pasted = "“”‘’–—\u00a0\u202f\u200b\ufeff"

// condition reads text that is compared with a call.
func condition(to *string, v value) error {
	if err := text(to)(v); err != nil {
		return err
	}
	if *to = strings.TrimSpace(*to); strings.ContainsAny(*to, pasted) {
		return v.mismatch("it with straight quotes, hyphens and plain spaces")
	}
	return nil
}

func (r *Rule) readTool(v value) error {
	if err := condition(&r.Tool, v); err != nil {
		return err
	}
	if strings.Contains(r.Tool, "*") {
		return v.mismatch("one tool's whole name")
	}
	return nil
}

var backslashed = regexp.MustCompile(`\\([\w.]|\*\*)`)

func (r *Rule) readPath(v value) error {
	if err := condition(&r.Path, v); err != nil {
		return err
	}
	switch {
	case !doublestar.ValidatePattern(r.Path):
		return v.mismatch("a glob such as src/**/*.go, with each [ and { closed")
	case strings.HasPrefix(r.Path, "~"), strings.HasPrefix(r.Path, "$"):
		return v.mismatch("an absolute path, or a glob such as /**/.ssh/**, as ~ and variables differ from node to node")
	case backslashed.MatchString(r.Path):
		return v.mismatch("a glob with forward slashes")
	case slices.Contains(strings.Split(r.Path, "/"), ".."):
		return v.mismatch("a glob without .., which is absolute if it points outside the workspace")
	}
	return nil
}

func (r *Rule) readCommand(v value) error {
	if err := condition(&r.Command, v); err != nil {
		return err
	}
	if r.Command == "" {
		return refuseBlank("command", v)
	}
	if _, err := ParseCommand(r.Command); err != nil {
		return v.mismatch(err.Error())
	}
	return nil
}

// CommandPattern is a rule's command, without its quoting.
type CommandPattern struct {
	// Env holds the assignments before the program, as NAME=value.
	Env   []string
	Words []string
	// Open says that any arguments may follow.
	Open bool
}

var (
	errNotSimple  = errors.New(`one simple command such as "go test *", with a rule of its own for each part and no redirects`)
	errNotLiteral = errors.New("whole words with no expansions, and * only alone at the end; quote a character to mean it literally")
)

// ParseCommand reads a rule's command. Its error says what is wanted instead.
func ParseCommand(pattern string) (p CommandPattern, err error) {
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(pattern), "")
	if err != nil || len(file.Stmts) != 1 {
		return p, errNotSimple
	}
	stmt := file.Stmts[0]
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 || len(stmt.Redirs)+len(stmt.Comments)+len(file.Last) > 0 || stmt.Background || stmt.Negated {
		return p, errNotSimple
	}
	for _, assign := range call.Assigns {
		setTo, ok := literal(assign.Value)
		if !ok || assign.Append || assign.Array != nil || assign.Index != nil {
			return p, errNotLiteral
		}
		p.Env = append(p.Env, assign.Name.Value+"="+setTo)
	}
	for i, arg := range call.Args {
		switch word, ok := literal(arg); {
		case ok:
			p.Words = append(p.Words, word)
		case arg.Lit() == "*" && i == len(call.Args)-1:
			p.Open = true
		default:
			return p, errNotLiteral
		}
	}
	return p, nil
}

var escapedByte = regexp.MustCompile(`\\.`)

// literal takes the quoting off a word, unless the shell would do more to it.
func literal(word *syntax.Word) (string, bool) {
	if word == nil {
		return "", true
	}
	plain := true
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node.(type) {
		case nil, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		default:
			plain = false
		}
		return plain
	})
	for i, part := range word.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			bare := escapedByte.ReplaceAllString(lit.Value, "_")
			plain = plain && !strings.ContainsAny(bare, "*?") && (i > 0 || !strings.HasPrefix(bare, "~"))
		}
	}
	if !plain {
		return "", false
	}
	fields, err := expand.Fields(&expand.Config{}, word)
	return strings.Join(fields, ""), err == nil && len(fields) == 1
}
