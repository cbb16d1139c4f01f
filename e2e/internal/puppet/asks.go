package puppet

import (
	"encoding/json"

	"github.com/stretchr/testify/require"
)

// Permission is a request for permission that the agent has made.
type Permission struct {
	puppet *Puppet
	await  func() Message
}

// Ask announces a shell command as pending, and asks permission for it.
func (v Voice) Ask(id, command string) Permission {
	v.process.puppet.tb.Helper()
	return v.AskFor(Planned(id, command))
}

// AskFor announces a call, and asks permission for it.
func (v Voice) AskFor(call Object) Permission {
	v.process.puppet.tb.Helper()
	v.Update(call)
	delete(call, "sessionUpdate")
	return Permission{v.process.puppet, v.process.Request("session/request_permission", Object{"sessionId": v.session, "toolCall": call, "options": []Object{
		{"optionId": "always", "name": "Always", "kind": "allow_always"},
		{"optionId": "allow", "name": "Allow", "kind": "allow_once"},
		{"optionId": "deny", "name": "Deny", "kind": "reject_once"},
	}})}
}

// Outcome waits for the answer: allow, always, deny or cancelled.
func (p Permission) Outcome() string {
	tb := p.puppet.tb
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
func (v Voice) Elicit(message, schema string) (await func() string) {
	v.process.puppet.tb.Helper()
	response := v.process.Request("elicitation/create", Object{
		"sessionId": v.session, "mode": "form", "message": message, "requestedSchema": json.RawMessage(schema),
	})
	return func() string {
		v.process.puppet.tb.Helper()
		return string(response().Result)
	}
}
