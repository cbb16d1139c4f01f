package cli

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) blob() *cobra.Command {
	var raw bool
	cmd := &cobra.Command{
		Use:               "blob OBJECT",
		Short:             "Print an output or an attachment that was stored aside",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			if raw && (a.out.Terminal || a.json) {
				return usage("--raw goes neither to a terminal nor with --json").try("Send it to a file or a pipe.")
			}
			stored, err := a.client.Open(ctx, args[0])
			if err != nil {
				return err
			}
			defer stored.Close()
			data, err := io.ReadAll(stored)
			if err != nil {
				return err
			}
			var to io.Writer = a.out
			if raw {
				to = os.Stdout
			}
			return a.print(map[string]any{"object": args[0], "size": len(data), "text": string(data)}, func() error {
				_, err := to.Write(data)
				return err
			})
		}),
	}
	cmd.Flags().BoolVar(&raw, "raw", false, "write the exact bytes, control characters included")
	return cmd
}
