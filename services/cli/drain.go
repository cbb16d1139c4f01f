package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// drained is the result of a drain, or of its undoing.
type drained struct {
	Node     string `json:"node"`
	Draining bool   `json:"draining"`
	// Stays says, for each of the project's threads that cannot leave, why not.
	Stays map[string]string `json:"stays,omitempty"`
}

func (a *app) drain() *cobra.Command {
	var undo, wait bool
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Have a node's threads go on elsewhere",
		Long: `Have a node take no new threads, and its own go on elsewhere with their files.
Runs in progress finish first. It lasts until --undo, through restarts too.
This names the project's threads that cannot leave.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.nodeNames),
		RunE: a.connected(local.History, func(ctx context.Context, args []string) error {
			switch node := args[0]; {
			case undo && wait:
				return usage("--undo leaves nothing to wait for").try("Leave --wait out.")
			case undo:
				return a.undrain(ctx, node)
			default:
				return a.beginDrain(ctx, node, wait)
			}
		}),
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "let the node take threads again")
	cmd.Flags().BoolVar(&wait, "wait", false, "exit once no agent of any project is left on the node")
	return cmd
}

func (a *app) undrain(ctx context.Context, name string) error {
	if _, _, err := a.findNode(ctx, name); err != nil {
		return err
	}
	if err := a.client.Undrain(ctx, name); err != nil {
		return err
	}
	return a.say(drained{Node: name}, "node %s takes threads again", name)
}

func (a *app) beginDrain(ctx context.Context, name string, wait bool) error {
	node, relieved, err := a.findNode(ctx, name)
	if err != nil {
		return err
	}
	if err := a.client.Drain(ctx, name); err != nil {
		return err
	}
	if !relieved {
		a.note("Pool %s has no other live node that takes threads. Until it has, new threads wait and no thread leaves %s.", node.Pool, name)
	}
	state := "draining"
	if wait {
		if err := a.awaitEmpty(ctx, name); err != nil {
			return explain(err).try("The drain stands, until `belay admin drain %s --undo`.", name)
		}
		state = "drained: it has no agent left"
	}
	result := drained{Node: name, Draining: true}
	if result.Stays, err = a.staying(ctx, name); err != nil {
		a.note("Cannot tell which threads stay: %v", err)
	}
	return a.print(result, func() error {
		fmt.Fprintf(a.out, "node %s is %s\n", name, state)
		for _, thread := range slices.Sorted(maps.Keys(result.Stays)) {
			fmt.Fprintf(a.out, "thread %s stays: %s\n", thread, screen.Line(result.Stays[thread]))
		}
		return nil
	})
}

// findNode also reports whether another node could take its threads.
func (a *app) findNode(ctx context.Context, name string) (node client.Node, relieved bool, err error) {
	nodes, err := a.client.Nodes(ctx)
	if err != nil {
		return node, false, err
	}
	i := slices.IndexFunc(nodes, func(n client.Node) bool { return n.Name == name })
	if i < 0 {
		return node, false, fail(exitNotFound, string(contracts.CodeNotFound), "no node %q has joined", name).try("`belay nodes` lists them.")
	}
	node = nodes[i]
	return node, slices.ContainsFunc(nodes, func(n client.Node) bool {
		return n.Name != name && n.Pool == node.Pool && n.Alive && !n.Draining
	}), nil
}

func (a *app) awaitEmpty(ctx context.Context, name string) error {
	const askEvery = 250 * time.Millisecond
	for told := false; ; told = true {
		node, _, err := a.findNode(ctx, name)
		if err != nil {
			return err
		}
		switch left, err := a.client.Environments(ctx, name); {
		case err != nil || left == 0:
			return err
		case !node.Alive:
			return fail(exitUnreachable, "unreachable", "node %s is gone, and some of its agents may be alive: bring it back, or recover their threads", name)
		case !told:
			a.note("Waiting for the agents on %s to finish (%d).", name, left)
		}
		select {
		case <-time.After(askEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *app) staying(ctx context.Context, node string) (map[string]string, error) {
	all, err := a.threads(ctx, contracts.ThreadsQuery{})
	stays := map[string]string{}
	for _, t := range all.Threads {
		if t.Node != node {
			continue
		}
		switch thread, err := a.client.Get(ctx, t.Thread); {
		case err != nil && !refusedAs(err, contracts.CodeDeleted):
			return stays, err
		case thread.Stays != "":
			stays[t.Thread] = thread.Stays
		}
	}
	return stays, err
}
