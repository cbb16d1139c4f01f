// Package auth writes the NATS accounts and users of a deployment, each with no more
// rights than its job needs.
//
// Permissions alone would not hold. The server does not check a message's reply
// subject against them, so whoever may store a message in an account can have the
// server's answer stored in any stream there, the journals included. Only dispatch,
// approval, projection and the admin therefore share the account with the streams.
// Each node, and each role of each project, has an account to itself that imports
// just the subjects which it may use. An answer can then reach nothing else.
//
// For the same reason none of those may create a stream or a consumer, which can
// deliver anywhere. Dispatch makes the ones that they need.
package auth

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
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

var builtIn = []User{Dispatch, Approval, Projection, Admin, System}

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
	if u != System && slices.Contains(builtIn, u) {
		return belayAccount
	}
	return string(u)
}

// rights returns what u may do. A node takes new threads from its pool alone.
func (u User) rights(pool string) (rights, error) {
	switch parts := strings.Split(string(u), "."); {
	case slices.Contains(builtIn, u):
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
	return rights{}, fmt.Errorf("%q is no user: give one of %v, node.NAME or project.NAME.ROLE, "+
		"where a name has only letters, digits, _ and -", u, builtIn)
}

// Inspect returns the user that a credentials file was written for, and the subjects
// which that user needs under this release but is not granted. The user is empty for a
// file that came from elsewhere.
func Inspect(file, pool string) (u User, lacks []string) {
	content, _ := os.ReadFile(file) // The connection reports a file that is no good.
	token, _ := jwt.ParseDecoratedJWT(content)
	claims, err := jwt.DecodeUserClaims(token)
	if err != nil {
		return "", nil
	}
	r, err := User(claims.Name).rights(pool)
	if err != nil {
		return "", nil
	}
	needs := r.permissions()
	for _, side := range [][2]jwt.Permission{{needs.Pub, claims.Pub}, {needs.Sub, claims.Sub}} {
		for _, subject := range side[0].Allow {
			covers := func(granted string) bool { return jwt.Subject(subject).IsContainedIn(jwt.Subject(granted)) }
			if granted := side[1].Allow; len(granted) > 0 && !slices.ContainsFunc(granted, covers) {
				lacks = append(lacks, subject)
			}
		}
	}
	return User(claims.Name), lacks
}

// NodeName is empty unless u is a node.
func (u User) NodeName() string {
	if name, ok := strings.CutPrefix(string(u), string(Node(""))); ok {
		return name
	}
	return ""
}

// Project is empty unless u is a role in one.
func (u User) Project() string {
	if parts := strings.Split(string(u), "."); len(parts) == 3 {
		return parts[1]
	}
	return ""
}

// Inbox starts the subjects on which u may get answers, when it works on a project.
func (u User) Inbox(project string) string {
	switch {
	case u == Dispatch, u == Approval, u == Projection:
		return bus.InboxPrefix(string(u))
	case u.NodeName() != "":
		return bus.InboxPrefix("execution")
	}
	return contracts.ReplyPrefix(project)
}
