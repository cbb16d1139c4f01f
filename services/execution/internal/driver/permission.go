package driver

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// onceKinds never includes "always": later calls must come to Belay too.
var onceKinds = map[contracts.RequestOutcome]acp.PermissionOptionKind{
	contracts.RequestAllowed: acp.PermissionOptionKindAllowOnce,
	contracts.RequestDenied:  acp.PermissionOptionKindRejectOnce,
	contracts.RequestExpired: acp.PermissionOptionKindRejectOnce,
}

func (a *Agent) askPermission(m rpc.Message) {
	var request acp.RequestPermissionRequest
	if err := json.Unmarshal(m.Params, &request); err != nil {
		a.notice("The agent asked for permission in a form that is not valid ACP, and was refused.")
		a.conn.Refuse(m.ID, acp.NewInvalidParams(err.Error()))
		return
	}
	reply := func(r wire.Reply) {
		outcome := map[string]any{"outcome": "cancelled"}
		if option := a.optionFor(r.Result, request.Options); option != "" {
			outcome = map[string]any{"outcome": "selected", "optionId": option}
		} else if r.Result == contracts.RequestAllowed {
			a.notice("The agent offered no way to allow this call just once, so it was not allowed.")
		}
		a.conn.Respond(m.ID, map[string]any{"outcome": outcome})
	}
	var marked struct{ ToolCall marks }
	_ = json.Unmarshal(m.Params, &marked) // What it does not say stays empty.
	v := a.voiceOf(marked.ToolCall.origin(request.SessionId), true)
	if v == nil {
		reply(wire.Reply{})
		return
	}
	// The request may come before the call is announced, and a call that asks has no result.
	update := withoutCodexForm(request.ToolCall)
	update.Status = acp.Patch[acp.ToolCallStatus]{}
	if a.launch.ProgressMeansDescribed {
		update.RawInput = acp.Patch[json.RawMessage]{} // The updates have the better input.
	}
	c := a.updateCall(v, update, true, m.Cut)
	if a.launch.AsksAboutTools && marked.ToolCall.Meta.ClaudeCode.MCPServer == (mcpServer{a.launch.ToolServer.Name, "dynamic"}) {
		// Belay's own server decides what comes of the call.
		reply(wire.Reply{Outcome: wire.Outcome{Result: contracts.RequestAllowed}})
		return
	}
	c.asked, c.shownOver = true, nil
	a.ask(&wait{
		id: m.ID, voice: v,
		describe: func(final bool) (contracts.Ask, bool) {
			if a.launch.ProgressMeansDescribed && !c.progressed && !final {
				return contracts.Ask{}, false
			}
			return a.approvalOf(c, withoutCodexForm(request.ToolCall)), true
		},
		reply: func(r wire.Reply) {
			if r.Result == contracts.RequestAllowed {
				r.Outcome = a.unlessStale(v, c, r.Outcome)
			}
			c.refused = r.Result != contracts.RequestAllowed
			reply(r)
		},
	})
}

// unlessStale turns an allow into a denial if a file has changed while the request
// waited. The agent would write over that change, which no one has seen.
func (a *Agent) unlessStale(v *voice, c *call, o wire.Outcome) wire.Outcome {
	if path := a.files().changedSince(c); path != "" {
		a.notice("Request %s was allowed, but %s has changed since it was shown, so the call is refused. The agent may ask again.", o.Request, path)
		o.Result, o.Reason = contracts.RequestDenied, path+" changed while the call waited for approval. Read it again, and make the call anew if you still need it."
		a.noteDenial(v, o)
	}
	return o
}

// optionFor returns the option that gives an outcome for this call alone, or "".
func (a *Agent) optionFor(outcome contracts.RequestOutcome, options []acp.PermissionOption) (id acp.PermissionOptionId) {
	kind, decided := onceKinds[outcome]
	for _, option := range options {
		if decided && option.Kind == kind && (id == "" || string(option.OptionId) == a.launch.PlanOption) {
			id = option.OptionId
		}
	}
	return id
}

