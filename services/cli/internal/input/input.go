// Package input reads what the user types or pipes in: a message's text, and answers to requests.
package input

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// stdinPatience is how long stdin may keep a command waiting before the user is told.
const stdinPatience = 3 * time.Second

// Noter takes the remarks about a wait.
type Noter interface {
	Note(format string, args ...any)
}

// Stdin is stdin, being read to its end. Its writer may be slow, or a parent process may
// only have left it open, so whoever waits for it says so.
type Stdin struct {
	// began is closed at the first byte, and ended once data and err are set.
	began, ended chan struct{}
	data         []byte
	err          error
	user         Noter
}

// ReadStdin starts to read. It takes one byte more than limit, if there is one.
func ReadStdin(user Noter, limit int64) *Stdin {
	in := &Stdin{began: make(chan struct{}), ended: make(chan struct{}), user: user}
	go func() {
		defer close(in.ended)
		stdin := bufio.NewReader(os.Stdin)
		if _, err := stdin.Peek(1); err == nil {
			close(in.began)
			in.data, in.err = io.ReadAll(io.LimitReader(stdin, limit+1))
		} else if !errors.Is(err, io.EOF) {
			in.err = exit.Usagef("cannot read stdin: %v", err).Try("Give it a file or a pipe.")
		}
	}()
	return in
}

