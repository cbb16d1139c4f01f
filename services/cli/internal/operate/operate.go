// Package operate has the subcommands that run a Belay, and look after its nodes, its rules and its health.
package operate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/admin"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/fleet"
	"github.com/belay-run/belay/services/cli/internal/input"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Commands returns the group "Operate".
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		up(s),
		console(s),
		configCommand(s),
		command.Parent("policy", "Try out approval rules, and see which are in force", policyCheck(s), policyStatus(s)),
		grants(s),
		env(s),
		agents(s),
		nodes(s),
		doctorCommand(s),
		admin.Command(s),
		recoverCommand(s.Thread()),
		verifyCommand(s),
		decode(s),
	}
}

func configCommand(s *session.Session) *cobra.Command {
	show := func(c local.Configuration, err error) error {
		if err != nil {
			return err
		}
		if os.Getenv("NATS_URL") != "" {
			s.Note("NATS_URL names a Belay that has a configuration of its own.")
		}
		result := struct {
			File     string       `json:"file,omitempty"`
			Source   local.Source `json:"source"`
			UserFile string       `json:"user_file,omitempty"`
		}{c.File, c.Source, local.UserFile()}
		return s.Say(result, "%s", c.Describe())
	}
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Say which configuration file the Belay on this machine uses, and check it",
		Long: `Say which configuration file the Belay on this machine uses, and check it. That is
the file that its data folder last ran with, until --config names another. At first it
is $XDG_CONFIG_HOME/belay/config.yaml (~/.config/belay/config.yaml), if that exists.`,
		RunE: func(*cobra.Command, []string) error { return show(local.InForce("")) },
	}
	var data string
	forget := &cobra.Command{
		Use:   "forget",
		Short: "Have the data folder go back to your own file, or else to the defaults",
		RunE: func(*cobra.Command, []string) error {
			folder, err := local.ChooseFolder(data)
			if err != nil {
				return err
			}
			if err := folder.Forget(); err != nil {
				return err
			}
			return show(folder.Configuration(""))
		},
	}
	forget.Flags().StringVar(&data, "data", "", "the data `folder`, as given to belay up (BELAY_DATA)")
	cmd.AddCommand(forget)
	return cmd
}

func env(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "env",
		Short:   "Print the exports that the nats CLI needs",
		Example: "  eval \"$(belay env)\"\n  nats sub 'belay.live.>' --translate 'belay decode'",
		RunE: command.Connected(s, local.Running, func(context.Context, []string) error {
			vars := map[string]string{"NATS_URL": os.Getenv("NATS_URL"), "NATS_CREDS": os.Getenv("NATS_CREDS")}
			if s.Local != nil {
				vars["NATS_URL"] = s.Local.NATSURL
			}
			maps.DeleteFunc(vars, func(_, value string) bool { return value == "" })
			s.WarnIfOnDemand()
			if s.JSON {
				return s.WriteJSON(vars)
			}
			for _, name := range slices.Sorted(maps.Keys(vars)) {
				fmt.Fprintf(s.Out, "export %s='%s'\n", name, strings.ReplaceAll(vars[name], "'", `'\''`))
			}
			return nil
		}),
	}
}

func decode(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "decode",
		Short: "Turn a message's body on stdin into JSON",
		Long: `Turn a body on stdin, in MessagePack or JSON, into one line of JSON. Other bytes
give {"undecodable": WHY, "bytes": N} and exit 0, so that a subscription goes on.`,
		Example: "  nats sub 'belay.live.>' --translate 'belay decode'",
		RunE: func(cmd *cobra.Command, _ []string) error {
			const largestPayload = 64 << 20 // No NATS server allows more.
			body, err := input.ReadStdin(s, largestPayload).All(cmd.Context())
			if err != nil {
				return err
			}
			if len(bytes.TrimSpace(body)) == 0 {
				body = []byte("{}")
			}
			text, err := contracts.ToJSON(body)
			if err != nil {
				why := "neither JSON nor MessagePack: " + err.Error()
				return s.WriteJSON(map[string]any{"undecodable": why, "bytes": len(body)})
			}
			_, err = fmt.Fprintf(s.Out, "%s\n", text)
			return err
		},
	}
}

