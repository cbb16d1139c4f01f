// Package cli is the belay command. Its code is in the packages under internal:
//
//   - work, keep, look and operate are the groups of `belay --help`. Each lists its subcommands in
//     Commands. They draw on admin, drain, changes (diff and export), forward and follow (run, watch
//     and --wait).
//   - session is the output and the connection, and the handle by which a subcommand reads a thread
//     and sends to it. exit has the exit codes, and signals what Ctrl-C does.
//   - command and complete are the parts that subcommands are made of. A simple verb is one
//     command.Simple in the list of its group.
//   - input, draft and localrepo read what the user gives. describe, story and screen word what the user gets.
//   - local runs all of Belay in this process, or finds the one that runs on this machine.
package cli

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/version"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/follow"
	"github.com/belay-run/belay/services/cli/internal/keep"
	"github.com/belay-run/belay/services/cli/internal/look"
	"github.com/belay-run/belay/services/cli/internal/operate"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
	"github.com/belay-run/belay/services/cli/internal/signals"
	"github.com/belay-run/belay/services/cli/internal/work"
)

// Main runs a command line and returns the exit code.
func Main(args []string) int {
	s, interrupts := newSession(), new(signals.Handler)
	return interrupts.Supervise(func(ctx context.Context) int {
		defer s.Disconnect(ctx)
		defer s.Out.Flush()
		return execute(ctx, s, newRoot(s, interrupts), args)
	})
}

// Root returns the tree of all subcommands, to be read. Main is the way to run one.
func Root() *cobra.Command { return newRoot(newSession(), new(signals.Handler)) }

func newSession() *session.Session {
	return &session.Session{Output: session.Output{Out: screen.New(os.Stdout), Err: screen.New(os.Stderr)}}
}

func execute(ctx context.Context, s *session.Session, root *cobra.Command, args []string) int {
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exit.OK
	}
	if !parsed {
		s.JSON = s.JSON || slices.Contains(args, "--json")
		err = exit.Usagef("%v", err).Try("Usage: %s\nSee `%s --help`.", cmd.UseLine(), cmd.CommandPath())
		if s.JSON && cmd.Name() == "run" { // Its last line is always a result.
			_ = s.WriteJSON(follow.Result{}.EndedBy(err))
		}
	}
	return s.Report(err)
}

func newRoot(s *session.Session, interrupts *signals.Handler) *cobra.Command {
	root := &cobra.Command{
		Use:     "belay",
		Short:   "Run coding agents: send, steer, approve and stop",
		Version: version.String(),
		Example: `  belay run "fix the tests" --agent codex   # needs nothing else started
  belay up                                  # keeps Belay running, for the other commands`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(s.Out)
	root.SetErr(s.Err)
	root.SetVersionTemplate("belay {{.Version}}\n")
	root.SetUsageTemplate(root.UsageTemplate() + "{{if not .HasParent}}\n" + exit.Help + "{{end}}")
	flags := root.PersistentFlags()
	flags.BoolVar(&s.JSON, "json", false, "print JSON, with one line for each item of a stream")
	project := cmp.Or(os.Getenv("BELAY_PROJECT"), contracts.DefaultProject)
	flags.StringVar(&s.Project, "project", project, "the project's `name` (BELAY_PROJECT)")

	group := func(title string, commands []*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Work", work.Commands(s, interrupts))
	group("Keep", keep.Commands(s))
	group("Look", look.Commands(s))
	group("Operate", operate.Commands(s))
	command.CountArgs(root)
	return root
}
