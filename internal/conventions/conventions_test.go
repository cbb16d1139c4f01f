package conventions

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Whatever can be imported is a promise. The services' entry packages are for `belay up`.
func TestOnlyWhatTheDocsOfferCanBeImported(t *testing.T) {
	var importable []string
	eachFile(t, func(name string, file *ast.File, _ *token.FileSet) {
		dir := path.Dir(name)
		if isProduct(name) && file.Name.Name != "main" && !slices.Contains(strings.Split(dir, "/"), "internal") {
			importable = append(importable, dir)
		}
	})
	slices.Sort(importable)
	require.Equal(t, []string{
		"contracts", "pkg/client",
		"services/approval", "services/cli", "services/dispatch", "services/execution", "services/projection",
	}, slices.Compact(importable), "put a new package under an internal folder")
}

func TestNoStatementHidesInACondition(t *testing.T) {
	forbid(t, isProduct, hidesStatement, "give the statement a line of its own")
}

// The linter forbids time.Sleep, and this is the same by another name.
func TestNoTestWaitsOnABareTimer(t *testing.T) {
	isTest := func(name string) bool { return strings.HasSuffix(name, "_test.go") }
	forbid(t, isTest, waitsOnTimer, "wait for an event, or if time is the input, use package clocktest")
}

func TestTheRulesFindWhatTheyForbid(t *testing.T) {
	for statement, want := range map[string]bool{
		`if f(); ok {}`:                                            true,
		`if n++; n > 1 {}`:                                         true,
		`if a = f(); a {}`:                                         true,
		`if a {} else if b, c = f(); c {}`:                         true,
		`switch a += 1; {}`:                                        true,
		`if a := f(); a {}`:                                        false,
		`if a, err = f(); err != nil {}`:                           false,
		`if b.err = f(); b.err != nil {}`:                          false,
		`<-time.After(d)`:                                          true,
		`select { case <-time.After(d): f() }`:                     true,
		`select { case <-time.After(d): case <-c: }`:               false,
		`select { case <-c: <-time.After(d); case <-ctx.Done(): }`: true,
		`<-c`: false,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func _() {"+statement+"}", 0)
		require.NoError(t, err)
		assert.Equal(t, want, len(find(file, hidesStatement))+len(find(file, waitsOnTimer)) > 0, statement)
	}
}

// hidesStatement lets a condition declare what it tests, or assign an error, a refusal or an ok.
func hidesStatement(node ast.Node) bool {
	var first ast.Stmt
	switch s := node.(type) {
	case *ast.IfStmt:
		first = s.Init
	case *ast.SwitchStmt:
		first = s.Init
	}
	assignment, ok := first.(*ast.AssignStmt)
	if !ok {
		return first != nil
	}
	return assignment.Tok != token.DEFINE && !slices.ContainsFunc(assignment.Lhs, func(target ast.Expr) bool {
		name := types.ExprString(target)
		return slices.Contains([]string{"err", "no", "ok"}, name[strings.LastIndex(name, ".")+1:])
	})
}

func waitsOnTimer(node ast.Node) bool {
	isTimer := func(s ast.Stmt) bool {
		alone, ok := s.(*ast.ExprStmt)
		return ok && strings.HasPrefix(types.ExprString(alone.X), "<-time.After(")
	}
	switch s := node.(type) {
	case *ast.BlockStmt:
		return slices.ContainsFunc(s.List, isTimer)
	case *ast.CaseClause:
		return slices.ContainsFunc(s.Body, isTimer)
	case *ast.CommClause:
		return slices.ContainsFunc(s.Body, isTimer)
	case *ast.SelectStmt:
		return len(s.Body.List) == 1 && isTimer(s.Body.List[0].(*ast.CommClause).Comm)
	}
	return false
}

func isProduct(name string) bool {
	return !strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "e2e/")
}

func forbid(t *testing.T, applies func(name string) bool, breaks func(ast.Node) bool, remedy string) {
	t.Helper()
	checked := 0
	eachFile(t, func(name string, file *ast.File, positions *token.FileSet) {
		if !applies(name) {
			return
		}
		checked++
		for _, node := range find(file, breaks) {
			t.Errorf("%s: %s", positions.Position(node.Pos()), remedy)
		}
	})
	require.NotZero(t, checked)
}

func find(file *ast.File, matches func(ast.Node) bool) []ast.Node {
	return slices.DeleteFunc(slices.Collect(ast.Preorder(file)), func(node ast.Node) bool { return !matches(node) })
}

// eachFile visits the repository's Go files, whatever their build tags.
func eachFile(t *testing.T, visit func(name string, file *ast.File, positions *token.FileSet)) {
	t.Helper()
	repository, positions := os.DirFS("../.."), token.NewFileSet()
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err != nil:
			return err
		case entry.IsDir() && (base == "testdata" || base == "node_modules" || name != "." && base[0] == '.'):
			return fs.SkipDir
		case path.Ext(name) != ".go":
			return nil
		}
		source, err := fs.ReadFile(repository, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
		if err == nil {
			visit(name, file, positions)
		}
		return err
	}))
}
