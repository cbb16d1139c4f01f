package reference

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/internal/config"
)

func TestGeneratedConfiguration(t *testing.T) {
	page, source := NewPage("Configuration", "internal/config and internal/service"), Read(t, "internal/config")
	defaults := config.Default()
	defaults.HTTP = new(config.DefaultHTTP())
	defaults.HTTP.OIDC = new(config.DefaultOIDC())
	section(t, page, source, "", reflect.ValueOf(defaults))

	page.Text("## Which file", Read(t, "services/cli/internal/session").Details("KeepConfig"),
		"Messages that are already queued or scheduled run under whichever file is in force by then. To try other "+
			"rules without changing the folder's, set `BELAY_DATA` to another folder.")

	service := Read(t, "internal/service")
	page.Text("## Flags and variables", "`belay-dispatch`, `belay-execution`, `belay-approval` and `belay-projection` "+
		"take these flags. They read only the file that `--config` names.")
	page.Table("Flag", "Default", "Meaning")
	for _, file := range service.Files {
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && len(call.Args) == 3 && strings.HasPrefix(types.ExprString(call.Fun), "flags.") {
				usage := strings.ReplaceAll(service.Value(call.Args[2]), "`", "")
				page.Row(Code("--"+service.Value(call.Args[0])), Code(service.Value(call.Args[1])), usage)
			}
		}
	}
	page.Text(service.Details("Main") + "\n" + Read(t, "internal/bus").Details("Credentials"))
	page.Check(t, "configuration.md")
}

// section adds the keys of a struct, and then the sections under it.
func section(t *testing.T, page *Page, source *Source, path string, v reflect.Value) {
	t.Helper()
	doc, _ := source.Type(v.Type().Name(), "yaml")
	if path != "" {
		page.Text("## " + Code(path))
	}
	page.Text(Predicate(v.Type().Name(), doc))
	page.Table("Key", "Default", "Meaning")
	var below []func()
	for _, f := range reflect.VisibleFields(v.Type()) {
		key, _, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		if key == "" {
			continue
		}
		_, docs := source.Type(declaring(v.Type(), f).Name(), "yaml")
		value, suffix := reflect.Indirect(v.FieldByIndex(f.Index)), ""
		if kind := f.Type.Kind(); (kind == reflect.Slice || kind == reflect.Map) && f.Type.Elem().Kind() == reflect.Struct {
			value, suffix = reflect.Zero(f.Type.Elem()), map[reflect.Kind]string{reflect.Slice: "[]", reflect.Map: ".NAME"}[kind]
		}
		if value.Kind() == reflect.Struct {
			below = append(below, func() { section(t, page, source, strings.TrimPrefix(path+"."+key+suffix, "."), value) })
		} else {
			assert.NotEmpty(t, docs[key], "give the field for %s.%s a comment", path, key)
		}
		if docs[key] != "" {
			page.FieldRow(key, docs[key], Code(key), Code(typed(value)))
		}
	}
	for _, add := range below {
		add()
	}
}

// declaring returns the struct that declares a field: t, or one that t embeds.
func declaring(t reflect.Type, f reflect.StructField) reflect.Type {
	if len(f.Index) > 1 {
		return t.Field(f.Index[0]).Type
	}
	return t
}

// typed returns a default as it would stand in the file.
func typed(v reflect.Value) string {
	if v.IsZero() {
		return ""
	}
	switch value := v.Interface().(type) {
	case time.Duration:
		return Duration(value)
	case config.Size:
		return strings.ReplaceAll(Size(int64(value)), " ", "")
	case []string:
		return "[" + strings.Join(value, ", ") + "]"
	}
	return fmt.Sprint(v)
}

// limits names the constants outside package contracts that a user can meet, by their folders.
// A type stands for the details in its comment.
var limits = []struct{ title, constants string }{
	{"The store, in percent", "internal/bus: Gauge WorkMark ReserveMark"},
	{"Floods", "internal/bus: Backlog; internal/api: WaitingBytes VerbBytes concurrency queryTimeout; " +
		"services/dispatch: quickSlots slowSlots erasuresAtOnce; internal/journal: CachedFamilies CachedBytes; " +
		"services/projection: catchUpWithin"},
	{"Agents and workspaces", "services/execution/internal/rpc: MaxString MaxValues MaxFrame MaxFrameValues; " +
		"services/execution/internal/workspace: BaselineTimeout; " +
		"services/execution/internal/environment: checkpointTime findingTime"},
	{"HTTP clients", "internal/admission: Streams LivePages Reads Downloads Diffs Commands UploadBytes Patience " +
		"DiffPatience Queue Piece PieceWithin StalledAfter Backlog Unadmitted IdleWithin MaxHeader; " +
		"services/projection/internal/relay: gitWithin"},
	{title: "Webhooks"},
	{title: "The console"},
}

// A note is a paragraph for the page of limits, or goes on with the last if it starts with a space.
// Its {{NAME}}s are constants of the package in dir.
type note struct{ dir, text string }

