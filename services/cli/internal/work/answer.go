package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/story"
)

func approve(t *session.Thread) *cobra.Command {
	var all, yes bool
	answer := contracts.Answer{Decision: contracts.Allow}
	cmd := deciding(t, "approve", "Let a tool call run", &answer, func(ctx context.Context, args []string) error {
		if all {
			return approveAll(ctx, t, args, answer, yes)
		}
		return decide(ctx, t, args[1:], answer, "approved")
	})
	cmd.Long += `

With --prefix, it also allows every later command that starts as this one does. ` + "`belay show`" + `
has the prefix, if the request offers one. To remember a request for a host allows that host.

With --all, it shows each pending approval of the project, or of THREAD, and
approves those and no newer one. It asks first at a terminal, and needs --yes elsewhere.
It skips questions, tool calls, unscreened requests and any that it cannot show in full.
One that someone else settles first is reported. Any other refusal exits 3, after the rest.`
	cmd.Example = "  belay approve fix q2 --remember thread\n  belay approve fix --prefix --remember project\n" +
		"  belay approve --all"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if all {
			return cobra.MaximumNArgs(1)(cmd, args)
		}
		return cobra.RangeArgs(1, 2)(cmd, args)
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if all && t.CommandID != "" {
			return exit.Usagef("--id names one command, and --all sends several").Try("Leave --id out.")
		}
		if all && answer.Prefix {
			return exit.Usagef("--prefix is about one command, and --all approves several").Try("Leave one of them out.")
		}
		if answer.Prefix {
			answer.Remember = cmp.Or(answer.Remember, contracts.ScopeThread)
		}
		return nil
	}
	cmd.Flags().BoolVar(&answer.Prefix, "prefix", false,
		"allow all commands with the request's prefix, for the thread unless --remember says otherwise")
	cmd.Flags().BoolVar(&all, "all", false, "approve all that are pending")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "with --all, do not ask first")
	return cmd
}

func deny(t *session.Thread) *cobra.Command {
	answer := contracts.Answer{Decision: contracts.Deny}
	do := func(ctx context.Context, args []string) error { return decide(ctx, t, args[1:], answer, "denied") }
	return deciding(t, "deny", "Keep a tool call from running, or decline a question", &answer, do)
}

// deciding makes what approve and deny have in common. Its flags fill in answer.
func deciding(t *session.Thread, name, short string, answer *contracts.Answer, do command.Action) *cobra.Command {
	cmd := command.Sending(t, &cobra.Command{
		Use:               name + " THREAD [REQUEST]",
		Short:             short,
		Long:              short + ". REQUEST may be left out when exactly one is open.",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: complete.Args(t, complete.Threads, complete.Requests),
		RunE:              answering(t, do),
	})
	cmd.Flags().StringVar(&answer.Reason, "reason", "", "the `text` to record with the decision")
	cmd.Flags().StringVar((*string)(&answer.Remember), "remember", "",
		"decide the identical call, or the host, the same way in this `scope`: thread, or project (in any of its workspaces)")
	complete.Words(cmd, "remember", contracts.ScopeThread, contracts.ScopeProject)
	return cmd
}

func decide(ctx context.Context, t *session.Thread, named []string, answer contracts.Answer, done string) error {
	request, err := chooseRequest(ctx, t, named)
	if err != nil {
		return err
	}
	return settle(ctx, t, request, answer, done)
}

func answer(t *session.Thread) *cobra.Command {
	var asJSON bool
	cmd := command.Sending(t, &cobra.Command{
		Use:   "answer THREAD [REQUEST] VALUE",
		Short: "Answer a question, or give the result of one of the thread's tools",
		Long: `Answer a question, or give the result of one of the thread's tools. REQUEST may be
left out when exactly one is open.

VALUE is text if the request's schema wants a string, and otherwise JSON. A form
with one field also takes that field's value alone. A VALUE of - is read from
stdin. Put -- before one that starts with a dash.`,
		Example: `  belay answer fix "use the staging database"
  belay answer fix q3 '{"rows": 12}'`,
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: complete.Args(t, complete.Threads, complete.Requests),
		RunE: answering(t, func(ctx context.Context, args []string) error {
			return answerWith(ctx, t, args[1:len(args)-1], args[len(args)-1], asJSON)
		}),
	})
	cmd.Flags().BoolVar(&asJSON, "as-json", false, "read VALUE as JSON, whatever the schema wants")
	return cmd
}

