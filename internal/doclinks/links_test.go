package doclinks

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

func TestEveryRelativeLinkAndAnchorResolves(t *testing.T) {
	repository := os.DirFS("../..")
	pages := pagesIn(t, repository)
	require.NotEmpty(t, pages["README.md"].links)
	for _, link := range broken(t, repository, pages) {
		t.Error(link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"a.md": {Data: []byte("# Top\n[1](#top) [2](d/b.md#the-run_as-key-1) [3](d) [4](https://example.com/x.md)\n\n" +
			"`[code](no.md)`\n\n| A |\n|---|\n| [5](d/b.md#gone) ![6](gone.png) |\n")},
		"d/b.md": {Data: []byte("## The `run_as` key\n## The `run_as` key?\n[7](../a.md) [8](#top)\n")},
	}
	assert.ElementsMatch(t, []string{
		"a.md: d/b.md#gone: no such heading", "a.md: gone.png: no such file", "d/b.md: #top: no such heading",
	}, broken(t, files, pagesIn(t, files)))
}

type page struct {
	links   []string
	anchors map[string]bool
}

func broken(t *testing.T, files fs.FS, pages map[string]page) (found []string) {
	t.Helper()
	for name, p := range pages {
		for _, link := range p.links {
			to, err := url.Parse(link)
			require.NoError(t, err, name)
			if to.IsAbs() {
				continue
			}
			target := name
			if to.Path != "" {
				target = path.Join(path.Dir(name), to.Path)
			}
			_, err = fs.Stat(files, target)
			switch {
			case err != nil:
				found = append(found, fmt.Sprintf("%s: %s: no such file", name, link))
			case to.Fragment != "" && !pages[target].anchors[to.Fragment]:
				found = append(found, fmt.Sprintf("%s: %s: no such heading", name, link))
			}
		}
	}
	return found
}

// pagesIn reads every Markdown file but those that tools and builds have left.
func pagesIn(t *testing.T, files fs.FS) map[string]page {
	t.Helper()
	foreign := regexp.MustCompile(`^(\..+|node_modules|bin|dist)$`)
	pages := map[string]page{}
	require.NoError(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && foreign.MatchString(path.Base(name)):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		source, err := fs.ReadFile(files, name)
		pages[name] = parse(t, source)
		return err
	}))
	return pages
}

func parse(t *testing.T, source []byte) page {
	t.Helper()
	p := page{anchors: map[string]bool{}}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	require.NoError(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.addAnchor(string(node.Lines().Value(source)))
		}
		return ast.WalkContinue, nil
	}))
	return p
}

var punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)

// addAnchor names a heading as GitHub does, which numbers the repeats of a name.
func (p page) addAnchor(heading string) {
	name := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := name
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprint(name, "-", n)
	}
	p.anchors[anchor] = true
}
