package driver

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// quietSubagent is how long a subagent whose end will never be announced must
// have nothing open and say nothing, to count as ended.
const quietSubagent = time.Minute

// quietLooks is how often the subagents are looked at in that time.
const quietLooks = 6

// HasSubagents reports whether any native subagent is at work.
func (a *Agent) HasSubagents() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.working) > 0
}

func (a *Agent) subagent(key string) *voice {
	if a.subagents[key] == nil {
		a.subagents[key] = &voice{key: key}
	}
	return a.subagents[key]
}

// hear notes that a subagent is at work.
func (a *Agent) hear(v *voice) {
	if v.quiet = 0; !slices.Contains(a.working, v) {
		a.working, v.ended, v.calls = append(a.working, v), false, calls{}
		a.announce(v, wire.Subagent{Parent: v.parent, Title: contracts.Abridge(v.title, contracts.MaxLabel)})
	}
}

// end reports a subagent's end, and refuses what it still asks. Dispatch closes its calls.
func (a *Agent) end(v *voice, outcome contracts.ChildOutcome) {
	i := slices.Index(a.working, v)
	if i < 0 {
		return
	}
	a.reportAll(true)
	a.cancelWaits(v)
	if a.cancelled {
		outcome = contracts.ChildStopped
	}
	a.working, v.ended, v.reported, v.calls = slices.Delete(a.working, i, i+1), true, false, nil
	a.announce(v, wire.Subagent{Ended: outcome})
}

func (a *Agent) announce(v *voice, news wire.Subagent) {
	a.put(v, wire.Item{Subagent: &news})
	a.change()
}

// stopOutcomes are those of the stop reasons that are no failure.
var stopOutcomes = map[string]contracts.ChildOutcome{
	"": contracts.ChildCompleted, "end_turn": contracts.ChildCompleted, "cancelled": contracts.ChildStopped,
}

// updateSubagent takes ACP's word on a subagent of the session parent.
func (a *Agent) updateSubagent(parent acp.SessionId, update json.RawMessage) {
	var u struct {
		SessionID          acp.SessionId
		Title, Description string
		State              struct{ State, StopReason string }
	}
	if json.Unmarshal(update, &u) != nil || a.session == "" || a.isMain(u.SessionID) {
		return
	}
	key, state := sessionKey(u.SessionID), u.State.State
	// Dispatch limits the subagents that work, but never hears of one that is idle from the start.
	if state == "idle" && a.subagents[key] == nil && len(a.subagents) >= contracts.MaxChildren {
		return
	}
	v := a.subagent(key)
	v.title = contracts.Abridge(cmp.Or(u.Title, v.title, u.Description), contracts.MaxLabel)
	if !a.isMain(parent) && parent != u.SessionID {
		v.parent = sessionKey(parent)
		a.voiceOf(origin{session: parent}, false) // This may be the first sign of the parent.
	}
	switch state {
	case "idle":
		a.end(v, cmp.Or(stopOutcomes[u.State.StopReason], contracts.ChildFailed))
		return
	case "running", "requires_action":
		v.reported = true
	case "": // The state stays as it was.
	default:
		v.reported = false
	}
	if v.reported || !v.ended {
		a.hear(v)
	}
}

// brief puts what a subagent is told into its timeline, which is all that a later
// run of that child knows of its work.
func (a *Agent) brief(session acp.SessionId, update json.RawMessage) {
	var u struct {
		RecipientSessionID acp.SessionId
		Content            json.RawMessage
	}
	// Each message comes twice: in the sender's session, and in the recipient's.
	if json.Unmarshal(update, &u) != nil || a.isMain(session) || u.RecipientSessionID != session {
		return
	}
	lines := []string{"Message from another agent:"}
	var blocks []acp.ContentBlock
	if json.Unmarshal(u.Content, &blocks) != nil {
		_ = with(u.Content, func(chunk acp.ContentBlock) { blocks = append(blocks, chunk) }) // Anything else has no words.
	}
	for _, block := range blocks {
		lines = append(lines, textOf(block))
	}
	if v := a.voiceOf(origin{session: session}, false); v != nil {
		a.put(v, wire.Item{Notice: &contracts.AgentNotice{Text: contracts.Abridge(strings.Join(lines, "\n"), contracts.MaxInline)}})
	}
}

// callEnded ends the subagent that a call stood for, unless that goes on in the background.
func (a *Agent) callEnded(id acp.ToolCallId, c *call, outcome contracts.ToolOutcome) {
	v := a.subagents[callKey(id)]
	if v == nil {
		return
	}
	var input struct {
		Background bool `json:"run_in_background"`
	}
	_ = c.Input.Decode(&input) // An input of another shape asks for no background.
	switch {
	case outcome == contracts.ToolFailed:
		a.end(v, contracts.ChildFailed)
	case !input.Background:
		a.end(v, contracts.ChildCompleted)
	}
}

// watchQuiet lasts as long as the agent's output.
func (a *Agent) watchQuiet() {
	tick := time.NewTicker(quietSubagent / quietLooks)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			a.endQuiet()
		case <-a.Drained():
			return
		}
	}
}

// endQuiet ends the subagents that would otherwise keep the environment for ever.
// That is a guess, so they are forgotten, and any word of theirs brings them back.
func (a *Agent) endQuiet() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, v := range slices.Clone(a.working) {
		if a.busy(v) {
			v.quiet = 0
		} else if v.quiet++; v.quiet > quietLooks {
			a.end(v, contracts.ChildCompleted)
			delete(a.subagents, v.key)
		}
	}
}

// busy reports whether more is to be expected of a subagent, however quiet it is.
func (a *Agent) busy(v *voice) bool {
	for _, c := range v.calls {
		if !c.ended && !c.refused {
			return true
		}
	}
	for _, w := range a.waits {
		if w.voice == v {
			return true
		}
	}
	_, start := a.owner(v.startedBy)
	return v.reported || start != nil
}
