package input

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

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
