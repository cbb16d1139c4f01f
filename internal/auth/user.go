package auth

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// User names a credential: a service, "admin", "system", "node.NAME" or "project.NAME.ROLE".
type User string

// The users that every deployment has.
const (
	Dispatch   User = "dispatch"
	Approval   User = "approval"
	Projection User = "projection"
	// Admin may do anything to Belay, and System to the servers.
	Admin  User = "admin"
	System User = "system"
)

var standing = []User{Dispatch, Approval, Projection, Admin, System}

// Roles are those that have a user in each project. The role of admin is the user [Admin].
var Roles = []contracts.Role{contracts.RoleViewer, contracts.RoleSender, contracts.RoleApprover}

// Node returns the user of a node.
func Node(name string) User { return User("node." + name) }

// Member returns the user for a role in a project.
func Member(project string, role contracts.Role) User {
	return User("project." + project + "." + role.String())
}

// The accounts that are not named for their one user.
const (
	belayAccount  = "belay"
	systemAccount = "system"
)

func (u User) account() string {
	if u != System && slices.Contains(standing, u) {
		return belayAccount
	}
	return string(u)
}

// rights returns what u may do. A node takes new threads from its pool alone.
func (u User) rights(pool string) (rights, error) {
	switch parts := strings.Split(string(u), "."); {
	case slices.Contains(standing, u):
		return serviceRights(u), nil
	case len(parts) == 2 && parts[0] == "node":
		if no := cmp.Or(contracts.CheckName("node", parts[1]), contracts.CheckName("pool", pool)); no != nil {
			return rights{}, no
		}
		return nodeRights(parts[1], pool), nil
	case len(parts) == 3 && parts[0] == "project" && slices.Contains(Roles, contracts.RoleOf(parts[2])):
		if no := contracts.CheckName("project", parts[1]); no != nil {
			return rights{}, no
		}
		return memberRights(parts[1], contracts.RoleOf(parts[2])), nil
	}
	return rights{}, fmt.Errorf("%q is no user: give one of %v, node.NAME or project.NAME.ROLE, where a name has only letters, digits, _ and -", u, standing)
}
