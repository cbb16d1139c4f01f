package cli

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/internal/reference"
	"github.com/belay-run/belay/services/cli/internal/follow"
)

// everyChange are the flags of each command that changes a thread, which the page lists once.
var everyChange = []string{"id", "actor", "origin", "timeout"}

func TestGeneratedCommands(t *testing.T) {
	t.Setenv("BELAY_PROJECT", "")
	page, root := reference.NewPage("Commands", "the help and the comments of services/cli"), Root()
	root.InitDefaultCompletionCmd()
	page.Table("Command", "Does")
	for _, cmd := range root.Commands() {
		page.Row("[`"+cmd.Name()+"`](#belay-"+cmd.Name()+")", cmd.Short)
	}
	send, _, _ := root.Find([]string{"send"})
	page.Text("All take these flags:")
	addFlags(page, root.PersistentFlags(), func(string) bool { return true })
	page.Text("Those that change a thread also take these, and join the trace in `TRACEPARENT`:")
	addFlags(page, send.Flags(), func(name string) bool { return slices.Contains(everyChange, name) })

	exits, session := reference.Read(t, "services/cli/internal/exit"), reference.Read(t, "services/cli/internal/session")
	page.Text("## Exit codes")
	page.Table("Code", "Meaning")
	for _, d := range slices.DeleteFunc(exits.Constants(""), func(d reference.Decl) bool { return d.Name == "Help" }) {
		assert.NotEmpty(t, d.Doc, "give the exit code %s a comment", d.Name)
		page.Row(exits.Value(d.Value), reference.Predicate(d.Name, d.Doc))
	}
	page.Text("## Finding Belay", session.Details("ConnectWith"), "## Output", session.Details("Output"))
	doc, fields := reference.Read(t, "services/cli/internal/follow").Type("Result", "json")
	page.Text("### The result", reference.Predicate("Result", doc))
	page.Table("Field", "Meaning")
	for f := range reflect.TypeFor[follow.Result]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		page.FieldRow(name, fields[name], reference.Code(name))
	}
	for _, cmd := range root.Commands() {
		addCommand(page, cmd)
	}
	page.Check(t, "commands.md")
}

func addCommand(page *reference.Page, cmd *cobra.Command) {
	help := strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short))
	if cmd.Example != "" {
		help += "\n\nExamples:\n" + cmd.Example
	}
	page.Text("## "+cmd.CommandPath(), "```text\n"+cmd.UseLine()+"\n\n"+help+"\n```")
	changes := cmd.Flags().Lookup("id") != nil
	addFlags(page, cmd.LocalFlags(), func(name string) bool { return !changes || !slices.Contains(everyChange, name) })
	if cmd.Name() != "completion" { // Cobra's help for each shell is long, and its own.
		for _, sub := range cmd.Commands() {
			addCommand(page, sub)
		}
	}
}

func addFlags(page *reference.Page, flags *pflag.FlagSet, wanted func(name string) bool) {
	page.Table("Flag", "Default", "Meaning")
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || !wanted(f.Name) {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := reference.Code(strings.TrimSpace("--" + f.Name + " " + strings.ToUpper(value)))
		if f.Shorthand != "" {
			name += ", `-" + f.Shorthand + "`"
		}
		byDefault := reference.Code(f.DefValue)
		switch {
		case f.Name == "actor":
			byDefault = "your user name"
		case slices.Contains([]string{"false", "0", "0s", "[]"}, f.DefValue):
			byDefault = ""
		}
		page.Row(name, byDefault, usage)
	})
}
