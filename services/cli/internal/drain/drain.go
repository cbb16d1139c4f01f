// Package drain is `belay admin drain`: it empties a node, and finds what would be left there in any project.
package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// result is what --json gives for a drain, or for its undoing.
type result struct {
	Node     string `json:"node"`
	Draining bool   `json:"draining"`
	// Drained is set if --wait has found that the node can go.
	Drained bool `json:"drained,omitempty"`
	// Stays says, for each of this project's threads that cannot leave, why not.
	Stays map[string]string `json:"stays,omitempty"`
	// Folders are those of all projects whose work cannot all leave.
	Folders []Finding `json:"folders,omitempty"`
}

// drainer is one `belay admin drain`.
type drainer struct {
	*session.Session
	bus  *bus.Bus
	node string

	undo, wait bool
	// discard gives up what cannot be saved, in the journal of each family.
	discard bool
	// actor is the name on the saves, and saveTimeout how long each may take.
	actor       string
	saveTimeout time.Duration

	// Once --wait has found the node empty, saving has each folder saved and read back, and gone
	// says that the node can save nothing more. With neither, the survey goes by what is known.
	saving, gone bool
}

// Command returns `belay admin drain`.
func Command(s *session.Session) *cobra.Command {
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
		ValidArgsFunction: complete.Args(s.Thread(), complete.Nodes),
		RunE:              command.OnStreams(s, d.run),
	}
	flags := cmd.Flags()
	flags.BoolVar(&d.undo, "undo", false, "let the node take threads again")
	flags.BoolVar(&d.wait, "wait", false,
		"exit once no agent of any project is left on the node, and its folders are saved")
	flags.BoolVar(&d.discard, "discard", false,
		"with --wait, give up what cannot be saved; each thread records that")
	flags.DurationVar(&d.saveTimeout, "save-timeout", 10*time.Minute, "how long the save of one thread may take")
	command.ActorFlag(cmd, &d.actor)
	return cmd
}

func (d *drainer) run(ctx context.Context, b *bus.Bus, args []string) error {
	switch {
	case d.undo && d.wait:
		return exit.Usagef("--undo leaves nothing to wait for").Try("Leave --wait out.")
	case d.discard && !d.wait:
		return exit.Usagef("--discard gives up what --wait cannot save").Try("Give --wait too, without --undo.")
	case d.saveTimeout <= 0:
		return exit.Usagef("--save-timeout is %s: give a time such as 10m", d.saveTimeout)
	}
	d.node, d.bus = args[0], b
	node, replaceable, err := d.findNode(ctx)
	if err != nil {
		return err
	}
	if d.undo {
		if err := d.Client.Undrain(ctx, d.node); err != nil {
			return err
		}
		return d.Say(result{Node: d.node}, "node %s takes threads again", d.node)
	}
	if err := d.Client.Drain(ctx, d.node); err != nil {
		return err
	}
	if !replaceable {
		d.Note("Pool %s has no other live node that takes threads. Until it has, new threads wait and no thread leaves %s.",
			node.Pool, d.node)
	}
	if d.wait {
		return d.finish(ctx)
	}
	findings, err := d.survey(ctx)
	if err != nil {
		d.Note("Cannot tell which threads stay: %v", err)
	}
	return d.report(findings, false)
}

// finish waits for the node's agents, saves its folders, and returns nil only if the node can then go.
func (d *drainer) finish(ctx context.Context) error {
	stands := fmt.Sprintf("The drain stands, until `belay admin drain %s --undo`.", d.node)
	node, err := d.awaitEmpty(ctx)
	if err != nil {
		return exit.Explain(err).Try("%s", stands)
	}
	d.saving, d.gone = node.Alive, !node.Alive
	if !node.Alive {
		d.Note("Node %s is gone, so nothing is saved now: this goes by what it last reported.", d.node)
	}
	findings, err := d.survey(ctx)
	agents := 0
	if err == nil {
		agents, err = d.Client.Environments(ctx, d.node)
	}
	switch lost, unknown := threadsWith(findings, Unsaved), threadsWith(findings, Unknown); {
	case err != nil:
		f := exit.Explain(err)
		err = exit.Fail(f.Exit, f.Code, "cannot tell whether node %s has unsaved work: %v", d.node, err).Try("%s", stands)
	case unknown != "":
		err = exit.Unsavedf("cannot tell whether the work of %s is saved", unknown).
			Try("Repeat this once the cause is mended. %s", stands)
	case lost != "":
		err = exit.Unsavedf("node %s has work that is saved nowhere else, in %s", d.node, lost).
			Try("Mend the causes and repeat this, or add --discard to give that work up. %s", stands)
	case agents > 0:
		err = exit.Unsavedf("an agent has started on %s again, in a thread that could not leave", d.node).
			Try("Repeat this. %s", stands)
	}
	return cmp.Or(d.report(findings, err == nil), err)
}

