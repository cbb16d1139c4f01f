// Package complete offers a shell the words that may come next on a command line.
package complete

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/fleet"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Lookup finds the choices for a word, given the thread that the line has named so far, if any.
// If it fails there are none: a shell has no place for an error.
type Lookup func(context.Context, *session.Thread) []string

// Args completes a subcommand's arguments, with a lookup for each.
func Args(t *session.Thread, lookups ...Lookup) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(lookups) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return lookUp(cmd, args, t, lookups[len(args)]), cobra.ShellCompDirectiveNoFileComp
	}
}

// Flag completes a flag with what a lookup finds.
func Flag(cmd *cobra.Command, flag string, t *session.Thread, find Lookup) {
	register(cmd, flag, func(args []string) []string { return lookUp(cmd, args, t, find) })
}

// Words completes a flag with fixed words.
func Words[T ~string](cmd *cobra.Command, flag string, words ...T) {
	all := each(words, func(word T) string { return string(word) })
	register(cmd, flag, func([]string) []string { return all })
}

// AgentFlags completes --agent with what the nodes have, or else the presets, and --model
// and --effort with what the thread's agent last said that it has.
func AgentFlags(cmd *cobra.Command, t *session.Thread) {
	register(cmd, "agent", func(args []string) []string {
		if names := lookUp(cmd, args, t, installedAgents); len(names) > 0 {
			return names
		}
		return config.Presets
	})
	offered := func(flag string, pick func(*contracts.Offer) []string) {
		find := func(ctx context.Context, t *session.Thread) []string {
			state, _ := t.Get(ctx)
			if agent := cmd.Flag("agent").Value.String(); state.Offer == nil || agent != "" && agent != state.Agent {
				return nil
			}
			// An agent chose these, and a shell may put them on a command line as they are.
			unfit := func(name string) bool { return name == contracts.Default || !plainName.MatchString(name) }
			return slices.DeleteFunc(pick(state.Offer), unfit)
		}
		register(cmd, flag, func(args []string) []string { return append(lookUp(cmd, args, t, find), contracts.Default) })
	}
	offered("model", func(o *contracts.Offer) []string { return o.Models })
	offered("effort", func(o *contracts.Offer) []string { return o.Efforts })
}

var plainName = regexp.MustCompile(`^\w[\w.:/@+\[\]-]*$`)

func register(cmd *cobra.Command, flag string, words func(args []string) []string) {
	with := func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		return words(args), cobra.ShellCompDirectiveNoFileComp
	}
	_ = cmd.RegisterFlagCompletionFunc(flag, with) // It fails only for a flag that does not exist.
}

func lookUp(cmd *cobra.Command, args []string, t *session.Thread, find Lookup) []string {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	if t.Connect(ctx, local.History) != nil {
		return nil
	}
	if flag := cmd.Flags().Lookup("thread"); flag != nil {
		t.Name = flag.Value.String()
	} else if len(args) > 0 { // A flag can come before the thread.
		t.Name = args[0]
	}
	return find(ctx, t)
}

func choice(word, meaning string) string {
	return cobra.CompletionWithDesc(word, screen.Line(contracts.Abridge(meaning, 60)))
}

func each[T any](items []T, word func(T) string) (words []string) {
	for _, item := range items {
		words = append(words, word(item))
	}
	return words
}

// Threads offers those that are not archived.
func Threads(ctx context.Context, t *session.Thread) []string { return threads(ctx, t, "") }

// ArchivedThreads offers those that are.
func ArchivedThreads(ctx context.Context, t *session.Thread) []string {
	return threads(ctx, t, contracts.StatusArchived)
}

// AllThreads offers both.
func AllThreads(ctx context.Context, t *session.Thread) []string {
	return append(Threads(ctx, t), ArchivedThreads(ctx, t)...)
}

func threads(ctx context.Context, t *session.Thread, status contracts.Status) []string {
	page, _ := t.Client.Threads(ctx, contracts.ThreadsQuery{Status: status})
	return each(page.Threads, func(s contracts.Summary) string { return choice(s.Thread, s.Title) })
}

// Requests offers the thread's open ones.
func Requests(ctx context.Context, t *session.Thread) []string {
	state, _ := t.Get(ctx)
	return each(state.Requests, func(r contracts.Request) string { return choice(r.ID, wording.Gist(r.Action)) })
}

// Messages offers those in the thread's queue.
func Messages(ctx context.Context, t *session.Thread) []string {
	state, _ := t.Get(ctx)
	return each(state.Queue, func(q contracts.Queued) string { return choice(q.ID, q.Text) })
}

// Children offers the thread's.
func Children(ctx context.Context, t *session.Thread) []string {
	state, _ := t.Client.Get(ctx, t.Name)
	return each(state.Children, func(c contracts.Child) string { return choice(c.Child, c.Title) })
}

// Schedules offers the thread's.
func Schedules(ctx context.Context, t *session.Thread) []string {
	list, _ := t.Client.Schedules(ctx, t.Name)
	return each(list.Schedules, func(s contracts.Scheduled) string { return choice(s.ID, s.Text) })
}

// EndedRuns offers the thread's.
func EndedRuns(ctx context.Context, t *session.Thread) (ids []string) {
	for e, err := range t.History(ctx, 0) {
		if end, ok := e.Data.(*contracts.RunEnded); err == nil && ok && e.Child == t.Child {
			ids = append(ids, choice(e.Run, string(end.Outcome)))
		}
	}
	return ids
}

// Rewinds offers the thread's.
func Rewinds(ctx context.Context, t *session.Thread) (ids []string) {
	for e, err := range t.History(ctx, 0) {
		if rewound, ok := e.Data.(*contracts.ThreadRewound); err == nil && ok {
			ids = append(ids, choice(rewound.Rewind, "to "+wording.Point(rewound.RewindPoint)))
		}
	}
	return ids
}

// Grants offers the project's.
func Grants(ctx context.Context, t *session.Thread) []string {
	page, _ := t.Client.Grants(ctx, contracts.GrantsQuery{})
	return each(page.Grants, func(g contracts.Grant) string { return choice(g.ID, g.Title) })
}

// Nodes offers all that have joined.
func Nodes(ctx context.Context, t *session.Thread) []string {
	nodes, _ := t.Client.Nodes(ctx)
	return each(nodes, func(n client.Node) string { return choice(n.Name, n.Pool) })
}

func installedAgents(ctx context.Context, t *session.Thread) []string {
	nodes, _ := t.Client.Nodes(ctx)
	return fleet.Installed(nodes...)
}