// All waits for the end.
func (in *Stdin) All(ctx context.Context) ([]byte, error) {
	for slow := time.After(stdinPatience); ; {
		select {
		case <-in.ended:
			return in.data, in.err
		case <-slow:
			in.user.Note("Reading stdin until it ends.")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// IfAny is All for a command that may not have been meant to read stdin. If that stays
// silent, it goes on without, unless a person is watching or stdin is a program's output.
func (in *Stdin) IfAny(ctx context.Context, watched bool) ([]byte, error) {
	for silent := time.After(stdinPatience); ; {
		select {
		case <-in.began:
			return in.All(ctx)
		case <-in.ended:
			if len(in.data) == 0 {
				return nil, nil // That covers a stdin which cannot be read, as under nohup.
			}
			return in.data, in.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-silent:
		}
		if !watched && !isPipeline() {
			in.user.Note("Nothing came on stdin in %s, so the message goes without it. "+
				"--stdin text waits, and --stdin none does not look.", stdinPatience)
			return nil, nil
		}
		in.user.Note("Waiting for text on stdin, to add it to the message. --stdin none goes without.")
	}
}

// isPipeline reports whether stdin is some process's stdout, as in `make test | belay run`,
// where a long silence is no sign that nothing will come. Only Linux can tell.
func isPipeline() bool {
	outputs, _ := filepath.Glob("/proc/[0-9]*/fd/1") // The pattern is valid.
	return slices.ContainsFunc(outputs, IsStdin)
}

// Decode obeys and drops a byte order mark, which PowerShell writes.
func Decode(data []byte) string {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil {
		return string(data)
	}
	return string(decoded)
}

// IsStdin reports whether a path leads to stdin's pipe, or names stdin as such.
func IsStdin(path string) bool {
	file, err := os.Stat(path)
	stdin, _ := os.Stdin.Stat() // SameFile takes nil for no match.
	return path == "/dev/stdin" || err == nil && file.Mode()&os.ModeNamedPipe != 0 && os.SameFile(file, stdin)
}

// IsDash reports whether the arguments say that the text is on stdin.
func IsDash(words []string) bool { return slices.Equal(words, []string{"-"}) }

// Text joins words, or reads stdin if they are a dash. It is for text that cannot be attached.
func Text(ctx context.Context, user Noter, words ...string) (string, error) {
	if !IsDash(words) {
		return strings.Join(words, " "), nil
	}
	data, err := ReadStdin(user, contracts.MaxBody).All(ctx)
	if len(data) > contracts.MaxBody {
		return "", contracts.Refuse(contracts.CodeTooLarge,
			"stdin has more than %d KiB: give a shorter text", contracts.MaxBody>>10)
	}
	return Decode(data), err
}

// Answers are the lines that settle requests, or confirm a command.
type Answers struct {
	from *os.File
	// Typed is set if they come from a person, who must see each request first.
	Typed bool
	// Lines is nil before the first Listen.
	Lines chan Line
	// Ended is set once there are no more to be had.
	Ended bool
	// Since is when the prompt went up. Before Settled, a line may be meant for
	// a prompt that someone else took away.
	Since, Settled time.Time
}

// Line is one answer, and when it was read.
type Line struct {
	Text string
	Read time.Time
}

// OpenAnswers is the one place that decides who answers. A pipe may carry anyone's text,
// so it counts only if piped says so. A person is asked only if they can see the prompt.
func OpenAnswers(piped, visible bool) *Answers {
	a := &Answers{from: os.Stdin}
	switch atTerminal := screen.IsTerminal(os.Stdin); {
	case piped && !atTerminal:
	case !visible:
		a.Ended = true
	case atTerminal:
		a.Typed = true
	default:
		keyboard, err := screen.OpenTerminal()
		a.from, a.Typed, a.Ended = keyboard, err == nil, err != nil
	}
	return a
}

// Away reports whether the person's terminal is another job's for now. To read it would
// suspend this process, which could then send no Stop.
func (a *Answers) Away() bool { return a.Typed && screen.InBackground(a.from) }

// Listen discards what was typed ahead. Nothing is read before the first call.
func (a *Answers) Listen() {
	if a.Typed {
		a.Ended = screen.DiscardInput(a.from) != nil
		a.Since = time.Now()
	}
	if a.Lines != nil {
		return
	}
	a.Lines = make(chan Line)
	go func() {
		defer close(a.Lines)
		in := bufio.NewScanner(a.from)
		in.Buffer(nil, contracts.MaxBody)
		for in.Scan() {
			a.Lines <- Line{strings.Trim(in.Text(), "\ufeff \t"), time.Now()}
		}
	}()
}

// Interrupt notes that the prompt was taken away, perhaps just as the person was answering it.
func (a *Answers) Interrupt() { a.Settled = time.Now().Add(time.Second) }

// Confirm puts a question, and returns nil if the person types yes. Otherwise ifNot is the error.
func (a *Answers) Confirm(ctx context.Context, to io.Writer, question, ifNot string) error {
	a.Listen()
	fmt.Fprintf(to, "%s [y/N] ", question)
	select {
	case line := <-a.Lines:
		if !a.Ended && Decision(line.Text) == contracts.Allow {
			return nil
		}
		return exit.Fail(exit.Interrupted, "declined", "%s", ifNot)
	case <-ctx.Done():
		fmt.Fprintln(to)
		return ctx.Err()
	}
}

// Decision reads a yes or a no. It is empty for anything else.
func Decision(text string) contracts.Decision {
	switch strings.ToLower(text) {
	case "y", "yes":
		return contracts.Allow
	case "n", "no":
		return contracts.Deny
	}
	return ""
}

// ValueFor reads what someone typed in answer to a request. A form with one field also takes that field's value.
func ValueFor(request contracts.Ask, text string) (contracts.Value, error) {
	var form struct{ Properties map[string]contracts.Value }
	_ = request.Schema.Decode(&form) // A schema may also be true or false.
	isObject := strings.HasPrefix(strings.TrimSpace(text), "{")
	if request.Kind == contracts.KindQuestion && len(form.Properties) == 1 && !isObject {
		for name, schema := range form.Properties {
			field, err := readValue(schema, text)
			if err != nil {
				return "", err
			}
			return contracts.ValueOf(map[string]contracts.Value{name: field})
		}
	}
	return readValue(request.Schema, text)
}

// readValue takes text as JSON or as a string, whichever the schema wants.
func readValue(schema contracts.Value, text string) (contracts.Value, error) {
	var wants struct{ Type any }
	_ = schema.Decode(&wants) // A schema may also be true or false.
	literal, _ := contracts.ValueOf(text)
	parsed, err := ParseJSON(text)
	fits := func(v contracts.Value) bool { return v.Check(schema) == nil }
	switch trimmed := strings.TrimSpace(text); {
	case wants.Type == "string":
		return literal, nil
	case err == nil && (fits(parsed) || !fits(literal)):
		return parsed, nil
	// A slip in a structure must not turn it into a string.
	case err != nil && (strings.HasPrefix(trimmed, "{") || strings.HasPrefix(trimmed, "[")):
		return "", err
	}
	return literal, nil
}

// ParseJSON reads any JSON but null.
func ParseJSON(text string) (value contracts.Value, err error) {
	err = value.UnmarshalJSON([]byte(text))
	if err == nil && value == "" {
		err = errors.New("null is no answer")
	}
	return value, err
}
