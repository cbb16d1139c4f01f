package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/story"
)

// aiming adds --child to a subcommand whose first argument is a thread.
func (a *app) aiming(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Var((*childFlag)(&a.header.Child), "child", "the `id` of a child of the thread, such as c1, to take in its place")
	completeFlag(cmd, "child", a.choices(a.childIDs))
	return cmd
}

// childFlag spells an id as events do.
type childFlag string

func (c *childFlag) String() string { return string(*c) }

func (*childFlag) Type() string { return "id" }

func (c *childFlag) Set(id string) error {
	// A script's unset variable must not turn a Stop of one child into a Stop of all.
	if *c = childFlag(strings.ToLower(strings.TrimSpace(id))); *c == "" {
		return usage("give an id such as c1, or leave the flag out for the root")
	}
	return nil
}

// get returns the thread, or the child of it that --child names.
func (a *app) get(ctx context.Context, thread string) (contracts.Thread, error) {
	return a.client.GetChild(ctx, thread, a.header.Child)
}

// aimed returns the arguments that make a suggested command keep to --child.
func (a *app) aimed(thread string) string {
	if a.header.Child == "" {
		return thread
	}
	return thread + " --child " + a.header.Child
}

// subtree picks the events of one thread and of all under it.
type subtree struct {
	top  string
	cast story.Cast
}

func subtreeOf(t contracts.Thread) subtree { return subtree{t.Child, story.CastOf(t.Children)} }

// takes must see every event, since any may add a child.
func (s subtree) takes(e contracts.Event) bool {
	s.cast.See(e)
	return s.has(e.Child)
}

func (s subtree) has(child string) bool { return s.cast.Within(child, s.top) }
