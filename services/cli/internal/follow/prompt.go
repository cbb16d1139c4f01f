package follow

import (
	"context"
	"fmt"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// onAsk is what becomes of a request that no one is asked about here.
type onAsk string

const (
	askWait onAsk = "wait"
	askDeny onAsk = "deny"
	askFail onAsk = "fail"
)

// answers are the lines that settle requests. Once they have ended, otherwise applies.
type answers struct {
	*input.Answers
	otherwise onAsk
}

// noOneThere is the reason that the model hears under --on-ask deny.
const noOneThere = "This run is unattended, so no one is there to approve or answer. Do not ask again: go on without it, or say what you would need."

// ask shows the first pending request, and puts the prompt up if it can be answered here.
func (f *follower) ask(ctx context.Context) error {
	r := f.pending[0]
	f.pending = f.pending[1:]
	r.Action = f.WholeAction(ctx, r.Action)
	f.teller.Pause()
	if !f.JSON {
		needs := "answer"
		if r.Kind == contracts.KindApproval {
			needs = "approval"
		}
		f.Err.Println(screen.Yellow, fmt.Sprintf("%s needs your %s%s:", r.ID, needs, f.scope.Cast.Asker(r.Child)))
		story.Ask(f.Err, r.Ask)
	}
	switch in := f.answers; {
	// Piped answers were written for this message's runs, and for no one else's.
	case in.Ended, !in.Typed && !f.ownsRequest(r.ID):
		return f.leave(ctx, r.Ask)
	case in.Away():
		f.postponed = append(f.postponed, r)
		f.refer(r.Ask)
	default:
		in.Listen()
		if f.asking = &r; in.Typed {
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
		return exit.Fail(exit.Unanswered, "unanswered", "no one is there to answer %s (%s)", request.ID, screen.Line(story.Brief(request))).
			Try("Give the policy a rule for it, or give --on-ask deny or wait.")
	default:
		f.refer(request)
		return nil
	}
}

func (f *follower) reply(ctx context.Context, answer *contracts.Answer) error {
	if _, err := f.Issue(ctx, answer); !exit.RefusedAs(err, contracts.CodeAlreadySettled) {
		return err
	}
	f.Note("Your answer came too late for %s.", answer.Request)
	return nil
}

func (f *follower) prompt() {
	if f.asking.Kind != contracts.KindApproval {
		fmt.Fprintf(f.Err, "Answer %s: ", f.asking.ID)
		return
	}
	size := ""
	if lines := strings.Count(strings.TrimSuffix(f.asking.Command, "\n"), "\n") + 1; lines > 1 {
		size = fmt.Sprintf(", all %d lines", lines) // The first may have scrolled away.
	}
	fmt.Fprintf(f.Err, "Allow %s%s? [y/n] ", f.asking.ID, size)
}

func (f *follower) refer(request contracts.Ask) {
	f.Note("To answer from elsewhere: %s.", describe.WaysToAnswer(f.Thread, request))
}

// hear takes a line, or with ok unset, the end of the lines.
func (f *follower) hear(ctx context.Context, l input.Line, ok bool) error {
	request, typed := f.asking.Ask, f.answers.Typed
	answer, problem := answerIn(request, l.Text)
	switch {
	case !ok || f.answers.Ended:
		f.answers.Ended = true
		f.closePrompt()
		f.Note("There is no answer here for %s.", request.ID)
		return f.leave(ctx, request)
	case typed && l.Read.Before(f.answers.Since):
	case typed && (l.Text == "" || l.Read.Before(f.answers.Settled)):
		f.prompt()
	case problem != nil:
		if f.Note("%v.", problem); typed {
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
		if answer.Decision = input.Decision(text); answer.Decision == "" {
			return nil, fmt.Errorf("%q is neither y nor n", contracts.Abridge(text, 40))
		}
		return answer, nil
	}
	if answer.Value, err = input.ValueFor(request, text); err == nil {
		err = answer.Value.Check(request.Schema)
	}
	if err != nil {
		return nil, fmt.Errorf("%q does not fit: %w", contracts.Abridge(text, 40), err)
	}
	return answer, nil
}

// closePrompt takes down a prompt that got no answer.
func (f *follower) closePrompt() {
	if f.asking != nil && f.answers.Typed {
		fmt.Fprintln(f.Err)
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
