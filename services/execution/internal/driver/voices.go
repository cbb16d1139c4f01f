package driver

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/internal/wire"
)

// voice is whose output something is: the turn's, or a native subagent's.
type voice struct {
	// key is empty for the turn, which has none of the fields after freshResult.
	key    string
	calls  calls
	speech speech
	// freshResult is set from the end of a call until the model has next replied,
	// which an update of the usage shows.
	freshResult bool

	parent, title string
	// startedBy is the call that stands for it, if it has no session of its own.
	startedBy acp.ToolCallId
	// reported is set while the agent says that it is at work, and so will say when it ends.
	reported bool
	ended    bool
	// quiet counts the looks since it was last heard, so that a sleep is no silence.
	quiet int
}

// origin is how a message says whose it is.
type origin struct {
	session acp.SessionId
	// call is the one that it is about, and parentCall the one that started its subagent.
	call, parentCall acp.ToolCallId
	// speaks is set for a piece of a reply or of a thought.
	speaks bool
}

// marks are the fields of an update or a call that say whose it is, and what it is a part of.
type marks struct {
	MessageID  string
	ToolCallID acp.ToolCallId
	Meta       struct {
		ClaudeCode struct {
			ParentToolUseID acp.ToolCallId
			// MCPServer is the one that has the tool, in a request for permission.
			MCPServer mcpServer
		}
		// Retry is Gemini's mark for the point at which it starts a broken reply again.
		Retry, Reset bool
		// Usage is how Qwen Code reports each call of its model.
		Usage *acp.Usage
	} `json:"_meta"`
}

// mcpServer is how Claude names one. Its Source is "dynamic" if it came with the session,
// and not from anyone's settings.
type mcpServer struct{ Name, Source string }

func (m marks) origin(session acp.SessionId) origin {
	return origin{session: session, call: m.ToolCallID, parentCall: m.Meta.ClaudeCode.ParentToolUseID}
}

func sessionKey(id acp.SessionId) string {
	return fmt.Sprintf("session-%.8x", sha256.Sum256([]byte(id)))
}

func callKey(id acp.ToolCallId) string { return fmt.Sprintf("call-%.8x", sha256.Sum256([]byte(id))) }

func (a *Agent) isMain(session acp.SessionId) bool { return session == "" || session == a.session }

// voiceOf returns nil for what is no one's: the parent's words between turns, or an
// ended subagent's, unless acts says that it is at work again.
func (a *Agent) voiceOf(o origin, acts bool) *voice {
	var v *voice
	switch {
	case a.session == "": // A session that is being loaded replays its past.
		return nil
	case !a.isMain(o.session):
		v = a.subagent(sessionKey(o.session))
	case o.parentCall != "":
		v = a.subagent(callKey(o.parentCall))
		if owner, c := a.owner(o.parentCall); c != nil {
			v.parent, v.title, v.startedBy = owner.key, c.Title, o.parentCall
		}
	default:
		if v, _ = a.owner(o.call); v == nil {
			if acts || o.speaks {
				a.wake()
			}
			return a.turnVoice()
		}
		if v.key == "" {
			return v
		}
	}
	if v.ended && !acts {
		return nil
	}
	a.hear(v)
	return v
}

// current returns the turn that the agent's own output belongs to, or nil.
func (a *Agent) current() *turn { return cmp.Or(a.own, a.turn) }

func (a *Agent) turnVoice() *voice {
	if t := a.current(); t != nil {
		return &t.voice
	}
	return nil
}

// voices returns those that may speak, the turn's first.
func (a *Agent) voices() (voices []*voice) {
	if v := a.turnVoice(); v != nil {
		voices = append(voices, v)
	}
	return append(voices, a.working...)
}

// owner finds an open call, and who made it.
func (a *Agent) owner(id acp.ToolCallId) (*voice, *call) {
	if id == "" {
		return nil, nil
	}
	for _, v := range a.voices() {
		if c, _ := v.calls.open(id, false); c != nil {
			return v, c
		}
	}
	return nil, nil
}

func (a *Agent) put(v *voice, item wire.Item) {
	item.Sub = v.key
	a.sink.Put(item)
}
