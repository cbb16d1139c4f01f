package cli

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// lookup finds the choices for a word, given the arguments before it. If it
// fails there are none: a shell has no place for an error.
type lookup func(ctx context.Context, args []string) []string

// complete takes a lookup for each argument.
func (a *app) complete(lookups ...lookup) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(lookups) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.choices(lookups[len(args)])(cmd, args, word)
	}
}

func (a *app) choices(find lookup) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		if a.connect(ctx, local.History) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return find(ctx, args), cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFlag(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, with) // It fails only for a flag that does not exist.
}

func oneOf[T ~string](values ...T) cobra.CompletionFunc {
	var words []string
	for _, v := range values {
		words = append(words, string(v))
	}
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func choice(word, meaning string) string {
	return cobra.CompletionWithDesc(word, screen.Line(contracts.Abridge(meaning, 60)))
}

func (a *app) threadNames(ctx context.Context, _ []string) []string { return a.threadsThatAre(ctx, "") }

func (a *app) archivedNames(ctx context.Context, _ []string) []string {
	return a.threadsThatAre(ctx, contracts.StatusArchived)
}

func (a *app) anyThreadNames(ctx context.Context, args []string) []string {
	return append(a.threadNames(ctx, args), a.archivedNames(ctx, args)...)
}

func (a *app) threadsThatAre(ctx context.Context, status contracts.Status) (names []string) {
	page, _ := a.client.Threads(ctx, contracts.ThreadsQuery{Status: status})
	for _, t := range page.Threads {
		names = append(names, choice(t.Thread, t.Title))
	}
	return names
}

func (a *app) requestIDs(ctx context.Context, args []string) (ids []string) {
	thread, _ := a.client.Get(ctx, args[0])
	for _, r := range thread.Requests {
		ids = append(ids, choice(r.ID, story.Gist(r.Action)))
	}
	return ids
}

func (a *app) messageIDs(ctx context.Context, args []string) (ids []string) {
	if len(args) == 0 { // A flag can come before the thread.
		return nil
	}
	thread, _ := a.get(ctx, args[0])
	for _, q := range thread.Queue {
		ids = append(ids, choice(q.ID, q.Text))
	}
	return ids
}

func (a *app) childIDs(ctx context.Context, args []string) (ids []string) {
	if len(args) == 0 {
		return nil
	}
	thread, _ := a.client.Get(ctx, args[0])
	for _, c := range thread.Children {
		ids = append(ids, choice(c.Child, c.Title))
	}
	return ids
}

func (a *app) endedRuns(ctx context.Context, args []string) (ids []string) {
	if len(args) == 0 {
		return nil
	}
	for e, err := range a.history(ctx, args[0], 0) {
		if end, ok := e.Data.(*contracts.RunEnded); err == nil && ok && e.Child == a.header.Child {
			ids = append(ids, choice(e.Run, string(end.Outcome)))
		}
	}
	return ids
}

func (a *app) rewindIDs(ctx context.Context, args []string) (ids []string) {
	for e, err := range a.history(ctx, args[0], 0) {
		if rewound, ok := e.Data.(*contracts.ThreadRewound); err == nil && ok {
			ids = append(ids, choice(rewound.Rewind, "to "+story.Point(rewound.RewindPoint)))
		}
	}
	return ids
}

func (a *app) nodeNames(ctx context.Context, _ []string) (names []string) {
	nodes, _ := a.client.Nodes(ctx)
	for _, n := range nodes {
		names = append(names, choice(n.Name, n.Pool))
	}
	return names
}

func (a *app) scheduleIDs(ctx context.Context, args []string) (ids []string) {
	list, _ := a.client.Schedules(ctx, args[0])
	for _, s := range list.Schedules {
		ids = append(ids, choice(s.ID, s.Text))
	}
	return ids
}

// completeOffered offers what the thread's agent last said that it has.
func (a *app) completeOffered(names func(*contracts.Offer) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
		if thread := cmd.Flags().Lookup("thread"); thread != nil {
			args = []string{thread.Value.String()}
		}
		found, directive := a.choices(func(ctx context.Context, args []string) (found []string) {
			if len(args) == 0 {
				return nil
			}
			thread, _ := a.get(ctx, args[0])
			if agent := cmd.Flag("agent").Value.String(); thread.Offer == nil || agent != "" && agent != thread.Agent {
				return nil
			}
			// An agent chose these, and a shell may put them on a command line as they are.
			return slices.DeleteFunc(names(thread.Offer), func(name string) bool { return name == contracts.Default || !plainName.MatchString(name) })
		})(cmd, args, word)
		return append(found, contracts.Default), directive
	}
}

var plainName = regexp.MustCompile(`^\w[\w.:/@+\[\]-]*$`)

// completeAgent offers what the nodes have, or else the presets.
func (a *app) completeAgent(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	names, directive := a.choices(func(ctx context.Context, _ []string) []string {
		nodes, _ := a.client.Nodes(ctx)
		return installed(nodes)
	})(cmd, args, word)
	if len(names) == 0 {
		names = config.Presets
	}
	return names, directive
}
