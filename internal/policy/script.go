package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxCommand is the longest command that is read.
	maxCommand = 32 << 10
	// maxDepth bounds wrappers within wrappers, and maxWork the bytes that are
	// read again inside them. The parser bounds the nesting of syntax.
	maxDepth = 16
	maxWork  = 8 * maxCommand
)

// reader collects the steps of one command.
type reader struct {
	steps     []step
	redirects []step
	places    places
	work      int
}

// frame is a script that is being read, and how it came to be run.
type frame struct {
	*reader
	source string
	depth  int
	// glimpsed is set inside a wrapper that allow rules do not see through.
	glimpsed bool
	// repeats is set in loops and functions.
	repeats bool
}

func readCommand(call Call) []step {
	f := frame{reader: &reader{places: startIn(call)}}
	if len(call.Command) > maxCommand {
		f.opaque(call.Command, "the command is longer than 32 KiB")
	}
	f.script(call.Command[:min(len(call.Command), maxCommand)])
	return f.places.settle(f.steps, f.redirects, call.Workspace)
}

func (f frame) add(s step) {
	s.kind, s.glimpsed = kindExecute, s.glimpsed || f.glimpsed
	f.steps = append(f.steps, s)
}

func (f frame) opaque(text, why string) {
	f.steps = append(f.steps, step{text: text, kind: kindExecute, opaque: true, doubt: why})
}

func (f frame) script(source string) {
	before := len(f.steps)
	stmts, err := f.parse(source)
	if err != nil {
		f.opaque(source, "it does not parse: "+err.Error())
		f.salvage(source)
	} else if strange := outsideSubset(source, stmts); strange != "" {
		f.opaque(strange, "shells may read it differently, or run what it expands to")
		f.salvage(source)
	}
	if !f.glimpsed && !slices.ContainsFunc(f.steps[before:], func(s step) bool { return !s.glimpsed }) {
		f.opaque(source, "there is no command")
	}
}

// parse reads statements up to the first error, as a shell runs them.
func (f frame) parse(source string) (stmts []*syntax.Stmt, err error) {
	f.source = source
	parser := syntax.NewParser(syntax.KeepComments(true))
	for stmt, failure := range parser.StmtsSeq(strings.NewReader(source)) {
		if err = cmp.Or(err, failure); err == nil {
			stmts = append(stmts, stmt)
		}
	}
	// A here-document is filled in after its statement has been handed over.
	for _, stmt := range stmts {
		syntax.Walk(stmt, f.visit)
	}
	return stmts, err
}

var (
	separator = regexp.MustCompile("[;&|()`\n]")
	keywords  = regexp.MustCompile(`^(\s*(if|then|elif|else|while|until|do|[{!])\s)+`)
)

// salvage looks for denied commands in a script that is not understood. It
// heeds no quotes, and reads each continuation both as one and as a line's end.
func (f frame) salvage(source string) {
	f.glimpsed = true
	seen := map[string]bool{}
	for _, piece := range separator.Split(source+"\n"+strings.ReplaceAll(source, "\\\n", ""), -1) {
		if seen[piece] {
			continue
		}
		seen[piece] = true
		piece = keywords.ReplaceAllString(piece, "")
		for _, closing := range []string{"", `'`, `"`} {
			if _, err := f.parse(piece + closing); err == nil {
				break
			}
		}
	}
}
