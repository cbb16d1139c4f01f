package driver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coder/acp-go-sdk"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/preview"
)

// callTracker reports each tool call as started once and ended once, with its changes between.
type callTracker struct {
	link      *link
	workspace *workspace
	requests  *requests
	subagents *subagents
}

// update reports what an update changes, and returns the call if it is open. Only an
// update that announces can start one. Cut says that the update was shortened.
func (ct *callTracker) update(s *speaker, u acp.ToolCallUpdate, announces, cut bool) *call {
	status, _ := u.Status.Value()
	final := status == acp.ToolCallStatusCompleted || status == acp.ToolCallStatusFailed
	// An agent may repeat a result in full. That is no second call.
	repeats := final && s.calls[string(u.ToolCallId)] != nil
	c, isNew := s.calls.open(u.ToolCallId, announces && !repeats)
	if c == nil {
		return nil
	}

	before := c.ToolCall
	if ct.workspace.Dialect == preview.Codex {
		u = c.codexUpdate(u)
	}
	c.describe(u, cut && !final, ct.workspace.Showing)
	if status == acp.ToolCallStatusInProgress {
		c.progressed = true
		c.Running = c.Running || !ct.link.cancelled && !ct.workspace.progressMeansDescribed
	}
	switch {
	case isNew:
		s.put(wire.Item{ToolStarted: &contracts.ToolStarted{ToolCall: ct.workspace.journalled(c)}})
	case !reflect.DeepEqual(before, c.ToolCall):
		s.put(wire.Item{ToolUpdated: &contracts.ToolUpdated{ToolCall: ct.workspace.journalled(c)}})
	}
	if c.private { // Agents repeat a file's text in their results.
		u.RawOutput = acp.Patch[json.RawMessage]{}
		if status != acp.ToolCallStatusFailed {
			u.Content = acp.Patch[[]acp.ToolCallContent]{}
		}
	}
	// Content that comes with the input describes the call. It is no output.
	if final || status == acp.ToolCallStatusInProgress || u.RawInput.IsUnset() && !announces {
		c.output = cmp.Or(outputOf(u), c.output)
	}
	if !final {
		return c
	}

	outcome := contracts.ToolCompleted
	if status == acp.ToolCallStatusFailed {
		outcome = contracts.ToolFailed
	}
	ended := &contracts.ToolEnded{Call: c.Call, Outcome: outcome, Output: c.output, AfterCancel: ct.link.cancelled}
	ct.requests.reportAll(true) // A call's request must not come after its result.
	ct.subagents.callEnded(u.ToolCallId, c, outcome)
	s.put(wire.Item{ToolEnded: ended})
	*c = call{ended: true, uses: c.uses}
	return nil
}

// calls are those of one speaker, by the agent's id.
type calls map[string]*call

func (cs calls) any(is func(*call) bool) bool {
	for _, c := range cs {
		if is(c) {
			return true
		}
	}
	return false
}

// anyPending reports whether a result is still to be expected.
func (cs calls) anyPending() bool {
	return cs.any(func(c *call) bool { return !c.ended && !c.refused })
}

// open returns the call that an update is about, and whether it is new. It returns
// nil for a call that has ended or belongs to an earlier turn, unless announces is set.
func (cs calls) open(id acp.ToolCallId, announces bool) (c *call, isNew bool) {
	const longest = 128
	name := string(id)
	if name == "" || len(name) > longest {
		name = callKey(id)
	}
	earlier := cs[name]
	switch {
	case earlier != nil && !earlier.ended:
		return earlier, false
	case !announces:
		return nil, false
	}
	c = &call{ToolCall: contracts.ToolCall{Call: name, Kind: string(acp.ToolKindOther)}, position: len(cs), uses: 1}
	cs[name] = c
	if earlier != nil {
		c.uses += earlier.uses
		c.Call = fmt.Sprintf("%s#%d", name, c.uses)
	}
	return c, true
}

