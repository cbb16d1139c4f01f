package auth

import (
	"os"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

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
