package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// configure gives a session the thread's settings, whatever it was left with. The
// model comes first, as it decides which efforts and modes there are. Usual is what a
// new session has, if the thread goes back to that.
func (a *Agent) configure(ctx context.Context, restored bool, usual controls) error {
	o, launch := &a.offers, &a.launch
	if err := a.chooseModel(ctx, usual.model.current); err != nil {
		return err
	}
	a.mu.Lock()
	offer, modes := o.offer(), o.mode
	a.mu.Unlock()
	if launch.NoModel != "" && offer.Model == launch.NoModel {
		return a.loggedOut()
	}
	wanted := launch.Chosen
	wanted.Model = "" // It is in use, whatever the agent calls it.
	if err := offer.Lacks(wanted); err != nil {
		return &Failure{Cause: contracts.CauseUnsupported, Text: err.Error()}
	}
	if back := cmp.Or(usual.effort.current, contracts.Default); wanted.Effort == "" && launch.Reverts && slices.Contains(offer.Efforts, back) {
		wanted.Effort = back
	}
	if wanted.Effort != "" {
		if err := a.await(ctx, func(done func(error)) { o.setEffort(wanted.Effort, done) }); err != nil {
			return fmt.Errorf("the agent did not take %q as its effort: %w", wanted.Effort, a.explain(err))
		}
	}
	for _, mode := range modesToSet(modes, launch.AskMode, wanted.Plan, restored) {
		if err := a.await(ctx, func(done func(error)) { o.setMode(mode, done) }); err != nil {
			return fmt.Errorf("the agent did not take %q as its mode: %w", mode, a.explain(err))
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	var chose contracts.Choice
	if o.mode.current == agents.PlanMode && !wanted.Plan {
		chose.Plan = new(true) // Its own settings say so. The next start must not undo that.
	}
	o.open = true
	o.publish(o.offer(), chose)
	o.keepAsking()
	return nil
}

// modesToSet goes through the mode that asks on the way to a plan, as that is where an
// agent returns to. Without one, it only leaves a plan that the thread has left.
func modesToSet(modes control, ask string, plan, restored bool) (path []string) {
	if ask != "" {
		path = append(path, ask)
	} else if !plan && restored && modes.current == agents.PlanMode {
		// Agents list their usual mode first.
		if i := slices.IndexFunc(modes.values, func(mode string) bool { return mode != agents.PlanMode }); i >= 0 {
			path = append(path, modes.values[max(i, slices.Index(modes.values, "default"))])
		}
	}
	if plan {
		path = append(path, agents.PlanMode)
	}
	return path
}

// chooseModel lets the agent judge the name, as some take more than they list.
func (a *Agent) chooseModel(ctx context.Context, usual string) error {
	o, launch := &a.offers, &a.launch
	a.mu.Lock()
	before := o.model
	a.mu.Unlock()
	id, listed := cmp.Or(launch.Model, usual), launch.Model == ""
	if i := slices.IndexFunc(before.values, func(value string) bool { return o.modelName(value) == id }); i >= 0 {
		id, listed = before.values[i], true
	}
	if id == "" || id == before.current || launch.Model != "" && launch.StartsWithModel && !launch.MayIgnoreModel {
		return nil
	}
	err := a.await(ctx, func(done func(error)) { o.setModel(id, done) })

	a.mu.Lock()
	defer a.mu.Unlock()
	_, refused := errors.AsType[*acp.RequestError](err)
	ignored := err == nil && !listed && o.model.current == before.current
	switch {
	case err == nil && !ignored:
		o.takesUnlisted = !listed
		return nil
	case launch.NoModel != "" && before.current == launch.NoModel:
		return a.loggedOut()
	case listed || !refused && !ignored || FailureOf(a.explain(err)).Cause == contracts.CauseLogin:
		return fmt.Errorf("the agent did not take %q as its model: %w", id, a.explain(err))
	}
	lacks := contracts.Offer{Models: o.offer().Models}.Lacks(contracts.Settings{Agent: launch.Chosen.Agent, Model: launch.Model})
	if launch.Chosen.Model == "" {
		return fmt.Errorf("correct the `model` of its entry in the node's configuration: %w", lacks)
	}
	return &Failure{Cause: contracts.CauseUnsupported, Text: fmt.Sprint(lacks)}
}

func (a *Agent) loggedOut() error {
	return &Failure{Cause: contracts.CauseLogin, Text: "the agent is not logged in, and has no model. " + a.launch.Login}
}
