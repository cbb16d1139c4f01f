package driver

import (
	"encoding/json"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// onceKinds never includes "always": later calls must come to Belay too.
var onceKinds = map[contracts.RequestOutcome]acp.PermissionOptionKind{
	contracts.RequestAllowed: acp.PermissionOptionKindAllowOnce,
	contracts.RequestDenied:  acp.PermissionOptionKindRejectOnce,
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
			if kind, decided := onceKinds[r.Outcome]; decided && option.Kind == kind {
				outcome = map[string]any{"outcome": "selected", "optionId": option.OptionId}
				break
			}
		}
		if r.Outcome == contracts.RequestAllowed && outcome["optionId"] == nil {
			a.notice("The agent offered no way to allow this call just once, so it was not allowed.")
		}
		a.conn.Respond(m.ID, map[string]any{"outcome": outcome})
	}
	if a.turn == nil {
		reply(wire.Reply{Outcome: contracts.RequestCancelled})
		return
	}
	// The request may come before the call is announced, and a call that asks has no result.
	request.ToolCall.Status = acp.Patch[acp.ToolCallStatus]{}
	c := a.updateCall(request.ToolCall, true, m.Cut)
	a.ask(contracts.Ask{Kind: contracts.KindApproval, Call: c.Call, ToolKind: c.Kind, Action: c.Action}, wait{id: m.ID, reply: reply})
}
