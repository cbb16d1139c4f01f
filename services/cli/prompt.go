package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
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
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			s.lines <- line{strings.ToLower(strings.Trim(in.Text(), "\ufeff \t")), time.Now()}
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
		f.err.Println(screen.Yellow, fmt.Sprintf("%s needs your approval:", r.ID))
		story.Action(f.err, r.Action)
	}
	// Piped answers were written for this message's run, and for no one else's.
	if f.answers != nil && !f.answers.ended && (f.answers.typed || r.Run == f.fate.run) {
		f.answers.listen()
		f.asking = &r
	}
	if f.asking != nil && f.answers.typed {
		f.prompt()
	} else {
		f.refer(r.ID)
	}
}

func (f *follower) prompt() {
	size := ""
	if lines := strings.Count(strings.TrimSuffix(f.asking.Command, "\n"), "\n") + 1; lines > 1 {
		size = fmt.Sprintf(", all %d lines", lines) // The first may have scrolled away.
	}
	fmt.Fprintf(f.err, "Allow %s%s? [y/n] ", f.asking.ID, size)
}

func (f *follower) refer(request string) {
	f.note("To answer from elsewhere: %s or %s.", f.belay("approve %s %s", f.thread, request), f.belay("deny %s %s", f.thread, request))
}

// hear takes a line, or with ok unset, the end of stdin.
func (f *follower) hear(ctx context.Context, l line, ok bool) error {
	id, typed := f.asking.ID, f.answers.typed
	decision := map[string]contracts.Decision{"y": contracts.Allow, "yes": contracts.Allow, "n": contracts.Deny, "no": contracts.Deny}[l.text]
	switch {
	case !ok || f.answers.ended:
		f.answers.ended = true
		f.closePrompt()
		if f.note("Stdin has no answer, so %s waits.", id); typed {
			f.refer(id)
		}
	case typed && l.read.Before(f.answers.since):
	case typed && (decision == "" || l.read.Before(f.answers.settled)):
		f.prompt()
	case decision == "":
		f.note("%q is neither y nor n.", contracts.Abridge(l.text, 40))
	default:
		f.resume()
		_, err := f.issue(ctx, f.thread, &contracts.Answer{Request: id, Decision: decision})
		if no, refused := errors.AsType[*contracts.Refusal](err); !refused || no.Code != contracts.CodeAlreadySettled {
			return err
		}
		f.note("Your answer came too late for %s.", id)
	}
	return nil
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