// notes follow the table of the same title in limits.
var notes = map[string][]note{
	"The store, in percent": {
		{"internal/bus", "Dead letters are kept for {{deadLetterAge}}. They reserve {{deadLetterBytes}} of the store, " +
			"which must be larger than that. Belay cannot protect the store's last tenth from a flood of Stops, from " +
			"`nats object put`, or from commands that wait on `belay.cmd` to be refused. A cluster that has reached " +
			"`max_file_store` gives up its leaders, so a client may see a time-out in place of `busy`."},
	},
	"Agents and workspaces": {
		{"services/execution/internal/rpc", "A frame is one ACP message from an agent. In a teardown, a checkpoint " +
			"has about half of `stop_timeout`. A checkpoint that runs out of time fails, but its run does not."},
		{"services/execution/internal/driver", "To show an edit's diff, the node looks at up to {{mostPeeked}} files " +
			"of one call. With more, the request is marked `cut`, and no rule allows it."},
		{"services/execution/internal/workspace", " The same holds if the look takes over {{peekWithin}}."},
		{"services/execution/internal/worktree", " It reads up to {{mostOfOneFile}} of one file, and " +
			"{{mostOfAllFiles}} of all. It does not compare a file that is past those, is not UTF-8, or is not " +
			"matched exactly by the edit."},
		{"internal/transcript", "An agent that cannot restore its session gets a transcript of at most {{mostBytes}}, " +
			"with up to {{Output}} of each call's output."},
	},
	"Webhooks": {
		{"services/approval/internal/webhook", "An attempt has {{timeout}}, and at most {{maxResponse}} of the " +
			"response is read. The first retry comes after {{firstDelay}}, and the wait doubles up to {{lastDelay}}. " +
			"An event is given up at its first failure after it is {{giveUpAfter}} old. Each replica of approval has " +
			"at most {{concurrency}} requests open to a receiver. While {{window}} commits are being tried, later " +
			"ones wait in the journal. A backlog that no replica reads is kept for {{consumerTTL}}."},
	},
	"The console": {
		{"services/projection/internal/console", "- A thread opens on its last {{mostEntries}} entries or " +
			"{{mostEvents}} events, and \"Earlier\" leads back. Its timeline has the last {{timelineRuns}} runs.\n" +
			"- The inbox has the oldest {{mostCards}} requests of each project.\n" +
			"- A request shows up to {{mostLines}} lines of each file's diff, and counts the rest. A page fetches up " +
			"to {{mostWhole}} of requests that were too large for the journal, and a further one says that it is " +
			"only a part. Requests past {{mostHTML}} of HTML appear as the others are answered.\n" +
			"- A reply is Markdown without HTML or images. It is shown as plain text if it has over " +
			"{{longestMarkdown}}, {{mostMarks}} marks of emphasis and links or {{mostCells}} table cells, or is " +
			"nested very deeply.\n" +
			"- Changes shows up to {{mostFiles}} files, {{mostFileLines}} lines of each, {{mostLines}} lines or " +
			"{{mostBytes}} in all, and {{longestLine}} bytes of a line. It reads the first {{longestPatch}} of the " +
			"diff, and links to a download of all. Reload it to see later runs.\n" +
			"- A run's line may lack its figures if the run has several checkpoints, or began on an earlier page.\n" +
			"- Filters narrow each page of a search, so an empty page can still have an older one after it."},
	},
}

func TestGeneratedLimits(t *testing.T) {
	page, contracts := NewPage("Limits", "the constants that set them"), Read(t, "contracts")
	page.Text("These limits are fixed. Those that you can set, such as a family's depth, tokens and cost, " +
		"are in the [configuration](configuration.md#limits).")
	addLimit := func(source *Source, d Decl) {
		assert.NotEmpty(t, d.Doc, "give %s a comment", d.Name)
		assert.NotEmpty(t, source.Value(d.Value), "%s is no constant that this test can work out", d.Name)
		page.Row(source.Value(d.Value), source.Meaning(d))
	}
	byGroup(page, contracts.Constants("Max"), []string{"Limit", "Meaning"}, func(d Decl) { addLimit(contracts, d) })
	for _, group := range limits {
		page.Text("## " + group.title)
		page.Table("Limit", "Meaning")
		for part := range strings.SplitSeq(group.constants, "; ") {
			dir, names, _ := strings.Cut(part, ": ")
			source := Read(t, dir)
			for name := range strings.FieldsSeq(names) {
				if d := source.Decl(name); d.Kind == token.CONST {
					addLimit(source, d)
				} else {
					page.Text(source.Details(name))
				}
			}
		}
		var paragraphs []string
		for _, n := range notes[group.title] {
			paragraphs = append(paragraphs, Read(t, n.dir).Fill(n.text))
		}
		page.Text(strings.ReplaceAll(strings.Join(paragraphs, "\n\n"), "\n\n ", " "))
	}
	page.Check(t, "limits.md")
}

