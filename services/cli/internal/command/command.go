// Package command has the parts that subcommands are made of: the ways to connect before
// they run, the flags that they share, and Simple, which makes a whole one for a simple verb.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/session"
)

// Verb describes a subcommand that sends one command to a thread, and prints its receipt.
type Verb struct {
	Use, Short string
	// Args complete the arguments, one each. The first is the thread.
	Args []complete.Lookup
	// Need is local.Running if the command can start a run, and otherwise local.History.
	Need local.Need
	// Child adds --child.
	Child bool
	// Make returns the command to send.
	Make func(args []string) contracts.Command
	// Done is printed before the last argument once the command is accepted, as in "removed m2".
	Done string
	// ListedBy, if set, is the subcommand to suggest when the last argument names nothing.
	ListedBy string
}

// Simple makes the subcommand for a verb.
func Simple(t *session.Thread, v Verb) *cobra.Command {
	t.StartsNoRun = v.Need == local.History
	cmd := Sending(t, &cobra.Command{
		Use:               v.Use,
		Short:             v.Short,
		ValidArgsFunction: complete.Args(t, v.Args...),
		RunE: OnThread(t, v.Need, func(ctx context.Context, args []string) error {
			object := t.Args()
			if len(args) > 1 {
				object = args[len(args)-1]
			}
			err := t.DoAndSay(ctx, v.Make(args), "%s %s", v.Done, object)
			if v.ListedBy != "" && exit.RefusedAs(err, contracts.CodeNotFound) {
				return exit.Explain(err).Try("%s lists them.", t.Suggest("%s", v.ListedBy))
			}
			return err
		}),
	})
	if v.Child {
		WithChild(t, cmd)
	}
	return cmd
}

// Parent makes a subcommand that only holds others.
func Parent(name, short string, children ...*cobra.Command) *cobra.Command {
	help := func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd := &cobra.Command{Use: name, Short: short, RunE: help}
	cmd.AddCommand(children...)
	return cmd
}

// CountArgs has each subcommand under parent take just the arguments that its usage line names,
// unless it sets Args itself or the line has a "...".
func CountArgs(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		switch n := strings.Count(cmd.Use, " "); {
		case cmd.Args != nil, strings.Contains(cmd.Use, "..."):
		case n == 0:
			cmd.Args = cobra.NoArgs
		default:
			cmd.Args = cobra.ExactArgs(n)
		}
		CountArgs(cmd)
	}
}

type (
	// Action is the body of a subcommand whose session is connected.
	Action func(ctx context.Context, args []string) error
	// RunE is what cobra runs.
	RunE = func(*cobra.Command, []string) error
)

// Connected connects, and then runs an action.
func Connected(s *session.Session, need local.Need, do Action) RunE {
	return func(cmd *cobra.Command, args []string) error {
		if err := s.Connect(cmd.Context(), need); err != nil {
			return err
		}
		return do(cmd.Context(), args)
	}
}

// OnThread is Connected for a subcommand whose first argument names t.
func OnThread(t *session.Thread, need local.Need, do Action) RunE {
	return Connected(t.Session, need, func(ctx context.Context, args []string) error {
		t.Name = args[0]
		return do(ctx, args)
	})
}

// OnFolders completes a subcommand that sends a command for which the thread's node is needed, and no agent.
func OnFolders(t *session.Thread, cmd *cobra.Command, do Action) *cobra.Command {
	var file string
	ConfigFlag(cmd, &file, ", if Belay has to be started")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := t.ConnectWith(cmd.Context(), local.Folders, file); err != nil {
			return err
		}
		t.Name = args[0]
		return do(cmd.Context(), args)
	}
	return Sending(t, cmd)
}

