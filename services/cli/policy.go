package cli

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

func (a *app) policy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Try out approval rules, and see which are in force",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.policyCheck(), a.policyStatus())
	return cmd
}

func (a *app) policyCheck() *cobra.Command {
	var file string
	call := policy.Call{Ask: contracts.Ask{Kind: contracts.KindApproval}}
	cmd := &cobra.Command{
		Use:   "check [flags] [-- COMMAND...]",
		Short: "Explain what a file's rules say of one call, without running anything",
		Example: `  belay policy check --config belay.yaml 'go test ./... && git push'
  belay policy check --config belay.yaml -- rm -rf build
  belay policy check --config belay.yaml --kind edit --path src/main.go`,
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := local.InForce(file)
			if err != nil {
				return err
			}
			call.Project = a.project
			if err := completeCall(&call, args); err != nil {
				return err
			}
			switch {
			case cfg.File == "":
				a.note("There are no rules: this uses %s.", describeConfig(cfg))
			case file == "":
				a.note("The rules are those of %s.", describeConfig(cfg))
			}
			verdict := policy.New(cfg.Approval).Judge(call)
			return a.print(verdict, func() error { return a.explainVerdict(verdict) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&file, "config", "", "the configuration `file` with the rules"+configDefault)
	flags.StringVar(&call.Command, "command", "", "the shell `command`, instead of arguments")
	flags.StringVar(&call.ToolKind, "kind", "", "the `kind` of call: "+strings.Join(config.ToolKinds, ", "))
	flags.StringArrayVar(&call.Paths, "path", nil, "a `path` that the call touches; may be repeated")
	flags.StringVar(&call.Tool, "tool", "", "the tool's `name`")
	flags.StringVar(&call.Agent, "agent", "", "the agent's `name`")
	flags.StringVar(&call.Workspace, "dir", ".", "the workspace `folder`, in which a command starts")
	completeFlag(cmd, "kind", cobra.FixedCompletions(config.ToolKinds, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// completeCall fills in what the flags leave open.
func completeCall(call *policy.Call, args []string) (err error) {
	if len(args) > 0 {
		if call.Command != "" {
			return usage("the command is given twice: use arguments or --command")
		}
		if call.Command, err = shellLine(args); err != nil {
			return usage("%v: give the command as one argument", err)
		}
	}
	switch {
	case call.ToolKind != "" && !slices.Contains(config.ToolKinds, call.ToolKind):
		return usage("unknown kind %q: use one of %s", call.ToolKind, strings.Join(config.ToolKinds, ", "))
	case call.Command != "":
		if call.ToolKind = cmp.Or(call.ToolKind, "execute"); call.ToolKind != "execute" {
			return usage("a call of kind %s has no command: leave out one of the two", call.ToolKind)
		}
	case call.ToolKind == "" && len(call.Paths) > 0:
		return usage("the verdict on a path depends on what is done to it: add --kind, such as read or edit")
	case call.ToolKind == "" && call.Tool == "":
		return usage("there is nothing to check: give a command, --kind or --tool")
	}
	call.Workspace, err = filepath.Abs(call.Workspace)
	return err
}

// shellLine takes one argument as a script, and several as a program's words.
func shellLine(args []string) (string, error) {
	if len(args) == 1 {
		return args[0], nil
	}
	words := make([]string, len(args))
	for i, arg := range args {
		var err error
		if words[i], err = syntax.Quote(arg, syntax.LangBash); err != nil {
			return "", err
		}
	}
	return strings.Join(words, " "), nil
}

func (a *app) explainVerdict(v policy.Verdict) error {
	line := v.Decision + " by " + v.Rule
	if v.Reason != "" {
		line += ": " + v.Reason
	}
	a.out.Println(screen.Plain, screen.Line(line))
	a.out.Println(screen.Plain, "")
	rows := [][]string{{"PART", "DECISION", "RULE", "REASON"}}
	for _, part := range v.Parts {
		rows = append(rows, []string{part.Text, part.Decision, part.Rule, part.Reason})
	}
	return a.out.Table(rows)
}

func (a *app) policyStatus() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the rules in force, and fail if their file is broken",
		Args:  cobra.NoArgs,
		RunE: a.connected(local.Running, func(ctx context.Context, _ []string) error {
			status, err := a.client.Policy(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"RULES", "DEFAULT", "LOADED"}, {fmt.Sprint(status.Rules), status.Default, ago(status.LoadedAt)}}
			if err := a.table(status, rows, ""); err != nil || status.Error == "" {
				return err
			}
			return fail(exitError, "broken_policy", "%s", status.Error).try("The last good rules stay in force. Mend the file, and it is read again by itself.")
		}),
	}
}
