package driver

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// refusedInPlan refuses an edit of the workspace during a plan, and reports whether it has.
// Claude asks about those like any other, so a rule that allows edits would let them through.
func (a *Agent) refusedInPlan(wait uint64, v *voice, ask contracts.Ask) bool {
	if a.offers.mode.current != agents.PlanMode || !edits(ask, a.dir) {
		return false
	}
	a.put(v, wire.Item{Notice: &contracts.AgentNotice{Text: "An edit was refused, as the agent is in plan mode: " + contracts.Abridge(ask.Title, contracts.MaxLabel)}})
	// Like any answer, it comes once the caller is done with the wait.
	go a.Answer(wire.Reply{Wait: wait, Outcome: wire.Outcome{
		Kind: ask.Kind, Action: ask.Action, Result: contracts.RequestDenied,
		Reason: "Plan mode is on: change no files until the plan is approved.",
	}})
	return true
}

// edits is false for a file outside the workspace, where agents write their plans.
func edits(ask contracts.Ask, workspace string) bool {
	if kind := acp.ToolKind(ask.ToolKind); kind != acp.ToolKindEdit && kind != acp.ToolKindDelete && kind != acp.ToolKindMove {
		return false
	}
	resolved := resolve(workspace, new(40))
	return len(ask.Paths) == 0 || slices.ContainsFunc(ask.Paths, func(path string) bool {
		path = filepath.Clean(path)
		return !filepath.IsAbs(path) || strings.HasPrefix(path, workspace+"/") || strings.HasPrefix(path, resolved+"/")
	})
}

// modeInText returns ACP's own update for a chunk in which Gemini tells of its mode, and otherwise nil.
func modeInText(text string) json.RawMessage {
	mode, marked := strings.CutPrefix(text, "[MODE_UPDATE] ")
	if !marked || !slices.Contains([]string{"default", "autoEdit", "yolo", agents.PlanMode}, mode) {
		return nil
	}
	return json.RawMessage(`{"currentModeId":"` + mode + `"}`)
}
