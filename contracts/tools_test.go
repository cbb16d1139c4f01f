package contracts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestToolsAreTakenInBothEncodings(t *testing.T) {
	body := []byte(`{"text": "a", "tools": [{"name": "now"}, {"name": "order", "input_schema": ` + pydantic + `, "output_schema": {"type": "number"}}]}`)
	send, no := ParseCommand(VerbSend, body)
	require.Nil(t, no)
	require.Equal(t, Value(`{"type":"number"}`), send.(*Send).Tools[1].OutputSchema)

	packed, err := MessagePack.Marshal(send)
	require.NoError(t, err)
	again, no := ParseCommand(VerbSend, packed)
	require.Nil(t, no)
	require.Equal(t, send, again)
}

func TestBadToolsAreToldTheCause(t *testing.T) {
	many := func(n int) string {
		tools := make([]string, n)
		for i := range tools {
			tools[i] = fmt.Sprintf(`{"name": "t%d"}`, i)
		}
		return strings.Join(tools, ",")
	}
	parse := func(tools string) *Refusal {
		_, no := ParseCommand(VerbSend, []byte(`{"text": "a", "tools": [`+tools+`]}`))
		return no
	}
	require.Nil(t, parse(many(MaxTools)))
	for _, c := range []struct{ tools, want string }{
		{`{}`, `"" is no tool name`},
		{`{"name": "a.b"}`, `"a.b" is no tool name`},
		{`{"name": "` + strings.Repeat("x", 49) + `"}`, `use at most 48 characters`},
		{`{"name": "a"}, {"name": "a"}`, `a tool named a already`},
		{`{"name": "ask_person"}`, `a tool named ask_person already`},
		{`{"name": "a", "inputSchema": {}}`, `unknown field "tools.inputSchema": the fields are description, input_schema`},
		{`{"name": "a", "input_schema": {"type": "string"}}`, `must have "type": "object"`},
		{`{"name": "a", "output_schema": {"type": "text"}}`, `the output_schema of tool a is no usable JSON Schema: at '/type'`},
		{`{"name": "a", "description": "` + strings.Repeat("x", MaxToolBytes+1) + `"}`, `too_large: a thread has at most 64 tools, of 128 KiB`},
		{many(MaxTools + 1), `too_large: a thread has at most 64 tools`},
	} {
		no := parse(c.tools)
		require.NotNil(t, no, c.want)
		require.ErrorContains(t, no, c.want)
	}
}

func TestAnswers(t *testing.T) {
	parse := func(fields string) (Command, *Refusal) {
		return ParseCommand(VerbAnswer, []byte(`{"request": " Q1", `+fields+`}`))
	}
	for fields, want := range map[string]Answer{
		`"decision": "Allow", "remember": "THREAD"`: {Decision: Allow, Remember: ScopeThread},
		`"value": false`: {Value: `false`},
		`"value": ""`:    {Value: `""`},
		`"value": {"b": 9007199254740993, "a": 0}`: {Value: `{"a":0,"b":9007199254740993}`},
	} {
		got, no := parse(fields)
		require.Nil(t, no, fields)
		want.Request, want.Origin = "q1", OriginUser
		require.Equal(t, &want, got)
	}
	for fields, want := range map[string]string{
		`"value": null`:                           `"decision" is missing`,
		`"remember": "thread"`:                    `"decision" is missing`,
		`"decision": " "`:                         `use one of allow, deny`,
		`"decision": "yes"`:                       `use one of allow, deny`,
		`"decision": "allow", "remember": "ever"`: `use one of thread, project`,
		`"decision": "allow", "remember": true`:   `"remember" must be a string`,
		`"decision": "deny", "value": 1`:          `give one or the other`,
	} {
		_, no := parse(fields)
		require.NotNil(t, no, fields)
		require.ErrorContains(t, no, want)
	}
}

// realTools has as many tools as a thread may, and nearly as many bytes, in the densest
// form that generators write.
func realTools() []byte {
	var tools, fields []string
	for n := range 7 {
		fields = append(fields, fmt.Sprintf(`"s%d":{"type":"string"},"b%[1]d":{"type":"boolean"},"e%[1]d":{"enum":["a","b","c"]}`, n),
			fmt.Sprintf(`"o%d":{"anyOf":[{"type":"string"},{"type":"null"}],"default":null}`, n),
			fmt.Sprintf(`"l%d":{"type":"array","items":{"type":"integer"}},"p%[1]d":{"type":"string","pattern":"^%[1]d[a-z_-]{1,64}$"}`, n),
			fmt.Sprintf(`"n%d":{"type":"number"}`, n))
	}
	for n := range MaxTools {
		tools = append(tools, fmt.Sprintf(`{"name":"t%d","description":"Does it.","input_schema":{"type":"object","properties":{%s}}}`, n, strings.Join(fields, ",")))
	}
	return []byte(`{"text":"a","tools":[` + strings.Join(tools, ",") + `]}`)
}

func TestRealToolsFitTheLimits(t *testing.T) {
	require.Greater(t, len(realTools()), MaxToolBytes*9/10)
	_, no := ParseCommand(VerbSend, realTools())
	require.Nil(t, no)
}

func TestAThreadsToolsShareTheLimitsOnSchemas(t *testing.T) {
	for schema, want := range map[string]string{
		`{"allOf": [` + repeated("true", MaxToolSubschemas/4) + `]}`:         "tool t3 is no usable JSON Schema: it has too many subschemas",
		`{"pattern": "` + strings.Repeat("a{1000}", MaxPatterns/4000) + `"}`: "tool t3 is no usable JSON Schema: the patterns pass",
	} {
		var tools []Tool
		for n := range 4 {
			tools = append(tools, Tool{Name: fmt.Sprint("t", n), OutputSchema: Value(schema)})
		}
		require.ErrorContains(t, checkTools(tools), want)
	}
}
