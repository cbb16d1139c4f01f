package screen

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Gutter starts each line of a quotation.
const Gutter = "  │ "

// These also end a cell or a row in a tabwriter.
var flatten = strings.NewReplacer("\n", `\n`, "\t", `\t`, "\v", `\u000b`, "\f", `\u000c`)

// Line keeps text on one line.
func Line(text string) string { return flatten.Replace(text) }

// Quote writes text with a gutter before each of its lines.
func (w *Writer) Quote(style Style, text string) {
	for line := range strings.Lines(text) {
		w.Println(style, Gutter+strings.TrimSuffix(line, "\n"))
	}
}

// Table writes rows in columns. An empty cell shows as a dash.
func (w *Writer) Table(rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = strings.ToValidUTF8(Line(cell), "\ufffd"); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