// approvalOf describes what a call asks to do.
func (a *Agent) approvalOf(c *call, asked acp.ToolCallUpdate) contracts.Ask {
	shown := *c
	if a.launch.ProgressMeansDescribed {
		// The request and the update come in either order, which must make no difference.
		described := asked
		if c.progressed {
			described.RawInput = acp.Patch[json.RawMessage]{}
		}
		shown.describe(described, !c.progressed, a.launch.Showing)
	}
	completeGeminis(&shown.ToolCall, contentOf(asked))
	if shown.Dir != "" && !filepath.IsAbs(shown.Dir) {
		shown.Dir = filepath.Join(a.dir, shown.Dir)
	}

	ask := contracts.Ask{Kind: contracts.KindApproval, Call: c.Call, ToolKind: shown.Kind, Action: shown.Action}
	files := a.files()
	if plan, cut := files.planOf(&shown); plan != "" {
		ask.ToolKind = string(acp.ToolKindSwitchMode)
		ask.Action = contracts.Action{Title: "Carry out this plan", Tool: shown.Tool, Plan: plan, Cut: shown.Cut || cut}
		ask.Fingerprint = a.fingerprint(ask)
		// The rest of the input is commentary, such as where the plan is kept.
		rest := argumentsOf(shown.Input)
		if delete(rest, "plan"); len(rest) > 0 {
			ask.Input, _ = contracts.ValueOf(rest) // It is a part of a Value.
		}
		return ask
	}
	input, _ := asked.RawInput.Value()
	if edited := files.preview(c, shown.ToolCall, input); edited != nil {
		ask.Action = edited.identity
		ask.Fingerprint, ask.Action = a.fingerprint(ask, edited.effect...), edited.shown
		return ask
	}
	ask.Action = withTargets(ask.Action, a.dir)
	ask.Fingerprint = a.fingerprint(ask)
	if manner := mannerOf(ask.Input); ask.Command != "" && len(manner) > 0 {
		ask.Title = "Run " + strings.Join(manner, ", ")
	}
	return ask
}

// Gemini's words for an MCP tool's arguments, and for what to fetch, if it has shortened them.
var (
	geminiOmission = regexp.MustCompile(`^\[Payload omitted|\.\.\.$`)
	geminiFetch    = regexp.MustCompile(`(?s)^Processing URLs .*\.\.\."$`)
)

// completeGeminis makes an input of a request's content, as Gemini gives none.
func completeGeminis(c *contracts.ToolCall, content string) {
	switch {
	case c.Input != "":
	case c.Command == "" && content != "":
		c.Input, _ = contracts.ValueOf(content) // A string always encodes.
		c.Cut = c.Cut || geminiOmission.MatchString(content)
	case c.Command == "":
		c.Cut = c.Cut || geminiFetch.MatchString(c.Title)
	case strings.HasSuffix(content, " [background]"):
		c.Input = `{"is_background":true}`
	}
}

// withoutCodexForm takes an MCP call out of the form in which Codex asks about it.
// As it comes, its title names no tool, and its input is never the same twice.
func withoutCodexForm(u acp.ToolCallUpdate) acp.ToolCallUpdate {
	var input struct {
		Server  string `json:"server_name"`
		Request struct {
			Message string
			Meta    struct {
				Kind      string          `json:"codex_approval_kind"`
				Arguments json.RawMessage `json:"tool_params"`
			} `json:"_meta"`
		}
	}
	// Any tool's arguments could have this shape, but they do not choose the title.
	title, _ := u.Title.Value()
	raw, _ := u.RawInput.Value()
	if !strings.HasPrefix(title, "Approve ") || json.Unmarshal(raw, &input) != nil || input.Request.Meta.Kind != "mcp_tool_call" {
		return u
	}
	raw, _ = json.Marshal(map[string]any{"server": input.Server, "arguments": input.Request.Meta.Arguments}) // They were JSON a moment ago.
	u.Title, u.RawInput = acp.PatchSet(input.Request.Message), acp.PatchSet(raw)
	return u
}
