package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// answers are the lines of stdin.
type answers struct {
	// typed is set if they come from a person, who must see each request first.
	typed bool
	lines chan line
	// ended is set once there are no more to be had.
	ended bool
	// since is when the prompt went up. Before settled, a line may be meant for
	// a prompt that someone else took away.
	since, settled time.Time
}

type line struct {
	text string
	read time.Time
}

// newAnswers reads stdin. Someone who cannot see the prompt is not asked.
func newAnswers(visible bool) *answers {
	typed := screen.IsTerminal(os.Stdin)
	return &answers{typed: typed, ended: typed && !visible}
}

// listen discards what was typed ahead. Stdin is left alone until the first
// call, since to read a terminal suspends a job in the background.
func (s *answers) listen() {
	if s.typed {
		s.ended = screen.DiscardInput(os.Stdin) != nil
		s.since = time.Now()
	}
	if s.lines != nil {
		return
	}
	s.lines = make(chan line)
	go func() {
		defer close(s.lines)
		in := bufio.NewScanner(os.Stdin)
		for in.Buffer(nil, contracts.MaxBody); in.Scan(); {
			s.lines <- line{strings.Trim(in.Text(), "\ufeff \t"), time.Now()}
		}
	}()
}

// interrupt notes that the prompt was taken away, perhaps from under a finger.
func (s *answers) interrupt() { s.settled = time.Now().Add(time.Second) }

// ask shows the first pending request, and puts the prompt up if it can be answered here.
func (f *follower) ask(ctx context.Context) {
	r := f.pending[0]
	f.pending = f.pending[1:]
	r.Action = f.wholeAction(ctx, r.Action)
	f.teller.Pause()
	if !f.json {
		needs := "answer"
		if r.Kind == contracts.KindApproval {
			needs = "approval"
		}
		f.err.Println(screen.Yellow, fmt.Sprintf("%s needs your %s%s:", r.ID, needs, f.scope.cast.Asker(r.Child)))
		story.Ask(f.err, r.Ask)
	}
	// Piped answers were written for this message's runs, and for no one else's.
	if f.answers != nil && !f.answers.ended && (f.answers.typed || f.fate.delivered) {
		f.answers.listen()
		f.asking = &r
	}
	if f.asking != nil && f.answers.typed {
		f.prompt()
	} else {
		f.refer(r.Ask)
	}
}

func (f *follower) prompt() {
	if f.asking.Kind != contracts.KindApproval {
		fmt.Fprintf(f.err, "Answer %s: ", f.asking.ID)
		return
	}
	size := ""
	if lines := strings.Count(strings.TrimSuffix(f.asking.Command, "\n"), "\n") + 1; lines > 1 {
		size = fmt.Sprintf(", all %d lines", lines) // The first may have scrolled away.
	}
	fmt.Fprintf(f.err, "Allow %s%s? [y/n] ", f.asking.ID, size)
}

func (f *follower) refer(request contracts.Ask) {
	f.note("To answer from elsewhere: %s.", f.waysToAnswer(f.thread, request))
}

// hear takes a line, or with ok unset, the end of stdin.
func (f *follower) hear(ctx context.Context, l line, ok bool) error {
	request, typed := f.asking.Ask, f.answers.typed
	answer, problem := answerIn(request, l.text)
	switch {
	case !ok || f.answers.ended:
		f.answers.ended = true
		f.closePrompt()
		if f.note("Stdin has no answer, so %s waits.", request.ID); typed {
			f.refer(request)
		}
	case typed && l.read.Before(f.answers.since):
	case typed && (l.text == "" || l.read.Before(f.answers.settled)):
		f.prompt()
	case problem != nil:
		if f.note("%v.", problem); typed {
			f.prompt()
		}
	default:
		f.resume()
		if _, err := f.issue(ctx, f.thread, answer); !refusedAs(err, contracts.CodeAlreadySettled) {
			return err
		}
		f.note("Your answer came too late for %s.", request.ID)
	}
	return nil
}

// answerIn reads a line as the answer to a request, or says why it is none.
func answerIn(request contracts.Ask, text string) (answer *contracts.Answer, err error) {
	answer = &contracts.Answer{Request: request.ID}
	if request.Kind == contracts.KindApproval {
		if answer.Decision = decisionIn(text); answer.Decision == "" {
			return nil, fmt.Errorf("%q is neither y nor n", contracts.Abridge(text, 40))
		}
		return answer, nil
	}
	if answer.Value, err = valueFor(request, text); err == nil {
		err = answer.Value.Check(request.Schema)
	}
	if err != nil {
		return nil, fmt.Errorf("%q does not fit: %w", contracts.Abridge(text, 40), err)
	}
	return answer, nil
}

func decisionIn(text string) contracts.Decision {
	return map[string]contracts.Decision{"y": contracts.Allow, "yes": contracts.Allow, "n": contracts.Deny, "no": contracts.Deny}[strings.ToLower(text)]
}

// closePrompt takes down a prompt that got no answer.
func (f *follower) closePrompt() {
	if f.asking != nil && f.answers.typed {
		fmt.Fprintln(f.err)
	}
	f.resume()
}

func (f *follower) resume() {
	withheld := f.withheld
	f.asking, f.withheld = nil, nil
	for _, e := range withheld {
		f.tell(e)
	}
}

// wholeAction fetches an action that was too large for the journal. Failing
// that, the part stays marked as cut.
func (a *app) wholeAction(ctx context.Context, part contracts.Action) (whole contracts.Action) {
	if part.Whole == nil {
		return part
	}
	stored, err := a.client.Open(ctx, part.Whole.Object)
	if err != nil {
		return part
	}
	defer stored.Close()
	if json.NewDecoder(stored).Decode(&whole) != nil {
		return part
	}
	return whole
}