func answerWith(ctx context.Context, t *session.Thread, named []string, typed string, asJSON bool) error {
	text, err := input.Text(ctx, t, typed)
	if err != nil {
		return err
	}
	request, err := chooseRequest(ctx, t, named)
	if err != nil {
		return err
	}
	if len(named) == 0 && strings.EqualFold(typed, request.ID) {
		return exit.Usagef("the value is missing").Try("Use %s.", describe.WaysToAnswer(t, request.Ask))
	}
	if typed == "-" {
		text = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	}
	value, err := input.ValueFor(request.Ask, text)
	if asJSON {
		value, err = input.ParseJSON(text)
	}
	if err == nil {
		return settle(ctx, t, request, contracts.Answer{Value: value}, "answered")
	}
	failure := exit.Usagef("the value is no usable JSON: %v", err)
	if request.Schema != "" {
		return failure.Try("It must match %s", request.Schema)
	}
	return failure
}

// answering connects for the commands that settle requests. They start no
// Belay, since it would end before the run that the answer continues.
func answering(t *session.Thread, do command.Action) command.RunE {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			t.Name = args[0]
		}
		pickUp := t.Suggest("run --thread THREAD")
		if contracts.CheckName("thread", t.Name) == nil {
			pickUp = t.Suggest("run --thread %s", t.Name)
		}
		err := command.Connected(t.Session, local.Running, do)(cmd, args)
		if errors.Is(err, local.ErrNone) {
			return exit.Explain(err).Try("A paused thread keeps its requests. "+
				"Start `belay up` and repeat this, or have %s ask you and run the rest.", pickUp)
		}
		if err == nil && t.OnDemand() {
			nodes, _ := t.Client.Nodes(cmd.Context()) // Only a remark depends on it.
			if !slices.ContainsFunc(nodes, func(n client.Node) bool { return n.Alive }) {
				t.Note("This Belay runs no agents, so the thread goes on after %s or `belay up`.", pickUp)
			}
		}
		return err
	}
}

// chooseRequest returns the request that is named, or else the only open one.
func chooseRequest(ctx context.Context, t *session.Thread, named []string) (contracts.Request, error) {
	state, err := t.Get(ctx)
	var open []string
	for _, r := range state.Requests {
		if len(named) == 0 && len(state.Requests) == 1 || len(named) == 1 && strings.EqualFold(named[0], r.ID) {
			return r, nil
		}
		open = append(open, r.ID)
	}
	switch {
	case len(named) == 1: // Dispatch can best say what became of it, and an answer can be stored without dispatch.
		return contracts.Request{Ask: contracts.Ask{ID: named[0]}}, nil
	case err != nil:
	case len(open) == 0:
		err = exit.NotFoundf("thread %s has no open request", t.Name).
			Try("%s lists those of all threads.", t.Suggest("requests"))
	default:
		err = exit.Usagef("thread %s has several open requests: name one of %s", t.Name, strings.Join(open, ", ")).
			Try("%s shows what they ask.", t.Suggest("show %s", t.Name))
	}
	return contracts.Request{}, err
}

// settle sends an answer, and shows what it answered.
func settle(
	ctx context.Context, t *session.Thread, request contracts.Request, answer contracts.Answer, done string,
) error {
	answer.Request = request.ID
	err := t.DoAndSay(ctx, &answer, "%s %s", done, request.ID)
	// An approval takes a decision and no value, and any other request the reverse.
	wrongVerb := request.Kind != "" && (request.Kind == contracts.KindApproval) == (answer.Value != "")
	if wrongVerb && exit.RefusedAs(err, contracts.CodeInvalid) {
		return exit.Explain(err).Try("Use %s.", describe.WaysToAnswer(t, request.Ask))
	}
	if err != nil || t.JSON {
		return err
	}
	story.Ask(t.Out, request.Ask)
	if state, err := t.Get(ctx); err == nil && state.Status == contracts.StatusQuarantined {
		t.Note("The thread is quarantined, and goes on when its node is back. If its agent is surely dead, %s lifts that.",
			t.Suggest("recover %s", t.Name))
	}
	if answer.Remember != "" {
		covers := ""
		if reach := wording.Beyond(request.Prefix, request.Host); reach != "" && (answer.Prefix || request.Host != "") {
			covers = ", and covers all " + reach
		}
		t.Note("The decision is remembered for the %s%s. %s lists what is.", answer.Remember, covers, t.Suggest("grants"))
	}
	return nil
}

