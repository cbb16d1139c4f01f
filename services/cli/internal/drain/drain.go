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
	undo, wait bool
	survey     Survey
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
		return d.Say(result{Node: name}, "node %s takes threads again", name)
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
	switch lost, unknown := threadsWith(findings, Unsaved), threadsWith(findings, Unknown); {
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
		return d.WriteJSON(result{Node: d.survey.Node, Draining: true, Drained: drained, Stays: stays, Folders: findings})
	}
	state := "draining"
	if drained {
		state = "drained: it has no agent left"
	}
	fmt.Fprintf(d.Out, "node %s is %s\n", d.survey.Node, state)
	outcomes := map[Kind]string{
		Dir: "stays", Unsaved: "stays", Discarded: "gives up", Unknown: "may stay",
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

// atOnce is how many families are asked at a time. Each save has the node run git.
const atOnce = 4

// Survey looks at the folders on one node. It needs an admin's credentials.
type Survey struct {
	Node string
	Bus  *bus.Bus
	// Connect opens a client for a project. The survey closes it.
	Connect func(project string) (*client.Client, error)

	// Save has each folder saved and read back first. Without it, the survey goes by what is known.
	Save bool
	// Gone says that the node can save nothing more.
	Gone bool
	// Discard gives up what cannot be saved, in the journal of each family.
	Discard bool
	// Actor is the name on those commands, and Patience how long each may take.
	Actor    string
	Patience time.Duration
}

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

// Run returns the findings by project and thread. With an error, there may be more.
func (s Survey) Run(ctx context.Context) (findings []Finding, err error) {
	projects, err := s.projects(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the projects: %w", err)
	}
	for _, project := range projects {
		found, err := s.project(ctx, project)
		findings = append(findings, found...)
		if err != nil {
			return findings, fmt.Errorf("project %s: %w", project, err)
		}
	}
	return findings, nil
}

// projects lists those that have a journal.
func (s Survey) projects(ctx context.Context) (projects []string, err error) {
	every := contracts.EventsSubject(contracts.Ref{Project: "*", Thread: "*"})
	subjects, err := s.Bus.Subjects(ctx, contracts.StreamEvents, every)
	for _, subject := range subjects {
		projects = append(projects, contracts.RefOf(strings.TrimPrefix(subject, strings.TrimSuffix(every, "*.*"))).Project)
	}
	return slices.Compact(projects), err
}

func (s Survey) project(ctx context.Context, name string) ([]Finding, error) {
	c, err := s.Connect(name)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	threads, err := s.threads(ctx, c)
	if err != nil {
		return nil, err
	}
	found := make([][]Finding, len(threads))
	var g errgroup.Group
	g.SetLimit(atOnce)
	for i, thread := range threads {
		g.Go(func() error {
			ref := contracts.Ref{Project: name, Thread: thread}
			findings, err := s.family(ctx, c, ref)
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
func (s Survey) threads(ctx context.Context, c *client.Client) (names []string, err error) {
	for {
		known, pages := len(names), 0
		for query := (contracts.ThreadsQuery{Node: s.Node}); pages == 0 || query.Cursor != ""; pages++ {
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

func (s Survey) family(ctx context.Context, c *client.Client, ref contracts.Ref) (findings []Finding, err error) {
	t, err := c.Get(ctx, ref.Thread)
	if err != nil {
		return nil, err
	}
	folders := slices.DeleteFunc(t.Folders, func(f contracts.Folder) bool { return f.Node != s.Node })
	if t.Workspace.Dir != "" && len(folders) > 0 {
		return []Finding{{Ref: ref, Kind: Dir, Reason: cmp.Or(t.Stays, "its workspace is the folder "+t.Workspace.Dir)}}, nil
	}
	if len(folders) > 0 && (s.Save || s.Discard) {
		if folders, err = s.save(ctx, c, ref.Thread); err != nil {
			return nil, err
		}
	}
	for _, f := range folders {
		if s.Gone && f.FilesOnly {
			f.Unsaved = cmp.Or(f.Unsaved, contracts.UnsavedCommits)
		}
		switch {
		case f.Unsaved != "" && f.Discarded:
			findings = append(findings, Finding{ref, f.Child, Discarded, f.Unsaved})
		case f.Unsaved != "":
			findings = append(findings, Finding{ref, f.Child, Unsaved, f.Unsaved})
		case f.Away && s.Save:
			findings = append(findings, Finding{ref, f.Child, Unknown, "the node went away before it had saved the folder"})
		}
	}
	return findings, nil
}

func (s Survey) save(ctx context.Context, c *client.Client, thread string) (folders []contracts.Folder, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Patience)
	defer cancel()
	save := &contracts.Save{Node: s.Node, Discard: s.Discard}
	save.Actor = s.Actor
	receipt, err := c.Do(ctx, thread, save)
	if err == nil {
		folders, err = c.AwaitSave(ctx, thread, s.Node, receipt)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("its save had no answer within %s", s.Patience)
	}
	return folders, err
}
