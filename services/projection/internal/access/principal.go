// Package access says who is asking over HTTP, and what they may do.
package access

import (
	"context"
	"maps"
	"slices"

	"github.com/belay-run/belay/contracts"
)

// Role is what someone may do in a project. Each includes those before it.
type Role = contracts.Role

// The roles. The table of verbs in package contracts says what each may do.
const (
	Nobody   Role = 0
	Viewer        = contracts.RoleViewer
	Sender        = contracts.RoleSender
	Approver      = contracts.RoleApprover
	Admin         = contracts.RoleAdmin
)

// EveryProject stands for all projects in [Principal.Roles].
const EveryProject = "*"

// Principal is a token, or a person who has signed in.
type Principal struct {
	// Name is the actor of their commands.
	Name string
	// Roles is by project.
	Roles map[string]Role
}

// Role returns their role in a project.
func (p Principal) Role(project string) Role { return max(p.Roles[project], p.Roles[EveryProject]) }

// Projects returns those that they may see: all that are named for them, and of
// the existing ones, those that EveryProject covers.
func (p Principal) Projects(existing []string) []string {
	all := slices.Concat(existing, slices.Collect(maps.Keys(p.Roles)))
	all = slices.DeleteFunc(all, func(project string) bool { return project == EveryProject || p.Role(project) == Nobody })
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

type principalKey struct{}

// With returns a context for the requests of p.
func With(ctx context.Context, p Principal) context.Context {
	return context.WithValue(ctx, principalKey{}, p)
}

// From returns who is asking. Without a sign-in, they have no role anywhere.
func From(ctx context.Context) Principal {
	p, _ := ctx.Value(principalKey{}).(Principal)
	return p
}
