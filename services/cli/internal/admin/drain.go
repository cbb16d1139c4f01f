package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/drain"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// drainResult is the result of a drain, or of its undoing.
type drainResult struct {
	Node     string `json:"node"`
	Draining bool   `json:"draining"`
	// Drained is set if --wait has found that the node can go.
	Drained bool `json:"drained,omitempty"`
	// Stays says, for each of this project's threads that cannot leave, why not.
	Stays map[string]string `json:"stays,omitempty"`
	// Folders are those of all projects whose work cannot all leave.
	Folders []drain.Finding `json:"folders,omitempty"`
}

// drainer is one `belay admin drain`.
type drainer struct {
	*session.Session
	undo, wait bool
	survey     drain.Survey
}

func drainCommand(s *session.Session) *cobra.Command {
	d := &drainer{Session: s}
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
		ValidArgsFunction: complete.Args(s.Thread(), complete.Nodes),
		RunE:              onStreams(s, d.run),
	}
	flags := cmd.Flags()
	flags.BoolVar(&d.undo, "undo", false, "let the node take threads again")
	flags.BoolVar(&d.wait, "wait", false,
		"exit once no agent of any project is left on the node, and its folders are saved")
	flags.BoolVar(&d.survey.Discard, "discard", false,
		"with --wait, give up what cannot be saved; each thread records that")
	flags.DurationVar(&d.survey.Patience, "save-timeout", 10*time.Minute, "how long the save of one thread may take")
	command.ActorFlag(cmd, &d.survey.Actor)
	return cmd
}

func (d *drainer) run(ctx context.Context, b *bus.Bus, args []string) error {
	switch {
	case d.undo && d.wait:
		return exit.Usagef("--undo leaves nothing to wait for").Try("Leave --wait out.")
	case d.survey.Discard && !d.wait:
		return exit.Usagef("--discard gives up what --wait cannot save").Try("Give --wait too, without --undo.")
	case d.survey.Patience <= 0:
		return exit.Usagef("--save-timeout is %s: give a time such as 10m", d.survey.Patience)
	}
	name := args[0]
	node, replaceable, err := d.findNode(ctx, name)
	if err != nil {
		return err
	}
	if d.undo {
		if err := d.Client.Undrain(ctx, name); err != nil {
			return err
		}
		return d.Say(drainResult{Node: name}, "node %s takes threads again", name)
	}
	if err := d.Client.Drain(ctx, name); err != nil {
		return err
	}
	if !replaceable {
		d.Note("Pool %s has no other live node that takes threads. Until it has, new threads wait and no thread leaves %s.",
			node.Pool, name)
	}
	d.survey.Node, d.survey.Bus, d.survey.Connect = name, b, d.Dial
	if d.wait {
		return d.finish(ctx, name)
	}
	findings, err := d.survey.Run(ctx)
	if err != nil {
		d.Note("Cannot tell which threads stay: %v", err)
	}
	return d.report(findings, false)
}

// finish waits for the node's agents, saves its folders, and returns nil only if the node can then go.
func (d *drainer) finish(ctx context.Context, name string) error {
	stands := fmt.Sprintf("The drain stands, until `belay admin drain %s --undo`.", name)
	node, err := d.awaitEmpty(ctx, name)
	if err != nil {
		return exit.Explain(err).Try("%s", stands)
	}
	d.survey.Save, d.survey.Gone = node.Alive, !node.Alive
	if !node.Alive {
		d.Note("Node %s is gone, so nothing is saved now: this goes by what it last reported.", name)
	}
	findings, err := d.survey.Run(ctx)
	agents := 0
	if err == nil {
		agents, err = d.Client.Environments(ctx, name)
	}
	switch lost, unknown := threadsWith(findings, drain.Unsaved), threadsWith(findings, drain.Unknown); {
	case err != nil:
		f := exit.Explain(err)
		err = exit.Fail(f.Exit, f.Code, "cannot tell whether node %s has unsaved work: %v", name, err).Try("%s", stands)
	case unknown != "":
		err = exit.Unsavedf("cannot tell whether the work of %s is saved", unknown).
			Try("Repeat this once the cause is mended. %s", stands)
	case lost != "":
		err = exit.Unsavedf("node %s has work that is saved nowhere else, in %s", name, lost).
			Try("Mend the causes and repeat this, or add --discard to give that work up. %s", stands)
	case agents > 0:
		err = exit.Unsavedf("an agent has started on %s again, in a thread that could not leave", name).
			Try("Repeat this. %s", stands)
	}
	return cmp.Or(d.report(findings, err == nil), err)
}

// threadsWith lists the threads that have a finding of one kind.
func threadsWith(findings []drain.Finding, kind drain.Kind) string {
	var names []string
	for _, f := range findings {
		if f.Kind == kind {
			names = append(names, f.Project+"/"+f.Thread)
		}
	}
	return strings.Join(slices.Compact(names), ", ")
}

func (d *drainer) report(findings []drain.Finding, drained bool) error {
	if d.JSON {
		stays := map[string]string{}
		for _, f := range findings {
			if f.Project == d.Project && (f.Kind == drain.Dir || f.Kind == drain.Unsaved) {
				stays[f.Thread] = cmp.Or(stays[f.Thread], f.Reason)
			}
		}
		result := drainResult{Node: d.survey.Node, Draining: true, Drained: drained, Stays: stays, Folders: findings}
		return d.WriteJSON(result)
	}
	state := "draining"
	if drained {
		state = "drained: it has no agent left"
	}
	fmt.Fprintf(d.Out, "node %s is %s\n", d.survey.Node, state)
	outcomes := map[drain.Kind]string{
		drain.Dir: "stays", drain.Unsaved: "stays", drain.Discarded: "gives up", drain.Unknown: "may stay",
	}
	for _, f := range findings {
		thread := strings.TrimSpace(f.Project + "/" + f.Thread + " " + f.Child)
		fmt.Fprintf(d.Out, "thread %s %s: %s\n", thread, outcomes[f.Kind], screen.Line(f.Reason))
	}
	return nil
}

// findNode also reports whether another node could take its threads.
func (d *drainer) findNode(ctx context.Context, name string) (node client.Node, replaceable bool, err error) {
	nodes, err := d.Client.Nodes(ctx)
	if err != nil {
		return node, false, err
	}
	i := slices.IndexFunc(nodes, func(n client.Node) bool { return n.Name == name })
	if i < 0 {
		return node, false, exit.NotFoundf("no node %q has joined", name).Try("`belay nodes` lists them.")
	}
	takesOver := func(n client.Node) bool { return n.Name != name && n.Pool == nodes[i].Pool && n.Alive && !n.Draining }
	return nodes[i], slices.ContainsFunc(nodes, takesOver), nil
}

// awaitEmpty returns the node as it is once it has no agent.
func (d *drainer) awaitEmpty(ctx context.Context, name string) (client.Node, error) {
	const askEvery = 250 * time.Millisecond
	for told := false; ; told = true {
		node, _, err := d.findNode(ctx, name)
		if err != nil {
			return node, err
		}
		switch left, err := d.Client.Environments(ctx, name); {
		case err != nil || left == 0:
			return node, err
		case !node.Alive:
			return node, exit.Unreachablef(
				"node %s is gone, and some of its agents may be alive: bring it back, or recover their threads", name)
		case !told:
			d.Note("Waiting for the agents on %s to finish (%d).", name, left)
		}
		select {
		case <-time.After(askEvery):
		case <-ctx.Done():
			return node, ctx.Err()
		}
	}
}
