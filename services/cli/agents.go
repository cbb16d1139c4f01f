package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
)

// offer is an agent on a node.
type offer struct {
	contracts.AgentInfo
	Node string `json:"node"`
	Pool string `json:"pool"`
}

func (a *app) agents() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "agents",
		Short: "List the agents that the nodes offer, and what is missing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			nodes, err := a.liveNodes(cmd.Context(), file)
			if err != nil {
				return err
			}
			all := offers(nodes)
			rows := [][]string{{"AGENT", "NODE", "POOL", "MODEL", "STATE"}}
			for _, o := range all {
				rows = append(rows, []string{o.Name, o.Node, o.Pool, o.Model, cmp.Or(o.Problem, "installed")})
			}
			return a.table(map[string]any{"agents": all}, rows, "No node is alive. See `belay nodes`.")
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "the configuration `file` to assume if no Belay is running"+configDefault)
	return cmd
}

func (a *app) liveNodes(ctx context.Context, file string) ([]client.Node, error) {
	err := a.connect(ctx, local.Running)
	if errors.Is(err, local.ErrNone) {
		a.note("No Belay is running. This is what one on this machine would offer.")
		return a.survey(ctx, file)
	}
	if err != nil {
		return nil, err
	}
	nodes, err := a.client.Nodes(ctx)
	return slices.DeleteFunc(nodes, func(n client.Node) bool { return !n.Alive }), err
}

// survey asks a real node, in a folder of its own where it finds no work.
func (a *app) survey(ctx context.Context, file string) (nodes []client.Node, err error) {
	cfg, err := local.InForce(file)
	if err != nil {
		return nil, err
	}
	cfg.Execution.Node, cfg.NATS.Replicas = cmp.Or(cfg.Execution.Node, "local"), 1
	dir, err := os.MkdirTemp("", "belay-agents-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	opts := local.Options{Folder: local.Folder(dir), Config: local.Configuration{Config: cfg.Config}, Ports: []int{0}, Log: a.logger()}
	err = local.Serve(ctx, opts, func(ctx context.Context, address local.Address) error {
		c, err := client.Connect(address.NATSURL, a.project)
		if err != nil {
			return err
		}
		defer c.Close()
		nodes, err = c.Nodes(ctx)
		return err
	})
	return nodes, cmp.Or(err, ctx.Err())
}

// offers lists the nodes' agents by name.
func offers(nodes []client.Node) []offer {
	all := []offer{}
	for _, n := range nodes {
		for _, agent := range n.Agents {
			all = append(all, offer{agent, n.Name, n.Pool})
		}
	}
	slices.SortStableFunc(all, func(a, b offer) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// installed names the agents that one of the nodes can start.
func installed(nodes []client.Node) (names []string) {
	for _, o := range offers(nodes) {
		if o.Problem == "" {
			names = append(names, o.Name)
		}
	}
	return slices.Compact(names)
}
