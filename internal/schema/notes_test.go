package schema

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/fixture"
)

func TestGeneratedNotes(t *testing.T) {
	fixture.Generated(t, "notes.json", readNotes(t))
}

// declaration is a type or a constant, with its comment.
type declaration struct {
	ast.Spec
	doc *ast.CommentGroup
}

func declarations(t *testing.T) (all []declaration) {
	t.Helper()
	files, err := filepath.Glob("../../contracts/*.go")
	require.NoError(t, err)
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments|parser.SkipObjectResolution)
		require.NoError(t, err)
		for _, decl := range file.Decls {
			group, ok := decl.(*ast.GenDecl)
			if !ok {
				continue
			}
			for _, spec := range group.Specs {
				if constant, ok := spec.(*ast.ValueSpec); ok && group.Lparen.IsValid() {
					all = append(all, declaration{spec, constant.Doc})
				} else {
					all = append(all, declaration{spec, group.Doc})
				}
			}
		}
	}
	return all
}

// word returns a constant's name, type and value, if it is a typed string.
func (d declaration) word() (name, kind, value string, ok bool) {
	spec, ok := d.Spec.(*ast.ValueSpec)
	if !ok || len(spec.Values) != 1 {
		return "", "", "", false
	}
	typed, isTyped := spec.Type.(*ast.Ident)
	literal, isLiteral := spec.Values[0].(*ast.BasicLit)
	if !isTyped || !isLiteral {
		return "", "", "", false
	}
	value, err := strconv.Unquote(literal.Value)
	return spec.Names[0].Name, typed.Name, value, err == nil
}

func readNotes(t *testing.T) map[string]note {
	t.Helper()
	all, words, found := declarations(t), spellings{}, map[string]note{}
	for _, d := range all {
		if name, _, value, ok := d.word(); ok {
			words[name] = value
		}
	}
	for _, d := range all {
		if spec, ok := d.Spec.(*ast.TypeSpec); ok && spec.Name.IsExported() {
			found[spec.Name.Name] = readType(spec, d.doc, words)
		}
	}
	for _, d := range all {
		if _, kind, value, ok := d.word(); ok {
			n := found[kind]
			n.Words = append(n.Words, word{value, words.apply(prose(d.doc))})
			found[kind] = n
		}
	}
	return found
}

func readType(spec *ast.TypeSpec, doc *ast.CommentGroup, words spellings) note {
	n, names := note{Fields: map[string]string{}}, spellings{}
	var fields []*ast.Field
	if s, ok := spec.Type.(*ast.StructType); ok {
		for _, f := range s.Fields.List {
			if f.Tag != nil && len(f.Names) == 1 {
				names[f.Names[0].Name], _, _ = strings.Cut(reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get("json"), ",")
				fields = append(fields, f)
			}
		}
	}
	var above string
	for _, f := range fields {
		name := names[f.Names[0].Name]
		// One comment may speak of the fields below its own.
		if f.Doc != nil {
			above = words.apply(names.apply(prose(f.Doc)))
			n.Fields[name] = above
		} else if strings.Contains(above, "`"+name+"`") {
			n.Fields[name] = above
		}
	}
	delete(names, spec.Name.Name)
	n.Text = words.apply(names.apply(prose(doc)))
	return n
}

func prose(doc *ast.CommentGroup) string { return strings.Join(strings.Fields(doc.Text()), " ") }

// spellings give what a name in Go is on the wire.
type spellings map[string]string

var exported = regexp.MustCompile(`\b[A-Z]\w+`)

func (s spellings) apply(text string) string {
	return exported.ReplaceAllStringFunc(text, func(name string) string {
		if spelling, ok := s[name]; ok {
			return "`" + spelling + "`"
		}
		return name
	})
}