// behind finds the open call that an MCP request belongs to. Nothing links the
// two, so it goes by the tool's name and arguments, or with guess set, takes any
// call that could be it.
func (cs calls) behind(ask contracts.Ask, guess bool) (best *call) {
	namesTool := func(s string) bool { return strings.Contains(s, ask.Tool) }
	fit := func(c *call) int {
		named := slices.ContainsFunc([]string{c.Call, c.Title, c.Tool}, namesTool)
		switch {
		case c.ended || c.linked:
			return 0
		case named && strings.Contains(string(c.Input), string(ask.Input)):
			return 3
		// With other arguments, it may be an earlier call that the server turned down.
		case named && (guess || c.Input == "" || c.Input == "{}"):
			return 2
		case guess && c.Kind == string(acp.ToolKindOther) && !c.asked:
			return 1
		}
		return 0
	}
	for _, c := range cs {
		if fit(c) > 0 && (best == nil || cmp.Or(fit(c)-fit(best), best.position-c.position) > 0) {
			best = c
		}
	}
	return best
}

// A call is what is known of a tool call so far.
type call struct {
	contracts.ToolCall
	output string
	ended  bool
	// position orders the turn's calls.
	position int
	// progressed is set once the agent has called it in progress, whatever it means by that.
	progressed bool
	// asked is set once it has asked for approval, and linked once it has reached the MCP server.
	asked, linked bool
	// refused is set if it was not allowed. The agent may never say that it has ended.
	refused bool
	// plan is the latest argument of that name. Claude's request has none unless it is in a file.
	plan string
	// peeked is set once its files have been looked at, and private if the journal must
	// not have the text of one of them.
	peeked, private bool
	// shownOver has a digest of each file as its latest request found it.
	shownOver map[string]digest
	// hook, shownPaths and printed are for Codex: the paths are those of the hook's request.
	hook       hookState
	shownPaths []string
	printed    []byte
	// uses counts the calls that have had this id.
	uses int
}

// describe lays an update over what is known of a call.
func (c *call) describe(u acp.ToolCallUpdate, cut bool, agent agents.Showing) {
	c.Cut = c.Cut || cut
	if title, ok := u.Title.Value(); ok {
		c.Title = title
	}
	c.Tool = cmp.Or(toolOf(u), c.Tool)
	if c.Tool != "" && strings.HasPrefix(c.Title, "{") && json.Valid([]byte(c.Title)) {
		c.Title = c.Tool // Qwen Code has an MCP tool's arguments for its title.
	}
	if kind, ok := u.Kind.Value(); ok && kind != "" {
		c.Kind = contracts.Abridge(string(kind), wordLength)
	}
	c.Kind = cmp.Or(agent.Kinds[c.Tool], c.Kind)
	if input, ok := u.RawInput.Value(); ok && c.Input.UnmarshalJSON(input) != nil {
		// It is too deep or too odd to be a Value, but people must still see it.
		c.Input, _ = contracts.ValueOf(string(input))
		c.Cut = true
	}
	if c.Kind == string(acp.ToolKindSwitchMode) {
		plan, _ := argumentsOf(c.Input)["plan"].(string)
		c.plan = cmp.Or(plan, c.plan)
	}
	if locations, _ := u.Locations.Value(); len(locations) > 0 {
		c.Paths = nil
		for _, l := range locations {
			c.Paths = append(c.Paths, l.Path)
		}
	}
	if diffs := diffsOf(u); len(diffs) > 0 {
		c.Diffs = diffs
	}
	c.Command = ""
	if c.Kind == string(acp.ToolKindExecute) {
		c.Command, c.Dir = commandOf(c.Action), cmp.Or(dirOf(c.Input, u, agent.DirArgument), c.Dir)
	}
}

// toolOf finds a tool's name. Qwen has it only in _meta, as has Gemini that of an MCP tool.
func toolOf(u acp.ToolCallUpdate) string {
	name, _ := u.Name.Value()
	var qwen string
	var gemini struct {
		MCP struct {
			Server string `json:"server_name"`
			Tool   string `json:"tool_name"`
		}
	}
	meta, _ := u.Meta.Value()
	_, _ = meta.Get("toolName", &qwen), meta.Get("gemini-cli", &gemini) // Most agents have neither.
	if name == "" && gemini.MCP.Tool != "" {
		return "mcp_" + gemini.MCP.Server + "_" + gemini.MCP.Tool
	}
	return cmp.Or(name, qwen)
}

