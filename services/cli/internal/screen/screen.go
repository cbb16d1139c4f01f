// Package screen keeps other people's text from driving the terminal.
//
// All of the CLI's output passes through a Writer, which shows control
// characters as text. Line, Quote and Table keep such text in its place, so that
// it cannot pass for a prompt or a row.
package screen

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Style is a way to draw text. It is the only escape sequence that gets out.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Writer shows the control characters that are written to it as text. It is safe for concurrent use.
type Writer struct {
	// Terminal is set if a terminal shows the output.
	Terminal bool

	to     io.Writer
	colour bool

	mu sync.Mutex
	// partial is the beginning of a character whose rest is yet to be written.
	partial []byte
	closed  func()
}

// New returns a Writer to a file or a buffer. It uses colour on a terminal, unless NO_COLOR says not to.
func New(to io.Writer) *Writer {
	file, ok := to.(*os.File)
	terminal := ok && IsTerminal(file)
	colour := terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return &Writer{Terminal: terminal, to: to, colour: colour}
}

// IsTerminal reports whether file is a terminal.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Write passes p on, with all that a terminal would obey made visible. The
// escapes for whole characters are JSON's, so encoded JSON keeps its meaning.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.write(w.escape(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// OnClosed has closed called whenever a write finds that the reader of a pipe is gone.
func (w *Writer) OnClosed(closed func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = closed
}

func (w *Writer) write(safe []byte) error {
	_, err := w.to.Write(safe)
	if w.closed != nil && errors.Is(err, syscall.EPIPE) {
		w.closed()
	}
	return err
}

// Println writes a line in a style.
func (w *Writer) Println(style Style, line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	safe := w.escape([]byte(line + "\n"))
	if w.colour && style != Plain {
		safe = fmt.Appendf(nil, "\x1b[%sm%s\x1b[0m\n", style, safe[:len(safe)-1])
	}
	_ = w.write(safe)
}

// Flush shows what is left of an unfinished character.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.partial {
		fmt.Fprintf(w.to, `\x%02x`, b)
	}
	w.partial = nil
}

func (w *Writer) escape(p []byte) (safe []byte) {
	rest := append(w.partial, p...)
	for utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		switch {
		case r == utf8.RuneError && size == 1:
			safe = fmt.Appendf(safe, `\x%02x`, rest[0])
		case r == '\r':
			safe = append(safe, `\r`...)
		case r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			safe = fmt.Appendf(safe, `\u%04x`, r)
		default:
			safe = append(safe, rest[:size]...)
		}
		rest = rest[size:]
	}
	w.partial = rest
	return safe
}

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
			cells[i] = strings.ToValidUTF8(Line(cmp.Or(cell, "-")), "\ufffd")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
