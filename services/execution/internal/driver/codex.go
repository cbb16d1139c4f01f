package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// Codex asks about a call twice. First its hook does, before Codex has announced the call, and
// whatever anyone's settings say. Then Codex asks over ACP, unless the user's rules allow the call.
// That request is allowed at once if it is about what the hook was allowed. Otherwise it is an
// ordinary one: the hook has failed, or another has rewritten the call.

// hookState is how far a call has come that the hook asked about.
type hookState int

const (
	unhooked hookState = iota
	hookAsked
	hookAllowed
	// hookAnnounced is from when Codex speaks of the call, and hookConfirmed from when it has asked too.
	hookAnnounced
	hookConfirmed
)

// checkHook refuses an agent that would not run Belay's hook. Codex passes over one in silence.
func (o *opener) checkHook(ctx context.Context, dir string) error {
	if o.launch.Hook == nil {
		return nil
	}
	type hook struct {
		Command, TrustStatus string
		Enabled              bool
	}
	var listed []hook
	err := o.link.await(ctx, func(done func(error)) {
		o.link.request("_codex/hooks/list", map[string]string{"cwd": dir}, func(result json.RawMessage, err error) {
			listed = lenient[struct{ Hooks []hook }](result).Hooks
			done(err)
		})
	})
	if err != nil {
		return fmt.Errorf("it did not list its hooks: %w", o.explain(err))
	}
	if !slices.Contains(listed, hook{Command: o.launch.Hook.Command, TrustStatus: "trusted", Enabled: true}) {
		return fmt.Errorf("it would not run the hook by which Belay makes it ask: allow hooks in Codex's "+
			"requirements.toml, leave CODEX_PATH alone in a wrapper, or run `npm install -g %s`", o.launch.Identity.Package)
	}
	return nil
}

// hook raises a request for a call that the hook asks about, and returns where its reply will come.
func (a *asker) hook(ctx context.Context, ask contracts.Ask) <-chan wire.Reply {
	replied := make(chan wire.Reply, 1)
	if a.launch.Hook != nil && slices.Contains(a.launch.Hook.Free, ask.Tool) {
		replied <- wire.Reply{Outcome: wire.Outcome{Result: contracts.RequestAllowed}}
		return replied
	}
	id := acp.ToolCallId(ask.Call)
	s := a.speakerOf(origin{call: id}, true)
	if s == nil {
		replied <- wire.Reply{Outcome: wire.Outcome{Result: contracts.RequestCancelled}}
		return replied
	}
	update := hookedCall(ask, a.workspace.dir)
	c := a.calls.update(s, update, true, false)
	c.asked, c.hook = true, hookAsked
	r := &request{speaker: s, describe: func(bool) (contracts.Ask, bool) {
		approval := a.workspace.approvalOf(c, update)
		c.shownPaths = approval.Paths
		if approval.Command != "" {
			approval.Fingerprint = a.workspace.fingerprint(asShellArguments(approval))
		}
		return approval, true
	}}
	r.reply = func(reply wire.Reply) {
		reply.Told = true // The hook gives the reason as the call's result.
		if reply.Result == contracts.RequestAllowed {
			reply.Outcome = a.unlessStale(s, c, reply.Outcome)
		}
		c.refused = reply.Result != contracts.RequestAllowed
		switch {
		case !c.refused:
			c.hook = hookAllowed
		case a.link.cancelled:
			// The model would go on if the answer overtook the cancel, which ends the hook anyway.
			context.AfterFunc(ctx, func() { replied <- reply })
			return
		case reply.Result != contracts.RequestCancelled:
			a.calls.endUnrun(s, id, "")
		}
		replied <- reply
	}
	a.requests.withdrawWith(ctx, a.requests.raise(r))
	return replied
}

// asShellArguments spells a command as Codex's earlier adapter did, which stored grants go by.
func asShellArguments(ask contracts.Ask) contracts.Ask {
	ask.Action = contracts.Action{Command: ask.Command, Dir: ask.Dir, Cut: ask.Cut}
	ask.Input, _ = contracts.ValueOf(map[string]any{ // They are strings.
		"command": []string{"/bin/bash", "-lc", ask.Command}, "cwd": ask.Dir,
	})
	return ask
}

