package puppet

import (
	"encoding/json"

	"github.com/stretchr/testify/require"
)

// Permission is a request for permission that the agent has made.
type Permission struct {
	turn  *Turn
	await func() Message
}

// Ask announces a shell command as pending, and asks permission for it.
func (t *Turn) Ask(id, command string) Permission {
	t.puppet.tb.Helper()
	return t.AskFor(Planned(id, command))
}

// AskFor announces a call, and asks permission for it.
func (t *Turn) AskFor(call Object) Permission {
	t.puppet.tb.Helper()
	t.Update(call)
	delete(call, "sessionUpdate")
	return Permission{t, t.Request("session/request_permission", Object{"sessionId": t.Session, "toolCall": call, "options": []Object{
		{"optionId": "always", "name": "Always", "kind": "allow_always"},
		{"optionId": "allow", "name": "Allow", "kind": "allow_once"},
		{"optionId": "deny", "name": "Deny", "kind": "reject_once"},
	}})}
}

// Outcome waits for the answer: allow, always, deny or cancelled.
func (p Permission) Outcome() string {
	tb := p.turn.puppet.tb
	tb.Helper()
	var result struct {
		Outcome struct{ Outcome, OptionID string }
	}
	require.NoError(tb, json.Unmarshal(p.await().Result, &result))
	if result.Outcome.Outcome == "selected" {
		return result.Outcome.OptionID
	}
	return result.Outcome.Outcome
}

// Elicit asks for a form to be filled in. The function that it returns waits for
// the response, as JSON.
func (t *Turn) Elicit(message, schema string) (await func() string) {
	t.puppet.tb.Helper()
	response := t.Request("elicitation/create", Object{
		"sessionId": t.Session, "mode": "form", "message": message, "requestedSchema": json.RawMessage(schema),
	})
	return func() string {
		t.puppet.tb.Helper()
		return string(response().Result)
	}
}
