package session

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// Output writes results to Out and all else to Err, as text or as JSON.
type Output struct {
	Out, Err *screen.Writer
	JSON     bool
}

// Print writes a command's result: v with --json, and otherwise what plain writes.
func (o *Output) Print(v any, plain func() error) error {
	if o.JSON {
		return o.WriteJSON(v)
	}
	return plain()
}

// Say writes a result that is one line for people.
func (o *Output) Say(v any, format string, args ...any) error {
	return o.Print(v, func() error {
		_, err := fmt.Fprintln(o.Out, screen.Line(fmt.Sprintf(format, args...)))
		return err
	})
}

// Table writes a result that is a list. The first row has the headings.
func (o *Output) Table(v any, rows [][]string, ifEmpty string) error {
	if !o.JSON && len(rows) == 1 {
		o.Remark(ifEmpty)
		return nil
	}
	return o.Print(v, func() error { return o.Out.Table(rows) })
}

// Note writes a remark that is no part of the result.
func (o *Output) Note(format string, args ...any) { o.Remark(fmt.Sprintf(format, args...)) }

// Remark is Note for a text that is ready, or empty if there is nothing to say.
func (o *Output) Remark(text string) {
	switch {
	case text == "":
	case o.JSON:
		_ = writeJSON(o.Err, map[string]string{"note": text})
	default:
		o.Err.Println(screen.Plain, screen.Line(text))
	}
}

// Report writes the error that a command has ended with, and returns the exit code.
func (o *Output) Report(err error) int {
	f := exit.Explain(err)
	if o.JSON {
		_ = writeJSON(o.Err, map[string]*exit.Failure{"error": f})
		return f.Exit
	}
	// The later lines may be an agent's stderr.
	first, rest, _ := strings.Cut(f.Detail, "\n")
	o.Err.Println(screen.Red, "belay: "+first)
	o.Err.Quote(screen.Plain, strings.Trim(rest, "\n"))
	if f.Hint != "" {
		o.Err.Println(screen.Plain, f.Hint)
	}
	return f.Exit
}

// Logger is for the warnings of services that run in this process.
func (o *Output) Logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelWarn}
	if o.JSON {
		return slog.New(slog.NewJSONHandler(o.Err, options))
	}
	return slog.New(slog.NewTextHandler(o.Err, options))
}

// WriteJSON writes one line of a result, with or without --json.
func (o *Output) WriteJSON(v any) error { return writeJSON(o.Out, v) }

func writeJSON(to *screen.Writer, v any) error {
	line, err := contracts.JSON.Marshal(v)
	if err == nil {
		_, err = to.Write(append(line, '\n'))
	}
	return err
}