func diffsOf(u acp.ToolCallUpdate) (diffs []contracts.Diff) {
	content, _ := u.Content.Value()
	for _, item := range content {
		if d := item.Diff; d != nil {
			diffs = append(diffs, contracts.Diff{Path: d.Path, Old: *cmp.Or(d.OldText, new("")), New: d.NewText})
		}
	}
	return diffs
}

// commandOf finds the shell command in a call of kind execute.
func commandOf(a contracts.Action) string {
	if a.Input == "" {
		return a.Title // Gemini has it nowhere else.
	}
	input := inputAs[map[string]json.RawMessage](a.Input)
	var line string
	var argv []string
	if json.Unmarshal(input["command"], &line) == nil || json.Unmarshal(input["command"], &argv) != nil {
		return line
	}
	if len(argv) == 3 && isSystemShell(argv[0]) && (argv[1] == "-c" || argv[1] == "-lc") {
		return argv[2]
	}
	for i, arg := range argv {
		quoted, err := syntax.Quote(arg, syntax.LangBash)
		if err != nil {
			return ""
		}
		argv[i] = quoted
	}
	return strings.Join(argv, " ")
}

// geminiDir is how Gemini's description of a command begins.
var geminiDir = regexp.MustCompile(`(?s)^\[(?:current working directory|in) (.*?)\](?: \(| \[background\]$|$)`)

// dirOf finds the folder that a command is to run in.
func dirOf(input contracts.Value, u acp.ToolCallUpdate, argument string) string {
	if input == "" {
		if match := geminiDir.FindStringSubmatch(contentOf(u)); match != nil {
			return match[1]
		}
	}
	if argument != "" {
		dir, _ := argumentsOf(input)[argument].(string)
		return cmp.Or(dir, ".")
	}
	fields := inputAs[struct{ Workdir, Cwd string }](input)
	return cmp.Or(fields.Workdir, fields.Cwd)
}

// inputAs is lenient for a call's input: what has another shape stays empty.
func inputAs[T any](input contracts.Value) T { return lenient[T](json.RawMessage(input)) }

func argumentsOf(input contracts.Value) map[string]any { return inputAs[map[string]any](input) }

// mannerOf says how a command is to run, where its text does not.
func mannerOf(input contracts.Value) (clauses []string) {
	arguments := argumentsOf(input)
	if arguments["run_in_background"] == true || arguments["is_background"] == true {
		clauses = append(clauses, "in the background")
	}
	if arguments["dangerouslyDisableSandbox"] == true {
		clauses = append(clauses, "outside the agent's sandbox")
	}
	if asked := arguments["additionalPermissions"]; asked != nil {
		text, _ := json.Marshal(asked) // It was JSON a moment ago.
		clauses = append(clauses, "with the further permissions "+string(text))
	}
	for _, name := range []string{"timeout", "timeout_ms"} {
		if ms, _ := arguments[name].(float64); ms > 0 {
			clauses = append(clauses, "with a time-out of "+strconv.FormatFloat(ms/1000, 'f', -1, 64)+" s")
		}
	}
	return clauses
}

// isSystemShell is false for a program that is merely named like a shell.
func isSystemShell(program string) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(program, "/usr/bin/"), "/bin/")
	return slices.Contains([]string{"sh", "bash", "zsh"}, name)
}

// outputOf prefers what a tool printed to the Markdown that agents wrap it in.
func outputOf(u acp.ToolCallUpdate) string {
	raw, _ := u.RawOutput.Value()
	var text string
	if json.Unmarshal(raw, &text) == nil && text != "" {
		return text
	}
	if content := contentOf(u); content != "" || json.Unmarshal(raw, &text) == nil {
		return content
	}
	return strings.ToValidUTF8(string(raw), "\uFFFD")
}

func contentOf(u acp.ToolCallUpdate) string {
	var parts []string
	content, _ := u.Content.Value()
	for _, item := range content {
		if item.Content != nil {
			parts = append(parts, textOf(item.Content.Content))
		}
	}
	return strings.Join(parts, "\n")
}
