package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// answering is connected for the commands that settle requests. They start no
// Belay, since it would end before the run that the answer continues.
func (a *app) answering(do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		thread := "THREAD"
		if len(args) > 0 && contracts.CheckName("thread", args[0]) == nil {
			thread = args[0]
		}
		pickUp := a.belay("run --thread %s", thread)
		err := a.connected(local.Running, do)(cmd, args)
		if errors.Is(err, local.ErrNone) {
			return explain(err).try("A paused thread keeps its requests. Start `belay up` and repeat this, or have %s ask you and run the rest.", pickUp)
		}
		if err == nil && a.onDemand() && !a.hasNode(cmd.Context()) {
			a.note("This Belay runs no agents, so the thread goes on after %s or `belay up`.", pickUp)
		}
		return err
	}
}

func (a *app) hasNode(ctx context.Context) bool {
	nodes, _ := a.client.Nodes(ctx) // Only a remark depends on it.
	return slices.ContainsFunc(nodes, func(n client.Node) bool { return n.Alive })
}

// settle sends an answer, and shows what it answered.
func (a *app) settle(ctx context.Context, thread string, request contracts.Ask, answer *contracts.Answer, done string) error {
	answer.Request = request.ID
	err := a.command(ctx, thread, answer, "%s %s", done, request.ID)
	if refusedAs(err, contracts.CodeInvalid) && request.Kind != "" && (request.Kind == contracts.KindApproval) == (answer.Value != "") {
		return explain(err).try("Use %s.", a.waysToAnswer(thread, request))
	}
	if err != nil || a.json {
		return err
	}
	story.Ask(a.out, request)
	if state, err := a.client.Get(ctx, thread); err == nil && state.Status == contracts.StatusQuarantined {
		a.note("%s", a.inQuarantine(thread))
	}
	if answer.Remember != "" {
		a.note("The decision is remembered for the %s. %s lists what is.", answer.Remember, a.belay("grants"))
	}
	return nil
}

// inQuarantine says when an answer takes effect in a thread that has lost its node.
func (a *app) inQuarantine(thread string) string {
	return "The thread is quarantined, and goes on when its node is back. If its agent is surely dead, " + a.belay("recover %s", thread) + " lifts that."
}

// waysToAnswer suggests the commands that settle a request.
func (a *app) waysToAnswer(thread string, r contracts.Ask) string {
	accept := a.belay("answer %s %s VALUE", thread, r.ID)
	if r.Kind == contracts.KindApproval {
		accept = a.belay("approve %s %s", thread, r.ID)
	}
	return accept + " or " + a.belay("deny %s %s", thread, r.ID)
}

// chooseRequest returns the request that is named, or else the only open one.
func (a *app) chooseRequest(ctx context.Context, name string, named []string) (contracts.Ask, error) {
	thread, err := a.client.Get(ctx, name)
	var open []string
	for _, r := range thread.Requests {
		if len(named) == 0 && len(thread.Requests) == 1 || len(named) == 1 && strings.EqualFold(named[0], r.ID) {
			return r.Ask, nil
		}
		open = append(open, r.ID)
	}
	switch {
	case len(named) == 1: // Dispatch can best say what became of it, and an answer can be stored without dispatch.
		return contracts.Ask{ID: named[0]}, nil
	case err != nil:
		return contracts.Ask{}, err
	case len(open) == 0:
		return contracts.Ask{}, fail(exitNotFound, "not_found", "thread %s has no open request", name).try("%s lists those of all threads.", a.belay("requests"))
	}
	return contracts.Ask{}, usage("thread %s has several open requests: name one of %s", name, strings.Join(open, ", ")).
		try("%s shows what they ask.", a.belay("show %s", name))
}
