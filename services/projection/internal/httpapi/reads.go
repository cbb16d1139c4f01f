package httpapi

import (
	"context"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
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
}

// status does not catch up, so that it answers on a replica that lags.
func status(_ context.Context, c *call, _ none) (replicaStatus, error) {
	roles := map[string]string{}
	for project, role := range c.who.Roles {
		roles[project] = role.String()
	}
	return replicaStatus{Name: c.who.Name, Roles: roles, Progress: c.models.Progress()}, nil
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
	ctx, cancel := context.WithTimeout(ctx, bus.Timeout)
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