// threadsWith lists the threads that have a finding of one kind.
func threadsWith(findings []Finding, kind Kind) string {
	var names []string
	for _, f := range findings {
		if f.Kind == kind {
			names = append(names, f.Project+"/"+f.Thread)
		}
	}
	return strings.Join(slices.Compact(names), ", ")
}

func (d *drainer) report(findings []Finding, drained bool) error {
	if d.JSON {
		stays := map[string]string{}
		for _, f := range findings {
			if f.Project == d.Project && (f.Kind == Dir || f.Kind == Unsaved) {
				stays[f.Thread] = cmp.Or(stays[f.Thread], f.Reason)
			}
		}
		return d.WriteJSON(result{Node: d.node, Draining: true, Drained: drained, Stays: stays, Folders: findings})
	}
	state := "draining"
	if drained {
		state = "drained: it has no agent left"
	}
	fmt.Fprintf(d.Out, "node %s is %s\n", d.node, state)
	outcomes := map[Kind]string{Dir: "stays", Unsaved: "stays", Discarded: "gives up", Unknown: "may stay"}
	for _, f := range findings {
		thread := strings.TrimSpace(f.Project + "/" + f.Thread + " " + f.Child)
		fmt.Fprintf(d.Out, "thread %s %s: %s\n", thread, outcomes[f.Kind], screen.Line(f.Reason))
	}
	return nil
}

// findNode also reports whether another node could take its threads.
func (d *drainer) findNode(ctx context.Context) (node client.Node, replaceable bool, err error) {
	nodes, err := d.Client.Nodes(ctx)
	if err != nil {
		return node, false, err
	}
	i := slices.IndexFunc(nodes, func(n client.Node) bool { return n.Name == d.node })
	if i < 0 {
		return node, false, exit.NotFoundf("no node %q has joined", d.node).Try("`belay nodes` lists them.")
	}
	takesOver := func(n client.Node) bool { return n.Name != d.node && n.Pool == nodes[i].Pool && n.Alive && !n.Draining }
	return nodes[i], slices.ContainsFunc(nodes, takesOver), nil
}

// awaitEmpty returns the node as it is once it has no agent.
func (d *drainer) awaitEmpty(ctx context.Context) (client.Node, error) {
	const askEvery = 250 * time.Millisecond
	for told := false; ; told = true {
		node, _, err := d.findNode(ctx)
		if err != nil {
			return node, err
		}
		switch left, err := d.Client.Environments(ctx, d.node); {
		case err != nil || left == 0:
			return node, err
		case !node.Alive:
			return node, exit.Unreachablef(
				"node %s is gone, and some of its agents may be alive: bring it back, or recover their threads", d.node)
		case !told:
			d.Note("Waiting for the agents on %s to finish (%d).", d.node, left)
		}
		if err := retry.Pause(ctx, askEvery); err != nil {
			return node, err
		}
	}
}

// atOnce is how many families are asked at a time. Each save has the node run git.
const atOnce = 4

// Finding is a folder whose work cannot all leave the node.
type Finding struct {
	contracts.Ref
	// Child is set for a task's own checkout.
	Child  string `json:"child,omitempty"`
	Kind   Kind   `json:"kind"`
	Reason string `json:"reason"`
}

// Kind says what a finding means for the node.
type Kind string

// The kinds.
const (
	// Dir is a folder that a person named. It stays, and Belay never removes it.
	Dir Kind = "dir"
	// Unsaved work would go with the machine.
	Unsaved Kind = "unsaved"
	// Discarded work would too, and a person has said that it may.
	Discarded Kind = "discarded"
	// Unknown means that the thread could not be read or saved.
	Unknown Kind = "unknown"
)

