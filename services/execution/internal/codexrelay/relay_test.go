package codexrelay

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASessionAlwaysNamesItsSandbox(t *testing.T) {
	for _, tc := range []struct{ users, sessions, want string }{
		{`"sandbox_mode":null`, ``, `"sandbox_mode":"workspace-write"`},
		{`"sandbox_mode":"read-only"`, ``, `"sandbox_mode":"read-only"`},
		{`"default_permissions":"mine"`, ``, `"default_permissions":"mine"`},
		{`"default_permissions":"mine"`, `"sandbox_mode":"danger-full-access",`, `"sandbox_mode":"danger-full-access"`},
	} {
		var codex, adapter strings.Builder
		r := newRelay(&codex, &adapter, "belay")
		r.fromCodex([]byte(`{"id":1,"result":{"origins":{},"config":{` + tc.users + `}}}`))
		r.fromAdapter([]byte(`{"id":2,"method":"thread/resume","params":{"sandbox":"x","config":{` + tc.sessions + `"projects":{}}}}`))
		assert.JSONEq(t, `{"id":2,"method":"thread/resume","params":{
			"approvalPolicy":"untrusted","approvalsReviewer":"user","config":{`+tc.want+`}}}`, codex.String())
	}
}

func TestCodexIsHeldWhileItOnlyWaitsForBelay(t *testing.T) {
	hook := func(event, id string) string {
		return `"method":"hook/` + event + `","params":{"run":{"source":"sessionFlags","eventName":"preToolUse","id":"` + id + `"}}`
	}
	item := func(event, members string) string {
		return `"method":"item/` + event + `","params":{"item":{` + members + `}}`
	}
	const command, question = `"id":"a","type":"commandExecution"`, `"id":"q","type":"mcpToolCall","server":"belay"`
	var codex, adapter strings.Builder
	r := newRelay(&codex, &adapter, "belay")
	for i, step := range []struct {
		message string
		holds   int
	}{
		{hook("started", "a"), 1},
		{hook("started", "b"), 1},
		{hook("completed", "a"), 1},
		{item("started", command), 0},
		{item("completed", command), 1},
		{item("started", command), 0},
		{`"method":"thread/tokenUsage/updated"`, 1}, // The command is left to run.
		{hook("completed", "b"), 0},
		{item("started", question), 1},
		{`"method":"turn/completed"`, 0},
	} {
		r.fromCodex([]byte("{" + step.message + "}"))
		said := codex.String()
		assert.Equal(t, step.holds, strings.Count(said, "increment")-strings.Count(said, "decrement"), "step %d", i)
	}
}
