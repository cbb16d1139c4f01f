package operate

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
	"github.com/belay-run/belay/internal/hosts"
	"github.com/belay-run/belay/internal/policy"
	"github.com/belay-run/belay/services/cli/internal/command"
	"github.com/belay-run/belay/services/cli/internal/complete"
	"github.com/belay-run/belay/services/cli/internal/describe"
	"github.com/belay-run/belay/services/cli/internal/exit"
	"github.com/belay-run/belay/services/cli/internal/local"
	"github.com/belay-run/belay/services/cli/internal/screen"
	"github.com/belay-run/belay/services/cli/internal/session"
)

func policyCheck(s *session.Session) *cobra.Command {
	var file string
	call := policy.Call{Ask: contracts.Ask{Kind: contracts.KindApproval}}
	cmd := &cobra.Command{
		Use:   "check [flags] [-- COMMAND...]",
		Short: "Explain what a file's rules say of one call, without running anything",
		Example: `  belay policy check --config belay.yaml 'go test ./... && git push'
  belay policy check --config belay.yaml -- rm -rf build
  belay policy check --config belay.yaml --kind edit --path src/main.go --approvals edits
  belay policy check --config belay.yaml --host registry.npmjs.org`,
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := local.InForce(file)
			if err != nil {
				return err
			}
			call.Project = s.Project
			switch err := completeCall(&call, args); {
			case err != nil:
				return err
			case cfg.File == "":
				s.Note("There are no rules: this uses %s.", cfg.Describe())
			case file == "":
				s.Note("The rules are those of %s.", cfg.Describe())
			}
			if call.Approvals != "" && call.Approvals != contracts.ApprovalsAsk && cfg.Approval.Most == "" {
				s.Note("This is as under `belay up`. A fleet also needs `approval.most: %s`.", call.Approvals)
				cfg.Approval.Most = string(contracts.ApprovalsAuto)
			}
			call.Shell = cmp.Or(cfg.Agents[call.Agent].Preset, call.Agent) == "shell"
			verdict := policy.New(cfg.Approval).Judge(call)
			return s.Print(verdict, func() error { return printVerdict(s.Out, verdict) })
		},
	}
	command.ConfigFlag(cmd, &file, " with the rules")
	flags := cmd.Flags()
	flags.StringVar(&call.Command, "command", "", "the shell `command`, instead of arguments")
	flags.StringVar(&call.ToolKind, "kind", "", "the `kind` of call: "+strings.Join(config.ToolKinds, ", "))
	flags.StringArrayVar(&call.Paths, "path", nil, "a `path` that the call touches; may be repeated")
	flags.StringVar(&call.Tool, "tool", "", "the tool's `name`")
	flags.StringVar(&call.Agent, "agent", "", "the agent's `name`")
	flags.StringVar(&call.Workspace, "dir", ".", "the workspace `folder`, in which a command starts")
	flags.StringVar(&call.Host, "host", "", "a `host` that the agent connects to, perhaps with a port, instead of a call")
	flags.StringVar((*string)(&call.Approvals), "approvals", "",
		"judge as in a whole sandbox, with this `mode`: "+strings.Join(approvalModes, ", "))
	complete.Words(cmd, "kind", config.ToolKinds...)
	complete.Words(cmd, "approvals", approvalModes...)
	return cmd
}

var approvalModes = []string{
	string(contracts.ApprovalsAsk), string(contracts.ApprovalsEdits), string(contracts.ApprovalsAuto),
}

// completeHost makes the call a request of the sandbox's proxy.
func completeHost(call *policy.Call) error {
	if call.Command != "" || call.Tool != "" || len(call.Paths) > 0 || cmp.Or(call.ToolKind, "fetch") != "fetch" {
		return exit.Usagef("a request for a host has no command, tool, path or other kind: check each by itself")
	}
	host, err := hosts.Parse(strings.TrimSpace(call.Host))
	if err != nil {
		return exit.Usagef("%v", err)
	}
	call.Host, call.ToolKind = host.String(), "fetch"
	return nil
}

