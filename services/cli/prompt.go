package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// noOneThere is the reason that the model hears under --on-ask deny.
const noOneThere = "This run is unattended, so no one is there to approve or answer. Do not ask again: go on without it, or say what you would need."

// ask shows the first pending request, and puts the prompt up if it can be answered here.
func (f *follower) ask(ctx context.Context) error {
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
	switch in := f.answers; {
	// Piped answers were written for this message's runs, and for no one else's.
	case in.ended, !in.typed && !f.ownsRequest(r.ID):
		return f.leave(ctx, r.Ask)
	case in.away():
		f.postponed = append(f.postponed, r)
		f.refer(r.Ask)
	default:
		in.listen()
		if f.asking = &r; in.typed {
			f.prompt()
		} else if in.otherwise != askDeny && in.otherwise != askFail {
			f.refer(r.Ask)
		}
	}
	return nil
}

// leave deals with a request that no one answers here. --on-ask does not decide for other people.
func (f *follower) leave(ctx context.Context, request contracts.Ask) error {
	switch ours := f.ownsRequest(request.ID); {
	case ours && f.answers.otherwise == askDeny:
		return f.reply(ctx, &contracts.Answer{Request: request.ID, Decision: contracts.Deny, Reason: noOneThere})
	case ours && f.answers.otherwise == askFail:
		return fail(exitUnanswered, "unanswered", "no one is there to answer %s (%s)", request.ID, screen.Line(story.Brief(request))).
			try("Give the policy a rule for it, or give --on-ask deny or wait.")
	default:
		f.refer(request)
		return nil
	}
}

func (f *follower) reply(ctx context.Context, answer *contracts.Answer) error {
	if _, err := f.issue(ctx, f.thread, answer); !refusedAs(err, contracts.CodeAlreadySettled) {
		return err
	}
	f.note("Your answer came too late for %s.", answer.Request)
	return nil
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

// hear takes a line, or with ok unset, the end of the lines.
func (f *follower) hear(ctx context.Context, l line, ok bool) error {
	request, typed := f.asking.Ask, f.answers.typed
	answer, problem := answerIn(request, l.text)
	switch {
	case !ok || f.answers.ended:
		f.answers.ended = true
		f.closePrompt()
		f.note("There is no answer here for %s.", request.ID)
		return f.leave(ctx, request)
	case typed && l.read.Before(f.answers.since):
	case typed && (l.text == "" || l.read.Before(f.answers.settled)):
		f.prompt()
	case problem != nil:
		if f.note("%v.", problem); typed {
			f.prompt()
		}
	default:
		f.resume()
		return f.reply(ctx, answer)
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