// hookedCall puts a call as ACP would.
func hookedCall(ask contracts.Ask, workspace string) acp.ToolCallUpdate {
	tool, kind, title, input := ask.Tool, acp.ToolKindOther, ask.Tool, any(json.RawMessage(cmp.Or(ask.Input, "{}")))
	command, _ := argumentsOf(ask.Input)["command"].(string)
	dir := absolute(workspace, cmp.Or(ask.Dir, workspace))
	if tool == "Bash" {
		if patch, sub, ok := patchIn(command); ok {
			tool, command, dir = "apply_patch", patch, filepath.Clean(absolute(dir, sub))
		}
	}
	switch tool {
	case "Bash":
		kind, title, input = acp.ToolKindExecute, command, map[string]string{"command": command, "cwd": dir}
	case "apply_patch":
		kind, title, input = acp.ToolKindEdit, "Apply a patch", map[string]string{"patch": command, "cwd": dir}
	}
	raw, _ := json.Marshal(input) // It is strings, or was JSON a moment ago.
	return acp.ToolCallUpdate{
		ToolCallId: acp.ToolCallId(ask.Call), Name: acp.PatchSet(tool), Kind: acp.PatchSet(kind),
		Title: acp.PatchSet(title), RawInput: acp.PatchSet(json.RawMessage(raw)),
	}
}

// patchIn finds the patch in `apply_patch <<'EOF'`, which `cd DIR &&` may precede. Codex gives
// such a command to no shell. Anything more in it makes it a command like any other.
func patchIn(command string) (patch, dir string, ok bool) {
	file, err := syntax.NewParser().Parse(strings.NewReader(command), "")
	if err != nil || len(file.Stmts) != 1 {
		return "", "", false
	}
	last := file.Stmts[0]
	if both, ok := last.Cmd.(*syntax.BinaryCmd); ok && both.Op == syntax.AndStmt && last.Redirs == nil {
		cd := wordsOf(both.X)
		if len(cd) != 2 || cd[0] != "cd" || both.X.Redirs != nil {
			return "", "", false
		}
		last, dir = both.Y, cd[1]
	}
	if !slices.Equal(wordsOf(last), []string{"apply_patch"}) || len(last.Redirs) != 1 ||
		last.Redirs[0].Op != syntax.Hdoc || last.Redirs[0].Hdoc == nil {
		return "", "", false
	}
	patch = last.Redirs[0].Hdoc.Lit()
	return patch, dir, patch != ""
}

// wordsOf returns those of a simple command without their quotes, unless one needs a shell.
func wordsOf(s *syntax.Stmt) []string {
	call, ok := s.Cmd.(*syntax.CallExpr)
	if !ok || call.Assigns != nil || s.Background || s.Negated {
		return nil
	}
	plain := true
	syntax.Walk(call, func(node syntax.Node) bool {
		switch node.(type) {
		case nil, *syntax.CallExpr, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		default:
			plain = false
		}
		return plain
	})
	expands := func(w *syntax.Word) bool { return strings.ContainsAny(w.Lit(), "~*?[{") }
	if !plain || slices.ContainsFunc(call.Args, expands) {
		return nil
	}
	words, _ := expand.Fields(new(expand.Config), call.Args...) // There is nothing in them that could fail.
	return words
}

