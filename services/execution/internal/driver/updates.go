package driver

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// journalled are the kinds of update that become events.
var journalled = []string{textChunk, thoughtChunk, "tool_call", "tool_call_update", "plan", "usage_update"}

// gist is all that most updates say, which are plain text. It is read in one pass, where
// the SDK's unions take several.
type gist struct {
	marks
	SessionUpdate string
	Content       struct{ Type, Text string }
}

func (a *Agent) update(m rpc.Message) {
	var head struct {
		SessionID acp.SessionId
		Update    gist
	}
	_ = json.Unmarshal(m.Params, &head) // A field of another shape stays empty, as a call's content does.
	whole := func() json.RawMessage {
		var n struct{ Update json.RawMessage }
		_ = json.Unmarshal(m.Params, &n) // It has a kind, so it is there.
		return n.Update
	}
	kind, content := head.Update.SessionUpdate, head.Update.Content
	if a.launch.ModesInText && kind == textChunk {
		if update := modeInText(content.Text); update != nil {
			a.offers.follow(a, head.SessionID, "current_mode_update", update)
			return
		}
	}
	switch {
	case a.gauge.observeUpdate(a, head.Update):
	case kind == "subagent_update":
		a.updateSubagent(head.SessionID, whole())
	case kind == "session_message", kind == "session_message_chunk":
		a.brief(head.SessionID, whole())
	case slices.Contains(followed, kind):
		a.offers.follow(a, head.SessionID, kind, whole())
	case slices.Contains(journalled, kind):
		from := head.Update.origin(head.SessionID)
		from.speaks = kind == textChunk || kind == thoughtChunk
		switch v := a.voiceOf(from, kind == "tool_call"); {
		case v == nil:
		case from.speaks && content.Type == "text" && content.Text != "":
			a.speak(v, kind, content.Text, head.Update.marks)
		default:
			a.journal(v, kind, whole(), head.Update.marks, m.Cut)
		}
	}
}

func (a *Agent) journal(v *voice, kind string, update json.RawMessage, m marks, cut bool) {
	var err error
	switch kind {
	case textChunk, thoughtChunk:
		err = with(update, func(u acp.ContentChunk) { a.speak(v, kind, textOf(u.Content), m) })
	case "tool_call", "tool_call_update":
		err = with(update, func(u acp.ToolCallUpdate) {
			open := a.updateCall(v, u, kind == "tool_call", cut)
			v.freshResult = v.freshResult || open == nil
		})
	case "plan":
		err = with(update, func(u acp.SessionUpdatePlan) { a.put(v, wire.Item{Plan: planOf(u.Entries)}) })
	case "usage_update":
		v.freshResult = false
		err = with(update, func(u acp.SessionUsageUpdate) { a.put(v, wire.Item{Usage: a.gauge.usageOf(u)}) })
	}
	if err != nil {
		a.notice("The agent sent a %s that is not valid ACP: %s", kind, contracts.Abridge(err.Error(), contracts.MaxLabel))
	}
}

func with[T any](text json.RawMessage, use func(T)) error {
	var v T
	err := json.Unmarshal(text, &v)
	if err == nil {
		use(v)
	}
	return err
}

// textOf names the content that the journal does not keep.
func textOf(c acp.ContentBlock) string {
	switch {
	case c.Text != nil:
		return c.Text.Text
	case c.ResourceLink != nil:
		return fmt.Sprintf("[%s](%s)", c.ResourceLink.Name, c.ResourceLink.Uri)
	case c.Resource != nil && c.Resource.Resource.TextResourceContents != nil:
		return c.Resource.Resource.TextResourceContents.Text
	case c.Image != nil:
		return "[image]"
	case c.Audio != nil:
		return "[audio]"
	case c.Resource != nil && c.Resource.Resource.BlobResourceContents != nil:
		return fmt.Sprintf("[binary content of %s]", contracts.Abridge(c.Resource.Resource.BlobResourceContents.Uri, contracts.MaxLabel))
	}
	return "[binary content]"
}

func planOf(entries []acp.PlanEntry) *contracts.AgentPlan {
	const most, longest = 64, 400
	plan := &contracts.AgentPlan{Entries: []contracts.PlanEntry{}}
	for _, e := range entries[:min(len(entries), most)] {
		plan.Entries = append(plan.Entries, contracts.PlanEntry{
			Text: contracts.Abridge(e.Content, longest), Status: contracts.Abridge(string(e.Status), wordLength),
		})
	}
	if len(entries) > most {
		plan.Entries = append(plan.Entries, contracts.PlanEntry{Text: fmt.Sprintf("… and %d more steps", len(entries)-most), Status: "pending"})
	}
	return plan
}

// wordLength bounds what should be one of a few words, but is the agent's to fill.
const wordLength = 32
