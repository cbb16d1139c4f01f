package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
)

func (a *app) nodes() *cobra.Command {
	return &cobra.Command{
		Use:   "nodes",
		Short: "List the machines that run agents",
		Args:  cobra.NoArgs,
		RunE: a.connected(local.Running, func(ctx context.Context, _ []string) error {
			nodes, err := a.client.Nodes(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"NODE", "STATE", "POOL", "ISOLATION", "ENVIRONMENTS", "STARTED", "AGENTS"}}
			for _, n := range nodes {
				state, load := "gone", ""
				if n.Alive {
					state, load = "alive", fmt.Sprintf("%d/%d", n.Environments, n.MaxEnvironments)
				}
				if n.Draining {
					state += ", draining"
				}
				agents := strings.Join(installed([]client.Node{n}), ", ")
				rows = append(rows, []string{n.Name, state, n.Pool, string(n.Isolation), load, ago(n.StartedAt), agents})
			}
			return a.table(map[string]any{"nodes": nodes}, rows, "No node has joined. Start belay-execution.")
		}),
	}
}