// codexUpdate evens out an update of Codex's. The hook has described a call better, so what
// Codex says of that is left out while the two agree.
func (c *call) codexUpdate(u acp.ToolCallUpdate) acp.ToolCallUpdate {
	// A command's output comes in pieces, and nowhere else.
	const mostOutput = 1 << 20
	var piece struct{ Data string }
	meta, _ := u.Meta.Value()
	_ = meta.Get("terminal_output_delta", &piece) // Most updates have none.
	c.printed = append(c.printed, piece.Data...)
	if len(c.printed) > 2*mostOutput {
		c.printed = slices.Replace(c.printed, mostOutput/2, len(c.printed)-mostOutput/2, []byte("\n…\n")...)
	}
	raw, _ := u.RawOutput.Value()
	if status, _ := u.Status.Value(); status == acp.ToolCallStatusCompleted || status == acp.ToolCallStatusFailed {
		result := lenient[struct {
			Exit   *int `json:"exit_code"`
			Result struct{ Content []struct{ Text string } }
			Error  struct{ Message string }
		}](raw)
		for _, block := range result.Result.Content {
			c.printed = append(c.printed, block.Text...)
		}
		c.printed = append(c.printed, result.Error.Message...)
		if c.printed != nil || result.Exit != nil {
			c.output, u.RawOutput = strings.ToValidUTF8(string(c.printed), "\uFFFD"), acp.Patch[json.RawMessage]{}
		}
	}

	input, _ := u.RawInput.Value()
	if kind, _ := u.Kind.Value(); kind == acp.ToolKindExecute && lenient[struct{ Command string }](input).Command == "" {
		u.Kind = acp.PatchSet(acp.ToolKindOther) // It is a call of an MCP tool.
	}
	if c.hook != unhooked && !c.agreesWith(u) {
		c.hook, c.ToolCall = unhooked, contracts.ToolCall{Call: c.Call, Kind: c.Kind}
	}
	if c.hook == unhooked {
		return u
	}
	c.hook = max(c.hook, hookAnnounced)
	return acp.ToolCallUpdate{ToolCallId: u.ToolCallId, Status: u.Status, RawOutput: u.RawOutput}
}

// agreesWith reports whether all that an update says of a call is what the hook was allowed.
func (c *call) agreesWith(u acp.ToolCallUpdate) bool {
	if c.hook < hookAllowed {
		return false
	}
	if kind, _ := u.Kind.Value(); kind == acp.ToolKindEdit {
		var said call
		said.describe(u, false, agents.Showing{})
		for _, d := range said.Diffs {
			said.Paths = append(said.Paths, d.Path)
		}
		unseen := func(path string) bool { return !slices.Contains(c.shownPaths, path) }
		return c.Kind == string(kind) && !slices.ContainsFunc(said.Paths, unseen)
	}
	raw, _ := u.RawInput.Value()
	input := lenient[struct {
		Command, Cwd, URL                string
		Arguments, AdditionalPermissions contracts.Value
	}](raw)
	switch {
	case input.URL != "" || input.AdditionalPermissions != "":
		return false
	case input.Command != "":
		return input.Cwd == c.Dir && (input.Command == c.Command || unquoted(input.Command) == c.Command)
	default:
		return input.Arguments == "" || input.Arguments == c.Input
	}
}

// unquoted undoes the quotes that the adapter leaves on a command that has several kinds.
func unquoted(word string) string {
	file, err := syntax.NewParser().Parse(strings.NewReader(word), "")
	if err != nil || len(file.Stmts) != 1 || file.Stmts[0].Redirs != nil {
		return word
	}
	if words := wordsOf(file.Stmts[0]); len(words) == 1 {
		return words[0]
	}
	return word
}

// endUnrun ends a call that Codex will never speak of.
func (ct *callTracker) endUnrun(s *speaker, id acp.ToolCallId, why string) {
	if c, _ := s.calls.open(id, false); c != nil {
		c.hook, c.output = unhooked, why
		ct.update(s, acp.ToolCallUpdate{ToolCallId: id, Status: acp.PatchSet(acp.ToolCallStatusFailed)}, false, false)
	}
}

// endDropped ends the calls that were allowed and never began, once the model has gone on.
func (ct *callTracker) endDropped(s *speaker) {
	for id, c := range s.calls {
		if c.hook == hookAllowed {
			ct.endUnrun(s, acp.ToolCallId(id), "Codex did not run it: it is not valid, or another hook has stopped it.")
		}
	}
}

// codexError is how Codex tells of a failed call of its model. Final is set if it has given up.
type codexError struct {
	Message, AdditionalDetails string
	CodexErrorInfo             any
	Final                      bool
}

func (c codexError) report() (e errorReport) {
	e.take(map[string]any{"kind": c.CodexErrorInfo}, 0)
	// The message of a retry only counts the attempts.
	e.text = e.read(cmp.Or(c.AdditionalDetails, c.Message), 0)
	return e.finished()
}
