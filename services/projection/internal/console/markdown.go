package console

import (
	"html"
	"html/template"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/renderer"
	htmlrenderer "github.com/yuin/goldmark/renderer/html"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// A reply past any of these is shown as plain text. The parser's work grows with the
// square of each: 6 KB that declare a wide table would take it seconds, and 300 MB.
const (
	longestMarkdown = 32 << 10
	// mostMarks counts what can open or close emphasis or a link, outside code.
	mostMarks = 2000
	// mostCells counts those that a short row leaves out, too.
	mostCells = 20_000
)

var (
	deeplyNested = regexp.MustCompile(`(?m)^(?:[ \t]*(?:>|[-+*][ \t]|\d+[.)][ \t])){100}`)
	tableRule    = regexp.MustCompile(`(?m)^[-|:> \t\r\v\f]+$`)
)

func isTooIntricate(source string) bool {
	if len(source) > longestMarkdown {
		return true
	}
	cells := 0
	for _, at := range tableRule.FindAllStringIndex(source, -1) {
		if columns := strings.Count(source[at[0]:at[1]], "|"); columns > 0 {
			rows, _, _ := strings.Cut(source[at[1]:], "\n\n")
			cells += columns * (1 + strings.Count(rows, "\n"))
			if cells > mostCells {
				return true
			}
		}
	}
	return deeplyNested.MatchString(source)
}

// marks counts down from mostMarks, and then keeps the rest from the other parsers.
type marks struct{}

var marksLeft = parser.NewContextKey()

func (marks) Trigger() []byte { return []byte("*_~[]!") }

func (marks) Parse(_ ast.Node, block text.Reader, pc parser.Context) ast.Node {
	left := pc.Get(marksLeft).(*int)
	rest, _ := block.PeekLine() // The parser may search all of it for the mark's end.
	*left -= 1 + len(rest)>>11
	if *left >= 0 {
		return nil
	}
	block.Advance(1)
	return ast.NewText()
}

// The parser knows no HTML, so an agent's tags stay text.
var converter = goldmark.New(
	goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(slices.DeleteFunc(parser.DefaultBlockParsers(), func(p util.PrioritizedValue) bool {
			return p.Value == parser.NewHTMLBlockParser()
		})...),
		parser.WithInlineParsers(slices.DeleteFunc(parser.DefaultInlineParsers(), func(p util.PrioritizedValue) bool {
			return p.Value == parser.NewRawHTMLParser()
		})...),
		parser.WithInlineParsers(util.Prioritized(marks{}, 0)),
	)),
	goldmark.WithExtensions(extension.Strikethrough,
		extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute))),
	goldmark.WithRendererOptions(htmlrenderer.WithHardWraps(), renderer.WithNodeRenderers(util.Prioritized(links{}, 1))),
)

func markdown(source string) template.HTML {
	var out strings.Builder
	left, pc := mostMarks, parser.NewContext()
	pc.Set(marksLeft, &left)
	if isTooIntricate(source) || converter.Convert([]byte(source), &out, parser.WithContext(pc)) != nil || left < 0 {
		out.Reset()
		out.WriteString(`<p class="words">` + html.EscapeString(source) + "</p>")
	}
	// Only now, because an entity can stand for such a character too.
	return template.HTML(plain(out.String())) //nolint:gosec // The converter passes on no HTML.
}

// links lead only to the web. An image is a link too, as loading one would tell
// its host that the reply was read, and whatever the agent put in its address.
type links struct{}

var web = regexp.MustCompile(`^(?i)https?://`)

func (links) RegisterFuncs(r renderer.NodeRendererFuncRegisterer) {
	for _, kind := range []ast.NodeKind{ast.KindLink, ast.KindImage, ast.KindAutoLink} {
		r.Register(kind, link)
	}
}

func link(w util.BufWriter, source []byte, node ast.Node, entering bool) (ast.WalkStatus, error) {
	var to, label []byte
	switch node := node.(type) {
	case *ast.Link:
		to = node.Destination
	case *ast.Image:
		to = node.Destination
	case *ast.AutoLink:
		to, label = node.URL(source), node.Label(source)
	}
	address := html.EscapeString(string(to))
	start, end := `<span title="`+address+`">`, "</span>"
	if web.Match(to) {
		start, end = `<a href="`+address+`" title="`+address+`" target="_blank" rel="noopener noreferrer">`, "</a>"
	}
	if entering {
		end = start + html.EscapeString(string(label))
	}
	_, err := w.WriteString(end)
	return ast.WalkContinue, err
}
