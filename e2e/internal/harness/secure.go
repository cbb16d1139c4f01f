package harness

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/auth"
)

// Projects are those that a secured deployment has users for.
var Projects = []string{contracts.DefaultProject, "other"}

// secure writes the credentials, and returns the server's part of them.
func (d *Deployment) secure() (accounts string) {
	if !d.options.Secured && os.Getenv("BELAY_TEST_SECURED") == "" {
		return ""
	}
	const nodes = 4
	var order auth.Order
	for n := range nodes {
		order.Users = append(order.Users, auth.Node(NodeName(n)))
	}
	for _, project := range Projects {
		for _, role := range auth.Roles {
			order.Users = append(order.Users, auth.Member(project, role))
		}
	}
	d.Creds = auth.Folder(filepath.Join(d.dir, "creds"))
	_, err := d.Creds.Issue(order)
	require.NoError(d.tb, err)
	return d.Creds.Config()
}

// NodeName is the name of a secured deployment's node, counting from 0.
func NodeName(n int) string { return fmt.Sprint("node-", n) }

// userOf returns the user for the next replica of a service.
func (d *Deployment) userOf(service string) auth.User {
	if service != "execution" {
		return auth.User(service)
	}
	n := 0
	for _, s := range d.services {
		if s.Name == service {
			n++
		}
	}
	return auth.Node(NodeName(n))
}

// As connects as a user, if the deployment is secured.
func (d *Deployment) As(user auth.User) nats.Option {
	if d.Creds == "" {
		return nil
	}
	return nats.UserCredentials(d.Creds.Creds(user))
}
