package cli

import (
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/auth"
)

func (a *app) creds() *cobra.Command {
	var nodes, projects, revoked []string
	var order auth.Order
	cmd := &cobra.Command{
		Use:   "creds FOLDER",
		Short: "Write least-privilege NATS users, and the servers' auth.conf",
		Long: `Write least-privilege NATS users, and the auth.conf that each server includes.

It needs no server. Run it again on the same folder to add nodes or projects, and
after an upgrade. It keeps every key, so the files that you handed out stay good.`,
		Example: `  belay admin creds ./creds --nodes node-0,node-1 --projects web
  belay admin creds ./creds --nodes gpu-0 --pool gpu
  belay admin creds ./creds --revoke project.web.sender --projects web`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			for _, node := range nodes {
				order.Users = append(order.Users, auth.Node(node))
			}
			for _, project := range projects {
				for _, role := range auth.Roles {
					order.Users = append(order.Users, auth.Member(project, role))
				}
			}
			for _, user := range revoked {
				order.Revoke = append(order.Revoke, auth.User(user))
			}
			return a.issueCreds(auth.Folder(args[0]), order)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&nodes, "nodes", nil, "write a user for each of these `names`, which its node then goes by")
	flags.StringVar(&order.Pool, "pool", "default", "the `pool` that those nodes take work from")
	flags.StringSliceVar(&projects, "projects", nil, "write a viewer, a sender and an approver for each of these `projects`")
	flags.StringSliceVar(&revoked, "revoke", nil, "end the present files of these `users`, named as the files are without .creds")
	return cmd
}

func (a *app) issueCreds(folder auth.Folder, order auth.Order) error {
	users, err := folder.Issue(order)
	if err != nil {
		return usage("%v", err)
	}
	written := struct {
		Config  string               `json:"config"`
		Users   map[auth.User]string `json:"users"`
		Revoked []auth.User          `json:"revoked,omitempty"`
	}{folder.Config(), map[auth.User]string{}, order.Revoke}
	rows := [][]string{{"FOR", "FILE"}, {"every NATS server", folder.Config()}}
	for _, u := range users {
		written.Users[u] = folder.Creds(u)
		rows = append(rows, []string{string(u), folder.Creds(u)})
	}
	if err := a.table(written, rows, ""); err != nil {
		return err
	}
	for _, u := range order.Revoke {
		a.note("Revoked %s: its old file works until every server has loaded the new auth.conf.", u)
	}
	a.note("Include auth.conf in each server's configuration, and reload those that run.")
	a.note("Give each .creds file to its user alone, as NATS_CREDS.")
	a.note("Keep the keys folder safe: the streams belong to those keys.")
	return nil
}
