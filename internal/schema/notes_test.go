package schema

import (
	"go/ast"
	"go/token"
	"go/types"
	"testing"

	"github.com/belay-run/belay/internal/fixture"
	"github.com/belay-run/belay/internal/reference"
)

func TestGeneratedNotes(t *testing.T) {
	source, found := reference.Read(t, "contracts"), map[string]note{}
	for _, d := range source.Decls {
		if d.Kind == token.TYPE && ast.IsExported(d.Name) {
			text, fields := source.Type(d.Name, "json")
			found[d.Name] = note{Text: text, Fields: fields}
		}
	}
	for _, d := range source.Constants("") {
		if _, isLiteral := d.Value.(*ast.BasicLit); isLiteral && d.Type != nil {
			n := found[types.ExprString(d.Type)]
			n.Words = append(n.Words, word{source.Value(d.Value), source.Spell(d.Doc)})
			found[types.ExprString(d.Type)] = n
		}
	}
	fixture.Generated(t, "notes.json", found)
}
