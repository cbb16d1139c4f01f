package httpapi

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/projection/internal/model"
	"github.com/belay-run/belay/services/projection/internal/relay"
)

// fresh makes a read see every commit that was stored before the request.
func fresh[Q, A any](read func(model.Reader, context.Context, string, Q) (A, error)) func(context.Context, *call, Q) (A, error) {
	return func(ctx context.Context, c *call, query Q) (answer A, err error) {
		if err := c.models.CatchUp(ctx); err != nil {
			return answer, err
		}
		return read(c.models, ctx, c.ref.Project, query)
	}
}

type replicaStatus struct {
	Name string `json:"name"`
	// Roles is by project, with "*" for all.
	Roles    map[string]string `json:"roles"`
	Progress model.Progress    `json:"progress"`
	Store    storeStatus       `json:"store"`
}

type storeStatus struct {
	// Writable is set if dispatch has just found that every stream takes writes.
	Writable bool `json:"writable"`
	// Problem and Remedy are there if it is not writable, or is so full that new work is refused.
	Problem string `json:"problem,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
}

func tryStore(ctx context.Context, b *bus.Bus) storeStatus {
	switch health, err := bus.AskHealth(ctx, b.Conn); {
	case err != nil:
		return storeStatus{Problem: "dispatch, which tries the writes, does not answer", Remedy: "check that NATS and the dispatch service run"}
	case health.Problem == "" && health.Usage.Past(bus.WorkMark):
		return storeStatus{Writable: true, Problem: "the store is nearly full, " + health.Usage.String(), Remedy: health.Usage.Remedy()}
	default:
		return storeStatus{Writable: health.Problem == "", Problem: health.Problem, Remedy: health.Remedy}
	}
}

// status does not catch up, so that it answers on a replica that lags.
func status(ctx context.Context, c *call, _ none) (replicaStatus, error) {
	roles := map[string]string{}
	for project, role := range c.who.Roles {
		roles[project] = role.String()
	}
	return replicaStatus{Name: c.who.Name, Roles: roles, Progress: c.models.Progress(), Store: tryStore(ctx, c.bus)}, nil
}

type projectList struct {
	Projects []string `json:"projects"`
}

func projects(ctx context.Context, c *call, _ none) (projectList, error) {
	if err := c.models.CatchUp(ctx); err != nil {
		return projectList{}, err
	}
	existing, err := c.models.Projects(ctx)
	return projectList{Projects: append([]string{}, c.who.Projects(existing)...)}, err
}

type nodeList struct {
	Nodes []client.Node `json:"nodes"`
}

// nodes is for everyone, as a node's record names no project and no thread.
func nodes(ctx context.Context, c *call, _ none) (nodeList, error) {
	ctx, cancel := context.WithTimeout(ctx, times.Exchange)
	defer cancel()
	all, err := c.client.Nodes(ctx)
	return nodeList{Nodes: all}, err
}

func grants(ctx context.Context, c *call, query contracts.GrantsQuery) (contracts.GrantPage, error) {
	return c.client.Grants(ctx, query)
}

func policy(ctx context.Context, c *call, _ none) (contracts.PolicyStatus, error) {
	return c.client.Policy(ctx)
}

type threadQuery struct {
	Child string `json:"child,omitempty"`
}

func thread(ctx context.Context, c *call, query threadQuery) (state contracts.Thread, err error) {
	if err := c.models.CatchUp(ctx); err != nil {
		return state, err
	}
	if state, err = c.models.Thread(ctx, c.ref, query.Child); err == nil {
		relay.AddAbsences(ctx, c.bus.Conn, &state)
	}
	return state, err
}

func threadSchedules(ctx context.Context, c *call, _ none) (contracts.ScheduleList, error) {
	return c.client.Schedules(ctx, c.ref.Thread)
}
