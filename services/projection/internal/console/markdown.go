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
	"github.com/yuin/goldmark/util"
)

// longestMarkdown bounds the time that a reply built to be slow can take to parse.
const longestMarkdown = 32 << 10

// The parser knows no HTML, so an agent's tags stay text.
var converter = goldmark.New(
	goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(slices.DeleteFunc(parser.DefaultBlockParsers(), func(p util.PrioritizedValue) bool {
			return p.Value == parser.NewHTMLBlockParser()
		})...),
		parser.WithInlineParsers(slices.DeleteFunc(parser.DefaultInlineParsers(), func(p util.PrioritizedValue) bool {
			return p.Value == parser.NewRawHTMLParser()
		})...),
	)),
	goldmark.WithExtensions(extension.Strikethrough, extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute))),
	goldmark.WithRendererOptions(htmlrenderer.WithHardWraps(), renderer.WithNodeRenderers(util.Prioritized(links{}, 1))),
)

func markdown(source string) template.HTML {
	var out strings.Builder
	if len(source) > longestMarkdown || converter.Convert([]byte(source), &out) != nil {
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
