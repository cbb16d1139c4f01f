package driver

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// quietSubagent is how long a subagent whose end will never be announced must
// have nothing open and say nothing, to count as ended.
const quietSubagent = time.Minute

// voice is whose output something is: the turn's, or a native subagent's.
type voice struct {
	// key is empty for the turn.
	key   string
	calls calls

	parent, title string
	live          bool
	// watched is set while the agent can be counted on to say when the subagent ends.
	watched bool
	quiet   *time.Timer
}

// origin is how a message says whose it is.
type origin struct {
	session acp.SessionId
	// call is the one that it is about, and parentCall the one that started its subagent.
	call, parentCall acp.ToolCallId
}

func originOf(session acp.SessionId, update json.RawMessage) origin {
	var u struct {
		ToolCallID acp.ToolCallId
		Meta       struct {
			ClaudeCode struct{ ParentToolUseID acp.ToolCallId }
		} `json:"_meta"`
	}
	_ = json.Unmarshal(update, &u) // What it does not say stays empty.
	return origin{session: session, call: u.ToolCallID, parentCall: u.Meta.ClaudeCode.ParentToolUseID}
}

func keyOf(kind, id string) string { return fmt.Sprintf("%s-%.8x", kind, sha256.Sum256([]byte(id))) }

// voiceOf returns nil for what is no one's: the parent's words between turns, or an
// ended subagent's, unless acts says that it is at work again.
func (a *Agent) voiceOf(o origin, acts bool) *voice {
	var v *voice
	switch {
	case a.session == "": // A session that is being loaded replays its past.
		return nil
	case o.session != "" && o.session != a.session:
		v = a.subagent(keyOf("session", string(o.session)))
	case o.parentCall != "":
		v = a.subagent(keyOf("call", string(o.parentCall)))
		if owner, c := a.owner(o.parentCall); c != nil && v.title == "" {
			v.parent, v.title, v.watched = owner.key, c.Title, true
		}
	default:
		if v, _ = a.owner(o.call); v == nil || v.key == "" {
			return a.turnVoice()
		}
	}
	if !v.live && v.calls != nil && !acts {
		return nil
	}
	a.begin(v)
	return v
}

func (a *Agent) turnVoice() *voice {
	if a.turn == nil {
		return nil
	}
	return &a.turn.voice
}

// voices returns those that may speak, the turn's first.
func (a *Agent) voices() (voices []*voice) {
	if a.turn != nil {
		voices = append(voices, &a.turn.voice)
	}
	for _, key := range slices.Sorted(maps.Keys(a.subagents)) {
		if v := a.subagents[key]; v.live {
			voices = append(voices, v)
		}
	}
	return voices
}

func (a *Agent) owner(id acp.ToolCallId) (*voice, *call) {
	for _, v := range a.voices() {
		if c, _ := v.calls.open(id, false); c != nil && id != "" {
			return v, c
		}
	}
	return nil, nil
}

func (a *Agent) subagent(key string) *voice {
	if a.subagents[key] == nil {
		a.subagents[key] = &voice{key: key}
	}
	return a.subagents[key]
}

func (a *Agent) put(v *voice, item wire.Item) {
	item.Sub = v.key
	a.sink.Put(item)
}

// begin notes that a subagent is at work.
func (a *Agent) begin(v *voice) {
	if !v.live {
		v.live, v.calls = true, calls{}
		a.put(v, wire.Item{Subagent: &wire.Subagent{Parent: v.parent, Title: contracts.Abridge(v.title, contracts.MaxLabel)}})
		a.changed()
	}
	if v.quiet != nil {
		v.quiet.Stop()
	}
	if !v.watched {
		v.quiet = time.AfterFunc(quietSubagent, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			if !v.watched && !a.hasOpen(v) {
				a.end(v, contracts.ChildCompleted)
			}
		})
	}
}

func (a *Agent) hasOpen(v *voice) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(v.calls)), func(c *call) bool { return !c.ended }) ||
		slices.ContainsFunc(slices.Collect(maps.Values(a.waits)), func(w *wait) bool { return w.voice == v })
}

// end reports a subagent's end. Dispatch closes what it left open.
func (a *Agent) end(v *voice, outcome contracts.ChildOutcome) {
	if !v.live {
		return
	}
	a.reportAll(true)
	if a.cancelled {
		outcome = contracts.ChildStopped
	}
	v.live, v.watched, v.calls = false, false, calls{}
	a.put(v, wire.Item{Subagent: &wire.Subagent{Ended: outcome}})
	a.changed()
}

// updateSubagent takes ACP's word on a subagent of the session parent.
func (a *Agent) updateSubagent(parent acp.SessionId, update json.RawMessage) {
	var u struct {
		SessionID, Title, Description string
		State                         struct{ State, StopReason string }
	}
	if json.Unmarshal(update, &u) != nil || u.SessionID == "" || a.session == "" {
		return
	}
	v := a.subagent(keyOf("session", u.SessionID))
	v.title = cmp.Or(u.Title, v.title, u.Description)
	if parent != a.session {
		v.parent = keyOf("session", string(parent))
	}
	switch u.State.State {
	case "idle":
		outcomes := map[string]contracts.ChildOutcome{"": contracts.ChildCompleted, "end_turn": contracts.ChildCompleted, "cancelled": contracts.ChildStopped}
		a.end(v, cmp.Or(outcomes[u.State.StopReason], contracts.ChildFailed))
	case "running", "requires_action":
		v.watched = true
		a.begin(v)
	default:
		if v.calls == nil {
			a.begin(v)
		}
	}
}

// callEnded ends the subagent that a call stood for, unless that goes on in the background.
func (a *Agent) callEnded(id acp.ToolCallId, c *call, outcome contracts.ToolOutcome) {
	v := a.subagents[keyOf("call", string(id))]
	var input struct {
		Background bool `json:"run_in_background"`
	}
	_ = c.Input.Decode(&input) // An input of another shape asks for no background.
	switch {
	case v == nil || !v.live:
	case input.Background:
		v.watched = false
		a.begin(v)
	case outcome == contracts.ToolFailed:
		a.end(v, contracts.ChildFailed)
	default:
		a.end(v, contracts.ChildCompleted)
	}
}

// HasSubagents reports whether any native subagent is at work.
func (a *Agent) HasSubagents() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.voices(), func(v *voice) bool { return v.key != "" })
}

// SubagentsChanged is signalled when one begins or ends.
func (a *Agent) SubagentsChanged() <-chan struct{} { return a.subagentsChanged }

func (a *Agent) changed() {
	select {
	case a.subagentsChanged <- struct{}{}:
	default:
	}
}
