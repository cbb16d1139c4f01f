package driver

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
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
		for _, option := range request.Options {
			if kind, decided := onceKinds[r.Result]; decided && option.Kind == kind {
				outcome = map[string]any{"outcome": "selected", "optionId": option.OptionId}
				break
			}
		}
		if r.Result == contracts.RequestAllowed && outcome["optionId"] == nil {
			a.notice("The agent offered no way to allow this call just once, so it was not allowed.")
		}
		a.conn.Respond(m.ID, map[string]any{"outcome": outcome})
	}
	var raw struct{ ToolCall json.RawMessage }
	_ = json.Unmarshal(m.Params, &raw) // It was valid a moment ago.
	v := a.voiceOf(originOf(request.SessionId, raw.ToolCall), true)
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
	c.asked = true
	a.ask(&wait{
		id: m.ID, voice: v,
		describe: func(bool) (contracts.Ask, bool) { return a.approvalOf(c, request.ToolCall) },
		reply: func(r wire.Reply) {
			c.refused = r.Result != contracts.RequestAllowed
			reply(r)
		},
	})
}

// approvalOf describes what a call asks to do, and says whether that is complete.
func (a *Agent) approvalOf(c *call, asked acp.ToolCallUpdate) (ask contracts.Ask, complete bool) {
	complete = c.progressed || !a.launch.ProgressMeansDescribed
	shown := *c
	if !complete {
		shown.describe(asked, true)
	}
	if content := contentOf(asked); shown.Input == "" && shown.Command == "" && content != "" {
		shown.Input, _ = contracts.ValueOf(content) // It is all that the agent says of the input.
		shown.Cut = shown.Cut || geminiOmission.MatchString(content)
	}
	if shown.Dir != "" && !filepath.IsAbs(shown.Dir) {
		shown.Dir = filepath.Join(a.dir, shown.Dir)
	}
	ask = contracts.Ask{Kind: contracts.KindApproval, Call: c.Call, ToolKind: shown.Kind, Action: withTargets(shown.Action, a.dir)}
	ask.Fingerprint = a.fingerprint(ask)
	return ask, complete
}

// geminiOmission matches Gemini's words for an MCP tool's arguments, if it has shortened them.
var geminiOmission = regexp.MustCompile(`^\[Payload omitted|\.\.\.$`)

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
