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
	f.script(call.Command[:min(len(call.Command), maxCommand)], syntax.LangBash)
	return f.places.settle(f.steps, f.redirects, call.Workspace)
}

func (f frame) add(s step) {
	s.kind, s.glimpsed = kindExecute, s.glimpsed || f.glimpsed
	f.steps = append(f.steps, s)
}

func (f frame) opaque(text, why string) {
	f.steps = append(f.steps, step{text: text, kind: kindExecute, opaque: true, doubt: why})
}

func (f frame) script(source string, language syntax.LangVariant) {
	// The parser drops these, and shells do not.
	if strings.ContainsAny(source, "\r\x00") {
		f.opaque(source, "it has a carriage return or a NUL character")
	}
	before := len(f.steps)
	if err := f.parse(source, language); err != nil {
		f.opaque(source, "it does not parse: "+err.Error())
		f.salvage(source)
	}
	if !f.glimpsed && !slices.ContainsFunc(f.steps[before:], func(s step) bool { return !s.glimpsed }) {
		f.opaque(source, "there is no command")
	}
}

// parse reads statements up to the first error, as a shell runs them.
func (f frame) parse(source string, language syntax.LangVariant) (err error) {
	f.source = source
	var stmts []*syntax.Stmt
	parser := syntax.NewParser(syntax.Variant(language), syntax.KeepComments(true))
	for stmt, failure := range parser.StmtsSeq(strings.NewReader(source)) {
		if err = cmp.Or(err, failure); err == nil {
			stmts = append(stmts, stmt)
		}
	}
	// A here-document is filled in after its statement has been handed over.
	for _, stmt := range stmts {
		syntax.Walk(stmt, f.visit)
	}
	return err
}

var (
	separator = regexp.MustCompile("[;&|()`\n]")
	keywords  = regexp.MustCompile(`^(\s*(if|then|elif|else|while|until|do|[{!])\s)+`)
)

// salvage looks for denied commands in a script that does not parse.
func (f frame) salvage(source string) {
	f.glimpsed = true
	seen := map[string]bool{}
	for _, piece := range separator.Split(source, -1) {
		if seen[piece] {
			continue
		}
		seen[piece] = true
		piece = keywords.ReplaceAllString(piece, "")
		for _, closing := range []string{"", `'`, `"`} {
			if f.parse(piece+closing, syntax.LangBash) == nil {
				break
			}
		}
	}
}
