package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"

	"github.com/belay-run/belay/e2e/internal/overlay"
)

// chosen is the environment variable that names the fault to switch on.
const chosen = "BELAY_PLANTED"

// switches plants the faults in one build, each behind a switch, as to compile and link takes
// longer than to catch most of them. A function with a fault begins
//
//	if planted7 { return func() error { /* its body, with the fault */ }() }
func switches(root string, faults []fault) (*overlay.Overlay, error) {
	source := overlay.New()
	var misfits []error
	for n, f := range faults {
		if err := addSwitch(source, root, f, fmt.Sprint("planted", n)); err != nil {
			misfits = append(misfits, fmt.Errorf("the fault %q no longer fits: %w", f.name, err))
		}
	}
	return source, errors.Join(misfits...)
}

func addSwitch(source *overlay.Overlay, root string, f fault, name string) error {
	at, err := source.Find(filepath.Join(root, f.in), f.sound)
	if err != nil {
		return err
	}
	text, positions := source.Text(at.File), token.NewFileSet()
	file, err := parser.ParseFile(positions, at.File, text, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	offset := func(p token.Pos) int { return int(p - file.FileStart) }
	insert := func(p token.Pos, format string, args ...any) {
		source.Replace(overlay.Place{File: at.File, From: offset(p), To: offset(p)}, fmt.Sprintf(format, args...))
	}
	i := slices.IndexFunc(file.Decls, func(d ast.Decl) bool {
		fn, ok := d.(*ast.FuncDecl)
		return ok && fn.Body != nil && offset(fn.Body.Pos()) < at.From && at.To <= offset(fn.End())
	})
	if i < 0 {
		return fmt.Errorf("%#q is not inside a function: plant the fault where that is used", f.sound)
	}
	fn := file.Decls[i].(*ast.FuncDecl)

	body := text[offset(fn.Body.Pos()):at.From] + f.broken + text[at.To:offset(fn.End())]
	call := fmt.Sprintf("func() %s(); return", body)
	if results := fn.Type.Results; results != nil {
		call = fmt.Sprintf("return func() %s %s()", text[offset(results.Pos()):offset(results.End())], body)
	}
	// With the line directives, the compiler names a fault that does not compile, and a stack
	// trace has the true lines of the rest.
	line := positions.Position(fn.Body.Lbrace).Line
	insert(fn.Body.Lbrace+1, "/*line the fault %q:1*/ if %s { %s }; /*line %s:%d*/",
		f.name, name, call, filepath.Base(at.File), line)
	insert(file.Name.End(), `; import %sos "os"`, name)
	insert(file.FileEnd, "var %[1]s = %[1]sos.Getenv(%q) == %q\n", name, chosen, f.name)
	return nil
}
