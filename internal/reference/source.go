package reference

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Source is what a package's source says and reflection cannot: its comments and its constants.
type Source struct {
	tb        testing.TB
	dir       string
	Files     []*ast.File
	Decls     []Decl
	constants map[string]Decl
}

// Decl is a top-level type, constant, variable or function.
type Decl struct {
	Name string
	// Doc is its own comment, and Group that of the parenthesised block that it is in.
	Doc, Group string
	// Type is a type's definition, or a constant's type. Value is what a function of one statement returns.
	Type, Value ast.Expr
	Kind        token.Token
}

// Read parses the package in dir, which is relative to the repository, without its tests.
func Read(tb testing.TB, dir string) *Source {
	tb.Helper()
	s := &Source{tb: tb, dir: dir, constants: map[string]Decl{}}
	names, err := filepath.Glob(filepath.Join(Root(tb), dir, "*.go"))
	require.NoError(tb, err)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments|parser.SkipObjectResolution)
		require.NoError(tb, err)
		s.Files = append(s.Files, file)
		for _, decl := range file.Decls {
			s.Decls = append(s.Decls, declsOf(decl)...)
		}
	}
	for _, d := range s.Constants("") {
		s.constants[d.Name] = d
	}
	return s
}

func declsOf(decl ast.Decl) (all []Decl) {
	if f, ok := decl.(*ast.FuncDecl); ok {
		d := Decl{Name: f.Name.Name, Doc: Prose(f.Doc), Kind: token.FUNC}
		if f.Body != nil && len(f.Body.List) == 1 {
			if result, ok := f.Body.List[0].(*ast.ReturnStmt); ok && len(result.Results) == 1 {
				d.Value = result.Results[0]
			}
		}
		return []Decl{d}
	}
	block := decl.(*ast.GenDecl)
	for _, spec := range block.Specs {
		d := Decl{Doc: Prose(block.Doc), Kind: block.Tok}
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			d.Name, d.Type = spec.Name.Name, spec.Type
		case *ast.ValueSpec:
			d.Name, d.Type = spec.Names[0].Name, spec.Type
			if len(spec.Values) > 0 {
				d.Value = spec.Values[0]
			}
			if block.Lparen.IsValid() {
				d.Doc, d.Group = Prose(spec.Doc), d.Doc
			}
			if d.Doc == "" && len(all) > 0 && mentions(all[len(all)-1].Doc, d.Name) {
				d.Doc = all[len(all)-1].Doc
			}
		}
		all = append(all, d)
	}
	return all
}

// mentions finds the comments that also speak of the declarations below their own.
func mentions(doc, name string) bool { return slices.Contains(goName.FindAllString(doc, -1), name) }

// Decl returns the declaration of a name. A type or a value goes before a method of the same name.
func (s *Source) Decl(name string) Decl {
	s.tb.Helper()
	i := slices.IndexFunc(s.Decls, func(d Decl) bool { return d.Name == name && d.Kind != token.FUNC })
	if i < 0 {
		i = slices.IndexFunc(s.Decls, func(d Decl) bool { return d.Name == name })
	}
	require.GreaterOrEqual(s.tb, i, 0, "%s has no %s: give this test its new name or place", s.dir, name)
	return s.Decls[i]
}

// Constants returns those whose names start with prefix.
func (s *Source) Constants(prefix string) []Decl {
	return slices.DeleteFunc(slices.Clone(s.Decls), func(d Decl) bool {
		return d.Kind != token.CONST || !strings.HasPrefix(d.Name, prefix)
	})
}

var timeUnits = map[string]time.Duration{
	"time.Millisecond": time.Millisecond, "time.Second": time.Second, "time.Minute": time.Minute, "time.Hour": time.Hour,
}

// eval works out a constant. Its unit is time if it is made of times, and bytes if it has a shift.
func (s *Source) eval(e ast.Expr) (value constant.Value, unit string) {
	switch e := e.(type) {
	case *ast.BasicLit:
		return constant.MakeFromLiteral(e.Value, e.Kind, 0), ""
	case *ast.Ident:
		return s.eval(s.constants[e.Name].Value)
	case *ast.SelectorExpr:
		if d, ok := timeUnits[types.ExprString(e)]; ok {
			return constant.MakeInt64(int64(d)), "time"
		}
	case *ast.BinaryExpr:
		x, unitX := s.eval(e.X)
		y, unitY := s.eval(e.Y)
		if shift, ok := constant.Uint64Val(constant.ToInt(y)); ok && e.Op == token.SHL {
			return constant.Shift(x, e.Op, uint(shift)), "bytes"
		}
		if e.Op != token.SHL && e.Op != token.SHR {
			return constant.BinaryOp(x, e.Op, y), max(unitX, unitY)
		}
	}
	return constant.MakeUnknown(), ""
}

