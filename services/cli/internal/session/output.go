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
//
// With `--json`, each line of stdout is one object, in the shapes of the [verbs](subjects.md) and
// [events](events.md). Stderr gets `{"error": {"exit", "code", "detail", "cause", "hint"}}` and `{"note"}`.
//
//   - A command that changes a thread gives its receipt, also of a refusal. `fork` adds `thread` and `fork` to it,
//     `recover` adds `left_node` and `lost`, `rewind` adds `rewound`, and `save` and `archive` add the `folders`
//     that nodes still have.
//   - After the receipt, `stop` gives the data of `stop.settled`, and `schedule add` that of `schedule.added`.
//     `run` and `send --wait` give events, and `run` also the data of `stop.settled` after a Stop of its own.
//   - `events` and `watch` give events, `show` the thread's state, `audit` each entry, and `grants revoke` the
//     grant.
//   - `ls`, `requests`, `nodes`, `agents`, `grants` and `schedule list` give a list under `threads`, `requests`,
//     `nodes`, `agents`, `grants` or `schedules`. `queue list` gives `{"held", "queue"}`.
//   - `approve --all` gives `{"request", "receipt"}` for each approval, and `blob` gives `{"object", "size",
//     "text"}`.
//   - `diff` and `export` give the answer to `changes`, with `patch`, or `files` for `--stat`, or `file` and
//     `format`.
//   - `config` gives `{"file", "source", "user_file"}`, where `source` is `running`, `remembered`, `user` or
//     `defaults`. `env` gives the variables by name, and `up` gives `{"nats_url", "http_url", "token"}` once it is
//     ready.
//   - `doctor` gives `findings`, each with `check`, `state`, `detail` and `remedy`. `verify` gives its counts, and
//     `violations` and `overdue`, each with `guarantee`, `ref`, `seq` and `detail`.
//   - `admin drain` gives `node`, `draining`, `drained` (once `--wait` has succeeded), `stays` (a reason for each
//     of this project's threads that stays) and `folders` (of every project: `project`, `thread`, `child`,
//     `reason`, and a `kind` of `dir`, `unsaved`, `discarded` or `unknown`).
//
// Without it, control characters but newline and tab, bidirectional controls and invalid UTF-8 are shown as
// escapes, in pipes too. `blob --raw`, `diff` and `export` give the exact bytes to all but a terminal. Colour
// needs a terminal and no `NO_COLOR`.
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
