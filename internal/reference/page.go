// Package reference writes docs/reference from the code: from its tables, types, constants
// and comments. Only tests use it. Each page has one whose name starts with TestGenerated,
// which fails if the page is stale, and which writes the page under `make generate`.
package reference

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/fixture"
)

// Root returns the folder of the repository.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	require.NoError(tb, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.work")); err == nil {
			break
		}
	}
	return dir
}

// Page is a Markdown page that is being written.
type Page struct {
	blocks []string
	// header is that of a table that has no row yet. A table without rows is left out.
	header string
	// comment is that of the last row about a field.
	comment string
}

// NewPage starts a page that is made from the named part of the code.
func NewPage(title, from string) *Page {
	return &Page{blocks: []string{"# " + title, "<!-- `make generate` writes this page from " + from + ". -->"}}
}

// Text adds headings and paragraphs.
func (p *Page) Text(blocks ...string) {
	for _, block := range blocks {
		if block != "" {
			p.blocks = append(p.blocks, block)
		}
	}
}

// Table starts a table.
func (p *Page) Table(columns ...string) {
	p.header = row(columns) + "\n|" + strings.Repeat("---|", len(columns))
}

// Row adds to the table.
func (p *Page) Row(cells ...string) {
	p.Text(p.header)
	p.header = ""
	p.blocks[len(p.blocks)-1] += "\n" + row(cells)
}

// FieldRow adds a row that ends with a field's comment, which the field above may share.
func (p *Page) FieldRow(name, comment string, cells ...string) {
	meaning := Predicate(Code(name), comment)
	if comment != "" && comment == p.comment && p.header == "" {
		meaning = "As above."
	}
	p.comment = comment
	p.Row(append(cells, meaning)...)
}

func row(cells []string) string {
	line := "|"
	for _, cell := range cells {
		line += " " + strings.NewReplacer("|", `\|`, "\n", " ").Replace(cell) + " |"
	}
	return line
}

// Check compares the page with the file of that name in docs/reference.
func (p *Page) Check(tb testing.TB, name string) {
	tb.Helper()
	text := strings.Join(p.blocks, "\n\n") + "\n"
	fixture.GeneratedText(tb, filepath.Join(Root(tb), "docs", "reference", name), []byte(text))
}

// Code marks text as code, unless it is empty.
func Code[T ~string](text T) string {
	if text == "" {
		return ""
	}
	return "`" + string(text) + "`"
}

// Predicate drops the name that a comment begins with: "MaxName is the length" gives "The length".
func Predicate(name, doc string) string {
	subject := regexp.MustCompile(`^` + regexp.QuoteMeta(name) + ` (is |are |says that |has )?`)
	rest := subject.ReplaceAllString(doc, "")
	if rest == doc || strings.HasPrefix(rest, "and ") || rest[0] == '(' {
		return doc
	}
	return strings.ToUpper(rest[:1]) + rest[1:]
}

var zeroUnits = regexp.MustCompile(`([hm])(0m)?0s$`)

// Duration writes a time as the configuration takes it, such as 90s as 1m30s and 168h as 7d.
func Duration(d time.Duration) string {
	if day := 24 * time.Hour; d > day && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return zeroUnits.ReplaceAllString(d.String(), "$1")
}

// Size writes a number of bytes in the largest unit that divides it.
func Size(n int64) string {
	units := []string{"bytes", "KiB", "MiB", "GiB"}
	for len(units) > 1 && n%1024 == 0 {
		n, units = n/1024, units[1:]
	}
	return fmt.Sprint(n, " ", units[0])
}