// Value returns a constant expression as a reader would write it, or "" if it is none.
func (s *Source) Value(e ast.Expr) string {
	value, unit := s.eval(e)
	if value.Kind() == constant.String {
		return constant.StringVal(value)
	}
	switch n, ok := constant.Int64Val(constant.ToInt(value)); {
	case !ok:
		return ""
	case unit == "time":
		return Duration(time.Duration(n))
	case unit == "bytes":
		return Size(n)
	default:
		return message.NewPrinter(language.English).Sprint(n)
	}
}

var goName = regexp.MustCompile(`\b[A-Za-z]\w+`)

// Spell puts the values of the package's constants in place of their names. It leaves
// names that are plain words, such as Default, unless they have a type.
func (s *Source) Spell(text string) string {
	return goName.ReplaceAllStringFunc(text, func(name string) string {
		d := s.constants[name]
		plain := d.Type == nil && !strings.ContainsFunc(name[1:], unicode.IsUpper)
		switch value := s.Value(d.Value); {
		case plain, value == "", value == name:
			return name
		case unicode.IsDigit(rune(value[0])):
			return value
		default:
			return Code(value)
		}
	})
}

var placeholder = regexp.MustCompile(`\{\{\w+\}\}`)

// Fill puts the value of the package's constant NAME in place of each {{NAME}}.
func (s *Source) Fill(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(name string) string {
		value := s.Value(s.Decl(strings.Trim(name, "{}")).Value)
		require.NotEmpty(s.tb, value, "%s of %s is no constant that can be worked out", name, s.dir)
		return value
	})
}

// Meaning returns a declaration's comment for a table's row, which names it already.
func (s *Source) Meaning(d Decl) string { return s.Spell(Predicate(d.Name, d.Doc)) }

// Details returns a declaration's comment without its first paragraph, which is for programmers.
func (s *Source) Details(name string) string {
	_, rest, _ := strings.Cut(s.Decl(name).Doc, "\n\n")
	return s.Spell(rest)
}

// fieldName matches each word. It takes in what shows that one names no field, as in "a Stop" or in code.
var fieldName = regexp.MustCompile("`[^`]*`|" + `\b(([Aa]n?|[Tt]he|first|JSON) )?[A-Za-z]\w+`)

// Type returns the comments of a type and of its fields, with each field under the name that a tag gives it.
func (s *Source) Type(name, tag string) (doc string, fields map[string]string) {
	d, keys := s.Decl(name), map[string]string{}
	var tagged []*ast.Field
	if t, ok := d.Type.(*ast.StructType); ok {
		tagged = slices.Clone(t.Fields.List)
	}
	tagged = slices.DeleteFunc(tagged, func(f *ast.Field) bool { return f.Tag == nil || f.Names == nil })
	for _, f := range tagged {
		keys[f.Names[0].Name], _, _ = strings.Cut(reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get(tag), ",")
	}
	spell := func(text string) string {
		return s.Spell(fieldName.ReplaceAllStringFunc(text, func(word string) string {
			return cmp.Or(Code(keys[word]), word)
		}))
	}
	fields, above := map[string]string{}, ""
	for _, f := range tagged {
		if f.Doc != nil {
			above = Prose(f.Doc)
		}
		if f.Doc != nil || mentions(above, f.Names[0].Name) {
			fields[keys[f.Names[0].Name]] = spell(above)
		}
	}
	delete(keys, name) // A type's comment begins with its name, which a field may share.
	return spell(d.Doc), fields
}

var softBreak = regexp.MustCompile(`([^\n])\n *([^\n -]|-[^ ])`)

// Prose returns a comment as Markdown, with each paragraph and each item of a list on one line.
func Prose(comment *ast.CommentGroup) string {
	text := softBreak.ReplaceAllString(strings.TrimSpace(comment.Text()), "$1 $2")
	return strings.ReplaceAll(text, "\n  - ", "\n- ")
}
