package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// approveAll shows the pending approvals, and answers each of those by its id.
func (a *app) approveAll(ctx context.Context, args []string, answer contracts.Answer, yes bool) error {
	var person *answers
	if !yes {
		if person = answersFrom(false, a.err.Terminal, ""); !person.typed {
			return usage("there is no terminal at which you would see what you approve").try("Give --yes, or look at %s and approve them one by one.", a.belay("requests"))
		}
	}
	pending, err := a.pendingApprovals(ctx, args)
	if err != nil {
		return err
	}
	if len(pending) == 0 {
		a.note("No approval is pending.")
		return nil
	}
	if person != nil {
		showApprovals(a.err, pending)
		if err := a.confirm(ctx, person, fmt.Sprintf("Approve all %d?", len(pending)), "nothing was approved"); err != nil {
			return err
		}
	} else if !a.json {
		showApprovals(a.out, pending)
	}

	refused := 0
	for _, r := range pending {
		switch ok, err := a.approveShown(ctx, r, answer); {
		case err != nil:
			return err
		case !ok:
			refused++
		}
	}
	if refused > 0 {
		return fail(exitRefused, "refused", "%d of %d answers were refused", refused, len(pending)).try("%s lists what is still open.", a.belay("requests"))
	}
	return nil
}

// pendingApprovals returns those of the thread in args, or of the project, that can be shown in full.
func (a *app) pendingApprovals(ctx context.Context, args []string) (pending []contracts.Request, err error) {
	var thread contracts.Thread
	if len(args) > 0 {
		thread, err = a.client.Get(ctx, args[0])
	} else {
		thread.Requests, err = a.openRequests(ctx)
	}
	for _, r := range thread.Requests {
		switch r.Action = a.wholeAction(ctx, r.Action); {
		case r.Kind != contracts.KindApproval:
			a.note("Skipped %s %s, a %s: use %s.", r.Thread, r.ID, r.Kind, a.waysToAnswer(r.Thread, r.Ask))
		case r.State != contracts.StatePending:
			a.note("Skipped %s %s, which policy has yet to screen.", r.Thread, r.ID)
		case r.Cut:
			a.note("Skipped %s %s, which cannot be shown in full: use %s.", r.Thread, r.ID, a.waysToAnswer(r.Thread, r.Ask))
		default:
			pending = append(pending, r)
		}
	}
	return pending, err
}

func showApprovals(to *screen.Writer, pending []contracts.Request) {
	for _, r := range pending {
		to.Println(screen.Yellow, fmt.Sprintf("%s %s, from %s:", r.Thread, r.ID, whoAsks(r.Agent, r.Child)))
		story.Ask(to, r.Ask)
	}
}

// confirm returns nil if a person types yes.
func (a *app) confirm(ctx context.Context, in *answers, question, ifNot string) error {
	in.listen()
	fmt.Fprintf(a.err, "%s [y/N] ", question)
	select {
	case l := <-in.lines:
		if !in.ended && decisionIn(l.text) == contracts.Allow {
			return nil
		}
		return fail(exitInterrupted, "declined", "%s", ifNot)
	case <-ctx.Done():
		fmt.Fprintln(a.err)
		return ctx.Err()
	}
}

// approveShown reports whether the request is settled, by this answer or by an earlier one.
func (a *app) approveShown(ctx context.Context, r contracts.Request, answer contracts.Answer) (settled bool, err error) {
	answer.Request = r.ID
	receipt, err := a.issue(ctx, r.Thread, &answer)
	no, refused := errors.AsType[*contracts.Refusal](err)
	if err != nil && !refused {
		return false, err
	}
	line := fmt.Sprintf("approved %s %s", r.Thread, r.ID)
	if refused {
		line = fmt.Sprintf("passed over %s %s: %s", r.Thread, r.ID, no.Detail)
	}
	result := map[string]any{"request": r, "receipt": receipt}
	return !refused || no.Code == contracts.CodeAlreadySettled, a.say(result, "%s", line)
}