func nodes(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "nodes",
		Short: "List the machines that run agents",
		RunE: command.Connected(s, local.Running, func(ctx context.Context, _ []string) error {
			nodes, err := s.Client.Nodes(ctx)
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
				started, agents := describe.Ago(n.StartedAt), strings.Join(fleet.Installed(n), ", ")
				rows = append(rows, []string{n.Name, state, n.Pool, string(n.Isolation), load, started, agents})
			}
			return s.Table(map[string]any{"nodes": nodes}, rows, "No node has joined. Start belay-execution.")
		}),
	}
}

func agents(s *session.Session) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "agents",
		Short: "List the agents that the nodes offer, and what is missing",
		RunE: func(cmd *cobra.Command, _ []string) error {
			nodes, err := liveNodes(cmd.Context(), s, file)
			if err != nil {
				return err
			}
			offers := fleet.Offers(nodes)
			rows := [][]string{{"AGENT", "NODE", "POOL", "MODEL", "STATE"}}
			for _, o := range offers {
				rows = append(rows, []string{o.Name, o.Node, o.Pool, o.Model, cmp.Or(o.Problem, "installed")})
			}
			return s.Table(map[string]any{"agents": offers}, rows, "No node is alive. See `belay nodes`.")
		},
	}
	command.ConfigFlag(cmd, &file, " to assume if no Belay is running")
	return cmd
}

func liveNodes(ctx context.Context, s *session.Session, file string) ([]client.Node, error) {
	switch err := s.Connect(ctx, local.Running); {
	case errors.Is(err, local.ErrNone):
		s.Note("No Belay is running. This is what one on this machine would offer.")
		return trialNode(ctx, s, file)
	case err != nil:
		return nil, err
	}
	nodes, err := s.Client.Nodes(ctx)
	return slices.DeleteFunc(nodes, func(n client.Node) bool { return !n.Alive }), err
}

// trialNode starts a real node just to list it, in a folder of its own where it finds no work.
func trialNode(ctx context.Context, s *session.Session, file string) (nodes []client.Node, err error) {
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
	opts := local.Options{Folder: local.Folder(dir), Ports: []int{0}, Log: s.Logger()}
	opts.Config.Config = cfg.Config
	err = local.Serve(ctx, opts, func(ctx context.Context, address local.Address) error {
		c, err := client.Connect(address.NATSURL, s.Project)
		if err != nil {
			return err
		}
		defer c.Close()
		nodes, err = c.Nodes(ctx)
		return err
	})
	return nodes, cmp.Or(err, ctx.Err())
}

func recoverCommand(t *session.Thread) *cobra.Command {
	cmd := command.Sending(t, &cobra.Command{
		Use:   "recover THREAD",
		Short: "Lift a quarantine, on your word that the agent is dead",
		Long: `Lift a quarantine, on your word that the agent's processes are dead. If they are
not, two agents may work in one folder. A node that returns lifts it by itself.

If the node is gone, the thread goes on elsewhere from its last checkpoint, and
this says what stays behind.`,
		ValidArgsFunction: complete.Args(t, complete.Threads),
		RunE: command.OnThread(t, local.History, func(ctx context.Context, _ []string) error {
			return sendRecover(ctx, t)
		}),
	})
	return command.WithChild(t, cmd)
}

func sendRecover(ctx context.Context, t *session.Thread) error {
	before, _ := t.Get(ctx) // It only saves reading the whole journal.
	receipt, err := t.Do(ctx, &contracts.Recover{})
	if err != nil {
		return err
	}
	var recovered contracts.ThreadRecovered
	for e, err := range t.HistoryOf(ctx, receipt, before.Seq) {
		if err != nil {
			return exit.Explain(err).Try("It is recovered. %s tells what was lost.", t.Suggest("show %s", t.Name))
		}
		if d, ok := e.Data.(*contracts.ThreadRecovered); ok && e.Child == t.Child && e.Seq <= receipt.Seq {
			recovered = *d
		}
	}
	if t.JSON {
		return t.WriteJSON(struct {
			contracts.Receipt
			LeftNode string `json:"left_node,omitempty"`
			Lost     string `json:"lost,omitempty"`
		}{receipt, recovered.LeftNode, recovered.Lost})
	}
	t.Out.Println(screen.Plain, "recovered "+t.Args())
	if recovered.LeftNode != "" {
		t.Out.Println(screen.Plain, "It has left node "+recovered.LeftNode+".")
		t.Out.Quote(screen.Yellow, recovered.Lost)
	}
	return nil
}
