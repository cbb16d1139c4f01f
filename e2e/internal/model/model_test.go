package model

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// told returns a conversation with a shell. Texts that begin with "=" are tool results.
func told(texts ...string) conversation {
	shell := tool{name: "bash", schema: schema{Properties: map[string]schema{"command": {}}}}
	c := conversation{model: "m", tools: []tool{shell}}
	for _, text := range texts {
		if result, ok := strings.CutPrefix(text, "="); ok {
			c.addResult("", result)
		} else {
			c.addUser(text)
		}
	}
	return c
}

func describe(r reply, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case r.failure != 0:
		return http.StatusText(r.failure)
	case r.text != nil:
		return r.wholeText()
	}
	var calls []string
	for _, c := range r.calls {
		calls = append(calls, c.tool.name+string(encode(c.arguments)))
	}
	return strings.Join(calls, " ")
}

func TestDirectives(t *testing.T) {
	for want, c := range map[string]conversation{
		"NO DIRECTIVE":   told("ESSAY: no"),
		"Scripted title": {messages: []message{{text: "RUN: x"}}},
		"last":           told("SAY: first", "Context\nSAY: second\nSAY: last", "a reminder"),
		"MODEL m":        told("MODEL:"),

		`bash{"command":"touch x"}`:               told("RUN: a", "=done", "RUN: touch x"),
		`bash{"command":"a"} bash{"command":"b"}`: told("PARALLEL: a ;; b"),
		`bash{"any":1}`:                           told(`TOOL: bash {"any": 1}`),
		"DONE SAY: one | two":                     told("PARALLEL: a ;; b", "=SAY: one", "=two"),

		"RECALLED\nRUN a\nresult \"out\"\nSAY b": told("RUN: a", "=out", "SAY: b\nRECALL:"),

		"Forbidden": told("FAIL: 403"),
		`FAIL takes a status from 400 to 599, not "2"`: told("FAIL: 2"),
		"the agent has no tool named x, only bash":     told("TOOL: x"),
	} {
		assert.Equal(t, want, describe(c.reply(t.Context())))
	}
}

func TestStreamLastsUntilTheClientLeaves(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	r, err := told("STREAM:").reply(ctx)
	require.NoError(t, err)

	pieces := 0
	for range r.text {
		if pieces++; pieces == 3 {
			leave()
		}
	}
	assert.GreaterOrEqual(t, pieces, 3)
}

// The real agents are the judges of the replies' form. This only shows that
// each dialect finds the directive, the tools and the results.
func TestDialects(t *testing.T) {
	const shell = `{"properties": {"command": {"type": "string"}}}`
	for _, tc := range []struct{ path, request, result string }{
		{
			"/v1/chat/completions",
			`{"tools": [{"function": {"name": "bash", "parameters": ` + shell + `}}], "messages": [{"role": "user", "content": "RUN: touch x"}RESULT]}`,
			`{"role": "tool", "content": "out"}`,
		},
		{
			"/v1/responses",
			`{"tools": [{"name": "exec_command", "parameters": ` + shell + `}], "input": [{"role": "user", "content": [{"text": "RUN: touch x"}]}RESULT]}`,
			`{"type": "function_call_output", "output": "out"}`,
		},
		{
			"/v1/messages",
			`{"tools": [{"name": "Bash", "input_schema": ` + shell + `}], "messages": [{"role": "user", "content": "RUN: touch x"}RESULT]}`,
			`{"role": "user", "content": [{"type": "tool_result", "content": "out"}]}`,
		},
		{
			"/v1beta/models/m:streamGenerateContent",
			`{"tools": [{"functionDeclarations": [{"name": "run_shell_command", "parametersJsonSchema": ` + shell + `}]}], "contents": [{"role": "user", "parts": [{"text": "RUN: touch x"}]}RESULT]}`,
			`{"role": "user", "parts": [{"functionResponse": {"response": {"output": "out"}}}]}`,
		},
	} {
		for result, want := range map[string]string{"": "touch x", "," + tc.result: "DONE out"} {
			body := strings.NewReader(strings.Replace(tc.request, "RESULT", result, 1))
			response := httptest.NewRecorder()
			New().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodPost, tc.path, body))
			assert.Equal(t, http.StatusOK, response.Code, tc.path)
			assert.Contains(t, response.Body.String(), want, tc.path)
		}
	}
}

func TestAfterAPause(t *testing.T) {
	const paused, a, b = "Your last turn was paused.\n\n", `bash{"command":"a"}`, `bash{"command":"b"}`
	for _, tc := range []struct{ resultOfA, news, want string }{
		{"aborted", "This call was allowed.\n> b\n", a + " " + b},
		{"out", "This call was allowed.\n> b\n", b},
		{"aborted", "This call has run and completed.\n> a\n\nThis call was allowed.\n> b\n", b},
		{"aborted", "This was denied.\n> b\n", a},
		{"out", "This was answered.\n> b\nThe answer, as JSON:\n> 42\n", "DONE out | answered 42"},
	} {
		c := told("PARALLEL: a ;; b")
		first, err := c.reply(t.Context())
		require.NoError(t, err)
		c.addResult(first.calls[0].id, tc.resultOfA)
		c.addResult(first.calls[1].id, "aborted")
		c.addUser(paused + tc.news)
		assert.Equal(t, tc.want, describe(c.reply(t.Context())), "%+v", tc)
	}
}