// OnStreams connects for a subcommand that works on the streams themselves. The server
// does not answer what it forbids, so the first violation ends the wait.
func OnStreams(s *session.Session, do func(ctx context.Context, b *bus.Bus, args []string) error) RunE {
	return Connected(s, local.History, func(ctx context.Context, args []string) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		s.Client.Conn().SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				cancel(fmt.Errorf("%w (%w)", client.ErrForbidden, err))
			}
		})
		err := do(ctx, s.Bus(), args)
		switch cause := context.Cause(ctx); {
		case err != nil && errors.Is(cause, client.ErrForbidden):
			return exit.Explain(cause).Try("Set NATS_CREDS to admin.creds.")
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return exit.Unreachablef("this NATS has none of Belay's streams: %v", err).
				Try("Check NATS_URL and NATS_CREDS, or run `belay admin init`.")
		case errors.Is(err, nats.ErrNoResponders):
			return exit.Unreachablef("JetStream does not answer: %v", err).Try("Start nats-server with JetStream enabled.")
		}
		return err
	})
}

// Sending adds the flags of a subcommand that changes a thread.
func Sending(t *session.Thread, cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&t.CommandID, "id", "", "the command's `id`: a retry with the same one takes effect once")
	flags.StringVar((*string)(&t.Origin), "origin", string(contracts.OriginUser),
		"the `kind` of sender: unattended programs say system")
	complete.Words(cmd, "origin",
		contracts.OriginUser, contracts.OriginSystem, contracts.OriginAgent, contracts.OriginMCP, contracts.OriginSchedule)
	ActorFlag(cmd, &t.Actor)
	TimeoutFlag(cmd, &t.Timeout)
	return cmd
}

// WithChild adds --child to a subcommand whose first argument is a thread.
func WithChild(t *session.Thread, cmd *cobra.Command) *cobra.Command {
	const help = "the `id` of a child of the thread, such as c1, to take in its place"
	cmd.Flags().Func("child", help, func(id string) error {
		t.Child = strings.ToLower(strings.TrimSpace(id))
		if t.Child == "" { // A script's unset variable must not turn a Stop of one child into a Stop of all.
			return exit.Usagef("give an id such as c1, or leave the flag out for the root")
		}
		return nil
	})
	complete.Flag(cmd, "child", t, complete.Children)
	return cmd
}

// ActorFlag adds --actor.
func ActorFlag(cmd *cobra.Command, to *string) {
	cmd.Flags().StringVar(to, "actor", UserName(), "the `name` to record")
}

// UserName is the actor unless another is given.
func UserName() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return os.Getenv("USER")
}

// TimeoutFlag adds --timeout.
func TimeoutFlag(cmd *cobra.Command, to *time.Duration) {
	cmd.Flags().DurationVar(to, "timeout", 10*time.Second, "how long to wait for the command to be decided")
}

// ConfigFlag adds --config. Its help is "the configuration file", and then purpose.
func ConfigFlag(cmd *cobra.Command, to *string, purpose string) {
	cmd.Flags().StringVar(to, "config", "", "the configuration `file`"+purpose+" (default: see belay config)")
}

// PlanFlag adds --plan, which says nothing unless it is given.
func PlanFlag(cmd *cobra.Command, to **bool) {
	const help = "have the agent plan and change nothing, until you approve its plan or give --plan=false"
	cmd.Flags().BoolFunc("plan", help, func(typed string) error {
		on, err := strconv.ParseBool(typed)
		if err != nil {
			return exit.Usagef("give true or false")
		}
		*to = &on
		return nil
	})
}

// ApprovalsFlag adds --approvals, which says nothing unless it is given.
func ApprovalsFlag(cmd *cobra.Command, to *contracts.Approvals, whose string) {
	help := "`what` a whole sandbox allows with no question, " + whose +
		": ask (what only reads), edits (also edits in the workspace) or auto (all but new hosts)"
	WordFlag(cmd, to, "approvals", help, contracts.AllApprovals...)
}

// WordFlag adds a flag that takes one of some words, in any case.
func WordFlag[T ~string](cmd *cobra.Command, to *T, name, help string, words ...T) {
	cmd.Flags().Var(wordValue[T]{to, words}, name, help)
	complete.Words(cmd, name, words...)
}

type wordValue[T ~string] struct {
	to    *T
	words []T
}

func (w wordValue[T]) String() string { return string(*w.to) }

func (wordValue[T]) Type() string { return "word" }

func (w wordValue[T]) Set(typed string) error {
	*w.to = T(strings.ToLower(strings.TrimSpace(typed)))
	if !slices.Contains(w.words, *w.to) {
		return fmt.Errorf("give one of %v", w.words)
	}
	return nil
}
