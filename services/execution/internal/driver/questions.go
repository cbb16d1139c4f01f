package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// announceWithin is how long word of a call may lag behind its effect. The two
// come through different pipes.
const announceWithin = 500 * time.Millisecond

// Ask raises a request for a call that reached Belay's MCP server, and waits for
// its outcome.
func (a *Agent) Ask(ctx context.Context, ask contracts.Ask) wire.Outcome {
	outcome := make(chan wire.Outcome, 1)
	a.mu.Lock()
	voices := a.voices()
	if len(voices) == 0 {
		a.mu.Unlock()
		return wire.Outcome{Result: contracts.RequestCancelled}
	}
	ask.Fingerprint = a.fingerprint(ask)
	w := &wait{voice: voices[0], patience: a.patience(), reply: func(r wire.Reply) { outcome <- r.Outcome }}
	w.describe = func(final bool) (contracts.Ask, bool) {
		// Subagents share the server, so the call also tells who asks.
		for _, guess := range []bool{false, final} {
			for _, v := range a.voices() {
				if c := v.calls.behind(ask, guess); c != nil {
					w.voice, ask.Call, c.linked = v, c.Call, true
					return ask, true
				}
			}
		}
		return ask, false
	}
	n := a.ask(w)
	a.mu.Unlock()

	defer a.giveUpWith(ctx, n)()
	return <-outcome
}

// patience ends before the agent would give up on a call to the MCP server.
func (a *Agent) patience() time.Duration { return a.launch.ToolTimeout * 4 / 5 }

// behind finds the open call that an MCP request belongs to. Nothing links the
// two, so it goes by the tool's name and arguments, or with guess set, takes any
// call that could be it.
func (cs calls) behind(ask contracts.Ask, guess bool) (best *call) {
	fit := func(c *call) int {
		named := slices.ContainsFunc([]string{c.Call, c.Title, c.Tool}, func(s string) bool { return strings.Contains(s, ask.Tool) })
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

// elicit turns a form that the agent wants filled in into a question.
func (a *Agent) elicit(m rpc.Message) {
	var form struct {
		Mode, Message   string
		SessionID       acp.SessionId
		ToolCallID      acp.ToolCallId
		RequestedSchema contracts.Value
	}
	err := json.Unmarshal(m.Params, &form)
	if err == nil && form.Mode != "form" && form.Mode != "" {
		err = errors.New("only forms are supported")
	}
	if err = cmp.Or(err, contracts.CheckSchema(form.RequestedSchema)); err != nil {
		a.notice("The agent asked a question that cannot be put: %s", contracts.Abridge(err.Error(), contracts.MaxLabel))
		a.conn.Refuse(m.ID, acp.NewInvalidParams(err.Error()))
		return
	}
	reply := func(o wire.Reply) {
		response := map[string]any{"action": "cancel"}
		switch o.Result {
		case contracts.RequestAnswered:
			response = map[string]any{"action": "accept", "content": o.Value}
		case contracts.RequestDenied:
			response["action"] = "decline"
		default:
		}
		a.conn.Respond(m.ID, response)
	}
	v := a.voiceOf(origin{session: form.SessionID, call: form.ToolCallID}, true)
	if v == nil {
		reply(wire.Reply{})
		return
	}
	ask := contracts.Ask{Kind: contracts.KindQuestion, Schema: form.RequestedSchema, Action: contracts.Action{Title: form.Message, Cut: m.Cut}}
	if c, _ := v.calls.open(form.ToolCallID, false); c != nil {
		ask.Call = c.Call
	}
	ask.Fingerprint = a.fingerprint(ask)
	a.ask(&wait{id: m.ID, voice: v, reply: reply, describe: func(bool) (contracts.Ask, bool) { return ask, true }})
}
