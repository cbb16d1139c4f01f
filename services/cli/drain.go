package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/drain"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// drained is the result of a drain, or of its undoing.
type drained struct {
	Node     string `json:"node"`
	Draining bool   `json:"draining"`
	// Drained is set if --wait has found that the node can go.
	Drained bool `json:"drained,omitempty"`
	// Stays says, for each of this project's threads that cannot leave, why not.
	Stays map[string]string `json:"stays,omitempty"`
	// Folders are those of all projects whose work cannot all leave.
	Folders []drain.Finding `json:"folders,omitempty"`
}

func (a *app) drain() *cobra.Command {
	var (
		undo, wait bool
		survey     drain.Survey
	)
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Have a node's threads go on elsewhere",
		Long: `Have a node take no new threads, and its own go on elsewhere with their files.
Runs in progress finish first. It lasts until --undo, through restarts too.
This names the threads of every project that are known to stay.

--wait waits until no agent is left, and has every folder on the node saved and
read back. It exits with 0 only if the node can then go with no work lost, apart
from the folders that were given with --dir.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(a.nodeNames),
		RunE: a.asAdmin(func(ctx context.Context, b *bus.Bus, args []string) error {
			switch {
			case undo && wait:
				return usage("--undo leaves nothing to wait for").try("Leave --wait out.")
			case survey.Discard && !wait:
				return usage("--discard gives up what --wait cannot save").try("Give --wait too, without --undo.")
			case survey.Patience <= 0:
				return usage("--save-timeout is %s: give a time such as 10m", survey.Patience)
			case undo:
				return a.undrain(ctx, args[0])
			}
			survey.Node, survey.Bus, survey.Connect = args[0], b, a.dial
			return a.beginDrain(ctx, survey, wait)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&undo, "undo", false, "let the node take threads again")
	flags.BoolVar(&wait, "wait", false, "exit once no agent of any project is left on the node, and its folders are saved")
	flags.BoolVar(&survey.Discard, "discard", false, "with --wait, give up what cannot be saved; each thread records that")
	flags.StringVar(&survey.Actor, "actor", userName(), "the `name` to record")
	flags.DurationVar(&survey.Patience, "save-timeout", 10*time.Minute, "how long the save of one thread may take")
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

func (a *app) beginDrain(ctx context.Context, survey drain.Survey, wait bool) error {
	name := survey.Node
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
	if wait {
		return a.finishDrain(ctx, survey)
	}
	findings, err := survey.Run(ctx)
	if err != nil {
		a.note("Cannot tell which threads stay: %v", err)
	}
	return a.printDrain(drained{Node: name, Draining: true, Folders: findings})
}

func (a *app) finishDrain(ctx context.Context, survey drain.Survey) error {
	name := survey.Node
	stands := fmt.Sprintf("The drain stands, until `belay admin drain %s --undo`.", name)
	node, err := a.awaitEmpty(ctx, name)
	if err != nil {
		return explain(err).try("%s", stands)
	}
	survey.Save, survey.Gone = node.Alive, !node.Alive
	if !node.Alive {
		a.note("Node %s is gone, so nothing is saved now: this goes by what it last reported.", name)
	}
	findings, err := survey.Run(ctx)
	agents := 0
	if err == nil {
		agents, err = a.client.Environments(ctx, name)
	}
	var verdict error
	switch lost, unknown := named(findings, drain.Unsaved), named(findings, drain.Unknown); {
	case err != nil:
		f := explain(err)
		verdict = fail(f.Exit, f.Code, "cannot tell whether node %s has unsaved work: %v", name, err).try("%s", stands)
	case unknown != "":
		verdict = unsaved("cannot tell whether the work of %s is saved", unknown).try("Repeat this once the cause is mended. %s", stands)
	case lost != "":
		verdict = unsaved("node %s has work that is saved nowhere else, in %s", name, lost).
			try("Mend the causes and repeat this, or add --discard to give that work up. %s", stands)
	case agents > 0:
		verdict = unsaved("an agent has started on %s again, in a thread that could not leave", name).try("Repeat this. %s", stands)
	}
	result := drained{Node: name, Draining: true, Drained: verdict == nil, Folders: findings}
	return cmp.Or(a.printDrain(result), verdict)
}

// named lists the threads that have a finding of one kind.
func named(findings []drain.Finding, kind drain.Kind) string {
	var names []string
	for _, f := range findings {
		if f.Kind == kind {
			names = append(names, f.Project+"/"+f.Thread)
		}
	}
	return strings.Join(slices.Compact(names), ", ")
}

func (a *app) printDrain(result drained) error {
	result.Stays = map[string]string{}
	for _, f := range result.Folders {
		if f.Project == a.project && (f.Kind == drain.Dir || f.Kind == drain.Unsaved) {
			result.Stays[f.Thread] = cmp.Or(result.Stays[f.Thread], f.Reason)
		}
	}
	return a.print(result, func() error {
		state := "draining"
		if result.Drained {
			state = "drained: it has no agent left"
		}
		fmt.Fprintf(a.out, "node %s is %s\n", result.Node, state)
		fates := map[drain.Kind]string{drain.Dir: "stays", drain.Unsaved: "stays", drain.Discarded: "gives up", drain.Unknown: "may stay"}
		for _, f := range result.Folders {
			thread := strings.TrimSpace(f.Project + "/" + f.Thread + " " + f.Child)
			fmt.Fprintf(a.out, "thread %s %s: %s\n", thread, fates[f.Kind], screen.Line(f.Reason))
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

// awaitEmpty returns the node as it is once it has no agent.
func (a *app) awaitEmpty(ctx context.Context, name string) (client.Node, error) {
	const askEvery = 250 * time.Millisecond
	for told := false; ; told = true {
		node, _, err := a.findNode(ctx, name)
		if err != nil {
			return node, err
		}
		switch left, err := a.client.Environments(ctx, name); {
		case err != nil || left == 0:
			return node, err
		case !node.Alive:
			return node, fail(exitUnreachable, "unreachable", "node %s is gone, and some of its agents may be alive: bring it back, or recover their threads", name)
		case !told:
			a.note("Waiting for the agents on %s to finish (%d).", name, left)
		}
		select {
		case <-time.After(askEvery):
		case <-ctx.Done():
			return node, ctx.Err()
		}
	}
}