// approveAll shows the pending approvals, and answers each of those by its id.
func approveAll(ctx context.Context, t *session.Thread, args []string, answer contracts.Answer, yes bool) error {
	person := input.OpenAnswers(false, t.Err.Terminal && !yes)
	if !yes && !person.Typed {
		return exit.Usagef("there is no terminal at which you would see what you approve").
			Try("Give --yes, or look at %s and approve them one by one.", t.Suggest("requests"))
	}
	pending, err := pendingApprovals(ctx, t, args)
	switch {
	case err != nil:
		return err
	case len(pending) == 0:
		t.Note("No approval is pending.")
	case !yes:
		showApprovals(t.Err, pending)
		question := fmt.Sprintf("Approve all %d?", len(pending))
		if err := person.Confirm(ctx, t.Err, question, "nothing was approved"); err != nil {
			return err
		}
	case !t.JSON:
		showApprovals(t.Out, pending)
	}

	refused := 0
	for _, r := range pending {
		switch settled, err := approveShown(ctx, t.Named(r.Thread), r, answer); {
		case err != nil:
			return err
		case !settled:
			refused++
		}
	}
	if refused > 0 {
		return exit.Fail(exit.Refused, "refused", "%d of %d answers were refused", refused, len(pending)).
			Try("%s lists what is still open.", t.Suggest("requests"))
	}
	return nil
}

// pendingApprovals returns those of the thread in args, or of the project, that can be shown in full.
func pendingApprovals(ctx context.Context, t *session.Thread, args []string) (pending []contracts.Request, err error) {
	var state contracts.Thread
	if len(args) > 0 {
		state, err = t.Get(ctx)
	} else {
		state.Requests, err = t.OpenRequests(ctx)
	}
	for _, r := range state.Requests {
		r.Action = t.WholeAction(ctx, r.Action)
		switch ways := describe.WaysToAnswer(t.Named(r.Thread), r.Ask); {
		case r.Kind != contracts.KindApproval:
			t.Note("Skipped %s %s, a %s: use %s.", r.Thread, r.ID, r.Kind, ways)
		case r.State != contracts.StatePending:
			t.Note("Skipped %s %s, which policy has yet to screen.", r.Thread, r.ID)
		case r.Cut:
			t.Note("Skipped %s %s, which cannot be shown in full: use %s.", r.Thread, r.ID, ways)
		default:
			pending = append(pending, r)
		}
	}
	return pending, err
}

func showApprovals(to *screen.Writer, pending []contracts.Request) {
	for _, r := range pending {
		to.Println(screen.Yellow, fmt.Sprintf("%s %s, from %s:", r.Thread, r.ID, describe.Asker(r.Agent, r.Child)))
		story.Ask(to, r.Ask)
	}
}

// approveShown reports whether the request is settled, by this answer or by an earlier one.
func approveShown(ctx context.Context, t *session.Thread, r contracts.Request, answer contracts.Answer) (bool, error) {
	answer.Request = r.ID
	receipt, err := t.Issue(ctx, &answer)
	result := map[string]any{"request": r, "receipt": receipt}
	if no, refused := errors.AsType[*contracts.Refusal](err); refused {
		return no.Code == contracts.CodeAlreadySettled, t.Say(result, "passed over %s %s: %s", r.Thread, r.ID, no.Detail)
	}
	if err != nil {
		return false, err
	}
	return true, t.Say(result, "approved %s %s", r.Thread, r.ID)
}