// survey looks at the folders on the node, and returns the findings by project and thread.
// With an error, there may be more.
func (d *drainer) survey(ctx context.Context) (findings []Finding, err error) {
	projects, err := d.projects(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the projects: %w", err)
	}
	for _, project := range projects {
		found, err := d.project(ctx, project)
		findings = append(findings, found...)
		if err != nil {
			return findings, fmt.Errorf("project %s: %w", project, err)
		}
	}
	return findings, nil
}

// projects lists those that have a journal.
func (d *drainer) projects(ctx context.Context) (projects []string, err error) {
	every := contracts.EventsSubject(contracts.Ref{Project: "*", Thread: "*"})
	subjects, err := d.bus.Subjects(ctx, contracts.StreamEvents, every)
	for _, subject := range subjects {
		projects = append(projects, contracts.RefOf(strings.TrimPrefix(subject, strings.TrimSuffix(every, "*.*"))).Project)
	}
	return slices.Compact(projects), err
}

func (d *drainer) project(ctx context.Context, name string) ([]Finding, error) {
	c, err := d.Dial(name)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	threads, err := d.threads(ctx, c)
	if err != nil {
		return nil, err
	}
	found := make([][]Finding, len(threads))
	var g errgroup.Group
	g.SetLimit(atOnce)
	for i, thread := range threads {
		g.Go(func() error {
			ref := contracts.Ref{Project: name, Thread: thread}
			findings, err := d.family(ctx, c, ref)
			if err != nil && !exit.RefusedAs(err, contracts.CodeDeleted) {
				findings = []Finding{{Ref: ref, Kind: Unknown, Reason: err.Error()}}
			}
			found[i] = findings
			return ctx.Err()
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found...), nil
}

// threads lists the project's families with a folder on the node. The list is by
// latest activity, so a family that is used meanwhile jumps to the pages that have
// been read. A list of several pages is therefore read until it has nothing new.
func (d *drainer) threads(ctx context.Context, c *client.Client) (names []string, err error) {
	for {
		known, pages := len(names), 0
		for query := (contracts.ThreadsQuery{Node: d.node}); pages == 0 || query.Cursor != ""; pages++ {
			page, err := c.Threads(ctx, query)
			if err != nil {
				return nil, err
			}
			for _, t := range page.Threads {
				names = append(names, t.Thread)
			}
			query.Cursor = page.Next
		}
		slices.Sort(names)
		names = slices.Compact(names)
		if pages == 1 || len(names) == known {
			return names, nil
		}
	}
}

func (d *drainer) family(ctx context.Context, c *client.Client, ref contracts.Ref) (findings []Finding, err error) {
	t, err := c.Get(ctx, ref.Thread)
	if err != nil {
		return nil, err
	}
	folders := slices.DeleteFunc(t.Folders, func(f contracts.Folder) bool { return f.Node != d.node })
	if t.Workspace.Dir != "" && len(folders) > 0 {
		return []Finding{{Ref: ref, Kind: Dir, Reason: cmp.Or(t.Stays, "its workspace is the folder "+t.Workspace.Dir)}}, nil
	}
	if len(folders) > 0 && (d.saving || d.discard) {
		if folders, err = d.save(ctx, c, ref.Thread); err != nil {
			return nil, err
		}
	}
	for _, f := range folders {
		if d.gone && f.FilesOnly {
			f.Unsaved = cmp.Or(f.Unsaved, contracts.UnsavedCommits)
		}
		switch {
		case f.Unsaved != "" && f.Discarded:
			findings = append(findings, Finding{ref, f.Child, Discarded, f.Unsaved})
		case f.Unsaved != "":
			findings = append(findings, Finding{ref, f.Child, Unsaved, f.Unsaved})
		case f.Away && d.saving:
			findings = append(findings, Finding{ref, f.Child, Unknown, "the node went away before it had saved the folder"})
		}
	}
	return findings, nil
}

func (d *drainer) save(ctx context.Context, c *client.Client, thread string) (folders []contracts.Folder, err error) {
	ctx, cancel := context.WithTimeout(ctx, d.saveTimeout)
	defer cancel()
	save := &contracts.Save{Node: d.node, Discard: d.discard}
	save.Actor = d.actor
	receipt, err := c.Do(ctx, thread, save)
	if err == nil {
		folders, err = c.AwaitSave(ctx, thread, d.node, receipt)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("its save had no answer within %s", d.saveTimeout)
	}
	return folders, err
}
