package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
)

// Projects are those that a secured deployment has users for.
var Projects = []string{contracts.DefaultProject, "other"}

// securedNodes is how many nodes it has users for.
const securedNodes = 4

// secure writes the credentials, and returns the server's part of them.
func (d *Deployment) secure() (accounts string) {
	if !d.options.Secured && os.Getenv("BELAY_TEST_SECURED") == "" {
		return ""
	}
	d.Creds = auth.Folder(filepath.Join(d.dir, "creds"))
	if d.options.Release != "" {
		d.issueWithCLI(d.options.Release)
		return d.Creds.Config()
	}
	var order auth.Order
	for n := range securedNodes {
		order.Users = append(order.Users, auth.Node(NodeName(n)))
	}
	for _, project := range Projects {
		for _, role := range auth.Roles {
			order.Users = append(order.Users, auth.Member(project, role))
		}
	}
	_, err := d.Creds.Issue(order)
	require.NoError(d.tb, err)
	return d.Creds.Config()
}

// UpgradeCreds runs `belay admin creds` of this release on the folder of [Options.Release],
// and reloads the server. A service takes its new file when it next connects.
func (d *Deployment) UpgradeCreds() {
	d.tb.Helper()
	d.issueWithCLI("")
	require.NoError(d.tb, d.NATS.options.ProcessConfigFile(d.Creds.Config()))
	require.NoError(d.tb, d.NATS.server.ReloadOptions(d.NATS.options.Clone()))
}

func (d *Deployment) issueWithCLI(release string) {
	d.tb.Helper()
	args := []string{programOf(d.tb, release, "belay"), "admin", "creds", string(d.Creds), "--projects", strings.Join(Projects, ",")}
	for n := range securedNodes {
		args = append(args, "--nodes", NodeName(n))
	}
	Sh(d.tb, d.dir, `HOME=$PWD "$@"`, args...)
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