// completeCall fills in what the flags leave open.
func completeCall(call *policy.Call, args []string) (err error) {
	if len(args) > 0 {
		if call.Command != "" {
			return exit.Usagef("the command is given twice: use arguments or --command")
		}
		call.Command, err = shellLine(args)
	}
	if call.Command != "" {
		call.ToolKind = cmp.Or(call.ToolKind, "execute")
	}
	call.Approvals = contracts.Approvals(strings.ToLower(strings.TrimSpace(string(call.Approvals))))
	switch {
	case call.Approvals != "" && !slices.Contains(approvalModes, string(call.Approvals)):
		return exit.Usagef("unknown approvals %q: use one of %s", call.Approvals, strings.Join(approvalModes, ", "))
	case err != nil:
		return exit.Usagef("%v: give the command as one argument", err)
	case call.Host != "":
		return completeHost(call)
	case call.ToolKind != "" && !slices.Contains(config.ToolKinds, call.ToolKind):
		return exit.Usagef("unknown kind %q: use one of %s", call.ToolKind, strings.Join(config.ToolKinds, ", "))
	case call.Command != "" && call.ToolKind != "execute":
		return exit.Usagef("a call of kind %s has no command: leave out one of the two", call.ToolKind)
	case call.ToolKind == "" && len(call.Paths) > 0:
		return exit.Usagef("the verdict on a path depends on what is done to it: add --kind, such as read or edit")
	case call.ToolKind == "" && call.Tool == "":
		return exit.Usagef("there is nothing to check: give a command, --kind, --tool or --host")
	}
	call.Workspace, err = filepath.Abs(call.Workspace)
	return err
}

// shellLine takes one argument as a script, and several as a program's words.
func shellLine(args []string) (string, error) {
	if len(args) == 1 {
		return args[0], nil
	}
	var words []string
	for _, arg := range args {
		word, err := syntax.Quote(arg, syntax.LangBash)
		if err != nil {
			return "", err
		}
		words = append(words, word)
	}
	return strings.Join(words, " "), nil
}

func printVerdict(to *screen.Writer, v policy.Verdict) error {
	line := v.Decision + " by " + v.Rule
	if v.Reason != "" {
		line += ": " + v.Reason
	}
	to.Println(screen.Plain, screen.Line(line))
	to.Println(screen.Plain, "")
	rows := [][]string{{"PART", "DECISION", "RULE", "REASON"}}
	for _, part := range v.Parts {
		rows = append(rows, []string{part.Text, part.Decision, part.Rule, part.Reason})
	}
	return to.Table(rows)
}

func policyStatus(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the rules in force, and fail if their file is broken",
		RunE: command.Connected(s, local.Running, func(ctx context.Context, _ []string) error {
			status, err := s.Client.Policy(ctx)
			if err != nil {
				return err
			}
			row := []string{fmt.Sprint(status.Rules), status.Default, describe.Ago(status.LoadedAt)}
			if err := s.Table(status, [][]string{{"RULES", "DEFAULT", "LOADED"}, row}, ""); err != nil || status.Error == "" {
				return err
			}
			return exit.Fail(exit.Error, "broken_policy", "%s", status.Error).
				Try("The last good rules stay in force. Mend the file, and it is read again by itself.")
		}),
	}
}

func grants(s *session.Session) *cobra.Command {
	var query contracts.GrantsQuery
	cmd := &cobra.Command{
		Use:   "grants",
		Short: "List the decisions that are remembered, or revoke one",
		RunE: command.Connected(s, local.History, func(ctx context.Context, _ []string) error {
			all, err := session.AllPages(func(cursor string) ([]contracts.Grant, string, error) {
				query.Cursor = cursor
				page, err := s.Client.Grants(ctx, query)
				return page.Grants, page.Next, err
			})
			if err != nil {
				return err
			}
			rows := [][]string{{"GRANT", "DECISION", "SCOPE", "THREAD", "AGENT", "BY", "GRANTED", "CALL"}}
			for _, g := range all {
				decision, granted, call := string(g.Decision), describe.Ago(g.GrantedAt), contracts.Abridge(g.Title, 100)
				if !g.RevokedAt.IsZero() {
					decision += ", revoked by " + cmp.Or(g.RevokedBy, contracts.ByAnonymous)
				}
				rows = append(rows, []string{g.ID, decision, string(g.Scope), g.Thread, g.Agent, g.By, granted, call})
			}
			ifEmpty := "No grants. " + s.Suggest("approve THREAD --remember thread") + " makes one."
			return s.Table(contracts.GrantPage{Grants: all}, rows, ifEmpty)
		}),
	}
	cmd.Flags().BoolVar(&query.Revoked, "revoked", false, "include those that were revoked")
	cmd.AddCommand(revoke(s))
	return cmd
}

func revoke(s *session.Session) *cobra.Command {
	var actor string
	cmd := &cobra.Command{
		Use:               "revoke GRANT",
		Short:             "Forget a decision, so that the call is asked about again",
		ValidArgsFunction: complete.Args(s.Thread(), complete.Grants),
		RunE: command.Connected(s, local.History, func(ctx context.Context, args []string) error {
			grant, err := s.Client.Revoke(ctx, contracts.Revocation{Grant: strings.TrimSpace(args[0]), Actor: actor})
			switch {
			case exit.RefusedAs(err, contracts.CodeNotFound):
				return exit.Explain(err).Try("%s lists them.", s.Suggest("grants"))
			case err != nil:
				return err
			}
			return s.Say(grant, "revoked %s: %s", grant.ID, grant.Title)
		}),
	}
	command.ActorFlag(cmd, &actor)
	return cmd
}
