// Package drain finds out what would be left behind on a node, in every project.
package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
)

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
			if err != nil && !deleted(err) {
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

func deleted(err error) bool {
	no, refused := errors.AsType[*contracts.Refusal](err)
	return refused && no.Code == contracts.CodeDeleted
}
