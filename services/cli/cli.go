// Package cli is the belay command. Each subcommand has a file, and a line in root.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/version"
	"github.com/belay-run/belay/pkg/client"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

// app is what the subcommands share.
type app struct {
	out, err *screen.Writer
	signals  *signals
	json     bool
	project  string
	timeout  time.Duration
	// header is the start of each command that is sent.
	header contracts.Header
	// parsed is set once the command line has been found to be in order.
	parsed bool

	// These are set by connect. There is no visit with NATS_URL.
	client *client.Client
	visit  *local.Visit
	// namedConfig is set if the command has named the configuration.
	namedConfig bool
	// dial opens another client, for any project.
	dial func(project string) (*client.Client, error)
}

// Main runs a command line and returns the exit code.
func Main(args []string) int {
	a := &app{out: screen.New(os.Stdout), err: screen.New(os.Stderr), signals: new(signals)}
	return a.signals.supervise(func(ctx context.Context) int { return a.execute(ctx, args) })
}

func (a *app) execute(ctx context.Context, args []string) int {
	defer a.disconnect(ctx)
	defer a.out.Flush()
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	if !a.parsed {
		a.json = a.json || slices.Contains(args, "--json")
		err = usage("%v", err).try("Usage: %s\nSee `%s --help`.", cmd.UseLine(), cmd.CommandPath())
		if a.json && cmd.Name() == "run" { // Its last line is always a result.
			_ = writeJSON(a.out, result{}.endedBy(err))
		}
	}
	return a.report(explain(err))
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:     "belay",
		Short:   "Run coding agents: send, steer, approve and stop",
		Version: version.String(),
		Example: `  belay run "fix the tests" --agent codex   # needs nothing else started
  belay up                                  # keeps Belay running, for the other commands`,
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.parsed = true },
	}
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.SetVersionTemplate("belay {{.Version}}\n")
	root.SetUsageTemplate(root.UsageTemplate() + "{{if not .HasParent}}\n" + exitCodes + "{{end}}")
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print JSON, with one line for each item of a stream")
	flags.StringVar(&a.project, "project", cmp.Or(os.Getenv("BELAY_PROJECT"), contracts.DefaultProject), "the project's `name` (BELAY_PROJECT)")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Work", a.run(), a.aiming(a.send()), a.aiming(a.stop()), a.approve(), a.deny(), a.answer(), a.queue(), a.schedule(), a.fork(), a.rewind())
	group("Keep", a.aiming(a.export()), a.save(), a.archive(), a.unarchive(), a.redact(), a.delete())
	group("Look", a.ls(), a.aiming(a.show()), a.aiming(a.diff()), a.aiming(a.watch()), a.aiming(a.events()), a.requests(), a.audit(), a.blob())
	group("Operate", a.up(), a.console(), a.config(), a.policy(), a.grants(), a.env(), a.agents(), a.nodes(), a.doctor(), a.admin(), a.aiming(a.recover()), a.verify(), a.decode())
	return root
}

// print writes a command's result: v with --json, and otherwise what plain writes.
func (a *app) print(v any, plain func() error) error {
	if a.json {
		return writeJSON(a.out, v)
	}
	return plain()
}

// say writes a result that is one line for people.
func (a *app) say(v any, format string, args ...any) error {
	return a.print(v, func() error {
		_, err := fmt.Fprintln(a.out, screen.Line(fmt.Sprintf(format, args...)))
		return err
	})
}

// table writes a result that is a list. The first row has the headings.
func (a *app) table(v any, rows [][]string, ifEmpty string) error {
	return a.print(v, func() error {
		if len(rows) == 1 {
			a.note("%s", ifEmpty)
			return nil
		}
		return a.out.Table(rows)
	})
}

// note writes a remark that is no part of the result.
func (a *app) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if a.json {
		_ = writeJSON(a.err, map[string]string{"note": text})
		return
	}
	a.err.Println(screen.Plain, screen.Line(text))
}

// remark is note for a text that may be empty.
func (a *app) remark(text string) {
	if text != "" {
		a.note("%s", text)
	}
}

func writeJSON(to *screen.Writer, v any) error {
	line, err := contracts.JSON.Marshal(v)
	if err == nil {
		_, err = to.Write(append(line, '\n'))
	}
	return err
}

// belay returns a command line to suggest, which keeps to the project.
func (a *app) belay(format string, args ...any) string {
	line := "belay " + fmt.Sprintf(format, args...)
	if a.project != contracts.DefaultProject {
		line += " --project " + a.project
	}
	return "`" + line + "`"
}
