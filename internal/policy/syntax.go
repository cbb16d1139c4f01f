package policy

import (
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	setsVariable = "it sets a variable, which can change what runs"
	evaluates    = "it evaluates a variable, which can hold a command"
)

var (
	lowerCase = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
	// zsh ties path to PATH, and some settings are spelled in lower case.
	setting = regexp.MustCompile(`^npm_|(path|proxy)$`)
)

// isScratch says that no program is known to heed a variable.
func isScratch(name string) bool { return lowerCase.MatchString(name) && !setting.MatchString(name) }

// visit adds the steps of one node.
func (f frame) visit(node syntax.Node) bool {
	switch node := node.(type) {
	case *syntax.Stmt:
		if call, ok := node.Cmd.(*syntax.CallExpr); ok {
			f.call(call, node.Redirs)
		} else if node.Cmd == nil {
			f.doubt(node, "it is a redirect with no command")
		}
	case *syntax.Redirect:
		f.redirect(node)
	case *syntax.ForClause, *syntax.WhileClause:
		return f.loop(node)
	case *syntax.FuncDecl:
		f.doubt(node, "it defines a function, which can change what runs")
		f.repeats = true
		syntax.Walk(node.Body, f.visit)
		return false
	case *syntax.WordIter:
		if !isScratch(node.Name.Value) {
			f.doubt(node, setsVariable)
		}
	case *syntax.DeclClause:
		f.add(step{text: excerpt(f.source, node), words: []word{{text: node.Variant.Value, exact: true}, {many: true}}, doubt: setsVariable})
	case *syntax.TimeClause, *syntax.TestClause:
		f.doubt(node, "it is shell syntax that no command rule can name")
	}
	return true
}

func (f frame) doubt(node syntax.Node, why string) {
	f.add(step{text: excerpt(f.source, node), doubt: why})
}

// loop walks a loop anew, unless it is known already that what is in it repeats.
func (f frame) loop(node syntax.Node) (descend bool) {
	if f.repeats {
		return true
	}
	f.repeats = true
	syntax.Walk(node, f.visit)
	return false
}

func (f frame) call(call *syntax.CallExpr, redirects []*syntax.Redirect) {
	var c command
	for _, assign := range call.Assigns {
		name := assign.Name.Value + "="
		value := spell(f.source, assign.Value)
		plain := excerpt(f.source, assign) == name || strings.HasPrefix(excerpt(f.source, assign), name) && assign.Value != nil
		c.env = append(c.env, word{text: name + value.text, exact: value.exact && plain, prefix: name + value.prefix})
		if !plain && !assign.Append {
			f.opaque(excerpt(f.source, assign), evaluates)
		}
	}
	for _, arg := range call.Args {
		c.words = append(c.words, spell(f.source, arg))
	}
	for _, r := range redirects {
		if r.Hdoc != nil {
			c.input = spell(f.source, r.Hdoc).text
		} else if r.Op == syntax.WordHdoc {
			c.input = spell(f.source, r.Word).text
		}
	}
	if len(c.words) == 0 {
		f.doubt(call, setsVariable)
		return
	}
	f.run(c)
}

var descriptor = regexp.MustCompile(`^(\d+-?|-)$`)

func (f frame) redirect(r *syntax.Redirect) {
	target := spell(f.source, r.Word)
	kinds := []string{kindEdit}
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc, syntax.WordHdoc:
		return
	case syntax.DplIn, syntax.DplOut:
		if target.exact && descriptor.MatchString(target.text) {
			return
		}
	case syntax.RdrIn:
		kinds = []string{kindRead}
	case syntax.RdrInOut:
		kinds = []string{kindRead, kindEdit}
	default:
	}
	// A process substitution is no file, and its commands are steps already.
	if isProcSubst(r.Word.Parts[0]) && len(r.Word.Parts) == 1 || target.is("/dev/null") {
		return
	}
	for _, kind := range kinds {
		f.redirects = append(f.redirects, step{text: r.Op.String(), kind: kind, file: &target, redirect: true, glimpsed: f.glimpsed})
	}
}
