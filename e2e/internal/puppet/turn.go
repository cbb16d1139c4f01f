package puppet

import (
	"encoding/json"
	"strings"
)

// Prompt is what a prompt or a steer says.
type Prompt struct {
	Session string  `json:"sessionId"`
	Content []Block `json:"prompt"`
}

// Block is a part of a prompt.
type Block struct {
	Type, Text, Data, MimeType, Name, URI string
	Resource                              struct{ URI, Text string }
}

func promptOf(m Message) (prompt Prompt) {
	_ = json.Unmarshal(m.Params, &prompt) // Most messages have neither field.
	return prompt
}

// Text joins the text blocks.
func (p Prompt) Text() string {
	var texts []string
	for _, block := range p.Content {
		if block.Type == "text" {
			texts = append(texts, block.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// Turn is a prompt that the agent has received.
type Turn struct {
	*Process
	Prompt
	Voice
	request Message

	// These are guarded by puppet.mu.
	stubborn, cancelled bool
}

// Call is the update that announces a shell command as running.
func Call(id, command string) Object {
	return Object{
		"sessionUpdate": "tool_call", "toolCallId": id, "status": "in_progress",
		"kind": "execute", "title": command, "rawInput": Object{"command": command},
	}
}

// Planned is the update that announces a shell command which has not started.
func Planned(id, command string) Object {
	call := Call(id, command)
	call["status"] = "pending"
	return call
}

// Edit is the update that announces an edit of a file which has not started.
func Edit(id, path string) Object {
	return Object{
		"sessionUpdate": "tool_call", "toolCallId": id, "status": "pending", "kind": "edit", "title": "Edit " + path,
		"locations": []Object{{"path": path}}, "content": []Object{{"type": "diff", "path": path, "newText": "new"}},
	}
}

// Result is the update that completes a call.
func Result(id, output string) Object {
	return Object{
		"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "completed",
		"content": []Object{{"type": "content", "content": Object{"type": "text", "text": output}}},
	}
}

// Cost is the update that gives the session's cost so far.
func Cost(dollars float64) Object {
	return Object{"sessionUpdate": "usage_update", "used": 1, "size": 100, "cost": Object{"amount": dollars, "currency": "USD"}}
}

// Steer is a native steer that waits for the agent's word.
type Steer struct {
	Prompt
	process *Process
	request Message
}

// Steer waits for the process's steer number n, counting from 1.
func (p *Process) Steer(n int) Steer {
	p.puppet.tb.Helper()
	m := p.awaitMessage("a steer", n-1, func(m Message) bool { return m.Method == "_session/steering" })
	return Steer{promptOf(m), p, m}
}

// Accept takes the message into the turn.
func (s Steer) Accept() { s.process.Respond(s.request, Object{"outcome": "injected"}) }

// Decline asks for the message as a prompt of its own.
func (s Steer) Decline() { s.process.Respond(s.request, Object{"outcome": "promptRequired"}) }

// End ends the turn by itself.
func (t *Turn) End() {
	t.puppet.tb.Helper()
	t.Respond(t.request, Object{"stopReason": "end_turn"})
}

// EndWith answers the prompt with any result, such as another stop reason.
func (t *Turn) EndWith(result Object) {
	t.puppet.tb.Helper()
	t.Respond(t.request, result)
}

// EndHaving ends the turn, and reports the tokens that it used.
func (t *Turn) EndHaving(input, output int) {
	t.puppet.tb.Helper()
	usage := Object{"inputTokens": input, "outputTokens": output, "totalTokens": input + output}
	t.Respond(t.request, Object{"stopReason": "end_turn", "usage": usage})
}

// Fail answers the prompt with an error.
func (t *Turn) Fail(message string) {
	t.puppet.tb.Helper()
	t.FailWith(Error{Code: -32603, Message: message})
}

// FailWith answers the prompt with any error.
func (t *Turn) FailWith(err Error) {
	t.puppet.tb.Helper()
	t.do("Write", Frame(Object{"id": t.request.ID, "error": err}))
}

// IgnoreCancel leaves it to the test to end the turn after a cancel.
func (t *Turn) IgnoreCancel() { t.puppet.change(func() { t.stubborn = true }) }

// AwaitCancel waits for a session/cancel during this turn.
func (t *Turn) AwaitCancel() {
	t.puppet.tb.Helper()
	t.puppet.await("a cancel", func() bool { return t.cancelled })
}

// EndCancelled obeys the cancel that was ignored.
func (t *Turn) EndCancelled() {
	t.puppet.tb.Helper()
	t.Respond(t.request, Object{"stopReason": "cancelled"})
}
