package puppet

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// Object is a JSON object.
type Object = map[string]any

// Message is a JSON-RPC message that the agent received.
type Message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *Error          `json:"error"`
}

// Error is a JSON-RPC error.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data,omitempty"`
}

// Frame encodes a JSON-RPC message as a line, for [Process.Write].
func Frame(message Object) []byte {
	message["jsonrpc"] = "2.0"
	line, err := json.Marshal(message)
	if err != nil {
		panic(err)
	}
	return append(line, '\n')
}

// Respond answers a request of Belay's.
func (p *Process) Respond(request Message, result Object) {
	p.puppet.tb.Helper()
	p.do("Write", response(request, result))
}

// Notify sends Belay a notification.
func (p *Process) Notify(method string, params Object) {
	p.puppet.tb.Helper()
	p.do("Write", Frame(Object{"method": method, "params": params}))
}

// Request sends Belay a request. The function that it returns waits for the response.
func (p *Process) Request(method string, params Object) (await func() Message) {
	p.puppet.tb.Helper()
	id := fmt.Sprint(p.lastID.Add(1))
	p.do("Write", Frame(Object{"id": json.RawMessage(id), "method": method, "params": params}))
	return func() Message {
		p.puppet.tb.Helper()
		return p.awaitMessage("the response to "+method, 0, func(m Message) bool { return m.Method == "" && string(m.ID) == id })
	}
}

func response(request Message, result Object) []byte {
	return Frame(Object{"id": request.ID, "result": result})
}

func update(session string, update Object) []byte {
	return Frame(Object{"method": "session/update", "params": Object{"sessionId": session, "update": update}})
}

// Text is the update for a piece of the agent's reply.
func Text(text string) Object {
	return Object{"sessionUpdate": "agent_message_chunk", "content": Object{"type": "text", "text": text}}
}

// react does what needs no word from the test.
func (p *Process) react(m Message) {
	if reply := p.replyTo(m); reply != nil {
		_ = p.Write(reply) // Belay may kill the process at any time.
	}
}

func (p *Process) replyTo(m Message) []byte {
	traits := p.puppet.traits
	if refusal, ok := traits.Refuse[m.Method]; ok {
		return Frame(Object{"id": m.ID, "error": refusal})
	}
	prompt := promptOf(m)
	switch m.Method {
	case "initialize":
		return response(m, traits.hello())
	case "session/new", "session/resume":
		return response(m, Object{"sessionId": cmp.Or(prompt.Session, fmt.Sprint("session-", p.number))})
	case "session/load":
		return append(update(prompt.Session, Text(Replay)), response(m, Object{})...)
	case "session/prompt":
		p.puppet.change(func() {
			p.turn = &Turn{Process: p, Prompt: prompt, Voice: Voice{process: p, session: prompt.Session}, request: m}
			p.puppet.turns = append(p.puppet.turns, p.turn)
		})
	case "session/cancel":
		return p.cancel(prompt.Session)
	}
	return nil
}

func (p *Process) cancel(session string) (reply []byte) {
	p.puppet.change(func() {
		if t := p.turn; t != nil && t.Session == session {
			if t.cancelled = true; !t.stubborn {
				reply = response(t.request, Object{"stopReason": "cancelled"})
			}
		}
	})
	return reply
}

func (t Traits) hello() Object {
	sessions := Object{}
	if t.Resume {
		sessions["resume"] = Object{}
	}
	hello := Object{"protocolVersion": 1, "agentCapabilities": Object{
		"loadSession": t.Load, "sessionCapabilities": sessions,
		"promptCapabilities": Object{"image": t.Images, "embeddedContext": t.EmbeddedContext},
	}}
	if t.Steering {
		hello["_meta"] = Object{"steering": Object{"supported": true}}
	}
	return hello
}
