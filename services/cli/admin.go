package cli

import "github.com/spf13/cobra"

func (a *app) admin() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admin",
		Short: "Look after the deployment as a whole",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.creds(), a.drain())
	return cmd
}