// byGroup starts a section for each block of declarations, with its comment's first sentence as the title.
func byGroup(page *Page, decls []Decl, columns []string, addRow func(Decl)) {
	group := ""
	for _, d := range decls {
		if d.Group != group && d.Group != "" {
			group = d.Group
			title, rest, _ := strings.Cut(group, ".")
			page.Text("## "+title, strings.TrimSpace(rest))
			page.Table(columns...)
		}
		addRow(d)
	}
}

func TestGeneratedTimes(t *testing.T) {
	page, source := NewPage("Times", "internal/times"), Read(t, "internal/times")
	page.Text("These are the times that one part of Belay relies on another to keep. " +
		"[Their test](../../internal/times/times_test.go) states how they must relate.")
	columns := []string{"Name", "Time", "Meaning"}
	byGroup(page, source.Constants(""), columns, func(d Decl) {
		page.Row(d.Name, source.Value(d.Value), Predicate(d.Name, d.Doc))
	})
	page.Text("## Times that follow from the configuration")
	page.Table(columns...)
	for _, d := range source.Decls {
		if d.Kind == token.FUNC && d.Value != nil {
			page.Row(d.Name, Code(types.ExprString(d.Value)), Predicate(d.Name, d.Doc))
		}
	}
	page.Check(t, "times.md")
}

// metricNotes say more than a metric's help does.
var metricNotes = map[string]string{
	"`belay_ready`":                   "It is 1 while `/readyz` would answer 200.",
	"`belay_decision_oldest_seconds`": "Reports, verdicts and commands on `belay.api` show only here.",
	"`belay_node_free_slots`":         "An idle agent's slot counts as free, and a draining node has none.",
}

func TestGeneratedMetrics(t *testing.T) {
	page := NewPage("Health and metrics", "the declarations of the metrics")
	page.Text(strings.Replace(Read(t, "internal/monitor").Decl("Monitor").Doc, "Monitor", "Each service", 1))
	dirs := []string{"internal/monitor"}
	require.NoError(t, fs.WalkDir(os.DirFS(Root(t)), "services", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "services" {
			dirs = append(dirs, path)
		}
		return err
	}))
	from := ""
	for _, dir := range dirs {
		source, service := Read(t, dir), strings.Replace(strings.Split(dir, "/")[1], "monitor", "every service", 1)
		for _, file := range source.Files {
			for _, decl := range file.Decls {
				rows := metricsIn(source, decl)
				if len(rows) == 0 {
					continue
				}
				if service != from {
					from = service
					page.Text("## From " + service)
				}
				// A block's comment is about all of its metrics, and so is a function's but for its first paragraph.
				d := declsOf(decl)[0]
				if d.Kind == token.FUNC {
					page.Text(source.Details(d.Name))
				} else {
					page.Text(cmp.Or(d.Group, strings.Replace(d.Doc, d.Name, "The next metric", 1)))
				}
				page.Table("Metric", "Labels", "Meaning")
				for _, cells := range rows {
					cells[2] = strings.TrimSpace(cells[2] + " " + metricNotes[cells[0]])
					page.Row(cells...)
				}
			}
		}
	}
	page.Text("## Traces", Read(t, "services/dispatch/internal/observe").Details("newTracer"))
	page.Text("## Logs", "Each service writes JSON lines to stderr, with `time`, `level`, `msg` and `service`. They name "+
		"threads, nodes and errors, and credentials are cut from any URL in an error. The reason for a fatal exit is a "+
		"line with `\"msg\":\"exiting\"`, or plain text on a terminal. `belay up` logs only warnings and errors, as JSON with `--json`.")
	page.Check(t, "metrics.md")
}

// metricsIn finds each call or literal whose strings are a name that starts with belay_, a help text, and labels.
func metricsIn(source *Source, decl ast.Decl) (rows [][]string) {
	ast.Inspect(decl, func(node ast.Node) bool {
		var parts []ast.Expr
		switch node := node.(type) {
		case *ast.CallExpr:
			parts = node.Args
		case *ast.CompositeLit:
			parts = node.Elts
		}
		var texts []string
		for _, part := range parts {
			if pair, ok := part.(*ast.KeyValueExpr); ok {
				part = pair.Value
			}
			if labels, ok := part.(*ast.CompositeLit); ok && len(labels.Elts) == 1 {
				if label, ok := labels.Elts[0].(*ast.KeyValueExpr); ok {
					part = label.Key
				}
			}
			texts = append(texts, source.Value(part))
		}
		if len(texts) >= 2 && strings.HasPrefix(texts[0], "belay_") && strings.HasSuffix(texts[1], ".") {
			labels := strings.Join(slices.DeleteFunc(texts[2:], func(label string) bool { return label == "" }), "`, `")
			rows = append(rows, []string{Code(texts[0]), Code(labels), texts[1]})
		}
		return true
	})
	return rows
}
