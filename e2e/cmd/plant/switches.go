package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"

	"github.com/belay-run/belay/e2e/internal/overlay"
)

// chosen is the environment variable that names the fault to switch on.
const chosen = "BELAY_PLANTED"

// switches returns edits that plant all the faults in one build, each behind a switch. To
// compile and link takes longer than to catch most of them. A function with a fault begins
//
//	if planted7 { return func() error { /* its body, with the fault */ }() }
func switches(root string, faults []fault) (edits []overlay.Edit, err error) {
	imported := map[string]bool{}
	for n, f := range faults {
		sound, fn, err := find(root, f)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		if !imported[f.File] {
			imported[f.File] = true
			edits = append(edits, overlay.Edit{File: f.File, Old: fn.clause, New: fn.clause + "import plantedos \"os\"\n"})
		}
		call := fmt.Sprintf("func() %s %s()", fn.results, strings.Replace(sound, f.Old, f.New, 1))
		if fn.results == "" {
			call += "; return"
		} else {
			call = "return " + call
		}
		edits = append(edits,
			overlay.Edit{File: f.File, Old: fn.head, New: fmt.Sprintf("%s\nif planted%d { %s }\n", fn.head, n, call)},
			overlay.Edit{File: f.File, New: fmt.Sprintf("\nvar planted%d = plantedos.Getenv(%q) == %q\n", n, chosen, f.name)},
		)
	}
	return edits, nil
}

// function is the text of one: the clause of its package, all up to its opening brace, and its results.
type function struct{ clause, head, results string }

// find returns the function that a fault is in, with its body.
func find(root string, f fault) (body string, fn function, err error) {
	// An edit that changes nothing checks that the text is there once.
	path := filepath.Join(root, f.File)
	texts, err := overlay.Apply([]overlay.Edit{{File: path, Old: f.Old, New: f.Old}})
	if err != nil {
		return "", fn, err
	}
	source := texts[path]
	file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.SkipObjectResolution)
	if err != nil {
		return "", fn, err
	}
	text := func(from, to token.Pos) string { return source[from-file.FileStart : to-file.FileStart] }
	for _, declaration := range file.Decls {
		if d, ok := declaration.(*ast.FuncDecl); ok && strings.Contains(text(d.Body.Pos(), d.Body.End()), f.Old) {
			fn = function{clause: "package " + file.Name.Name + "\n", head: text(d.Pos(), d.Body.Lbrace+1)}
			if results := d.Type.Results; results != nil {
				fn.results = text(results.Pos(), results.End())
			}
			return text(d.Body.Pos(), d.Body.End()), fn, nil
		}
	}
	return "", fn, fmt.Errorf("%q is not inside a function of %s: plant the fault where that is used", f.Old, f.File)
}
