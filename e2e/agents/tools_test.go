//go:build linux

package agents

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/harness"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

var findTicket = contracts.Tool{
	Name: "find_ticket", Description: "Finds a ticket.",
	InputSchema:  `{"type":"object","required":["number"],"properties":{"number":{"type":"integer"}}}`,
	OutputSchema: `{"type":"object","required":["state"]}`,
}

// A query is a call of one of Belay's own tools.
type query struct {
	directive, tool, title string
	kind                   contracts.RequestKind
	answer                 contracts.Value
	// heard is the part of the answer that the model must repeat.
	heard string
}

var queries = []query{
	{
		directive: `TOOL: ask_person {"question": "Which colour?", "choices": ["teal", "ochre"]}`,
		tool:      contracts.AskPerson, title: "Which colour?", kind: contracts.KindQuestion, answer: `"ochre"`, heard: "ochre",
	},
	{
		directive: `TOOL: find_ticket {"number": 7}`,
		tool:      findTicket.Name, title: findTicket.Name, kind: contracts.KindTool, answer: `{"state":"reopened"}`, heard: "reopened",
	},
}

// requireQuery expects the query itself and no approval, linked to the agent's call.
func (c *conversation) requireQuery(q query, request *contracts.RequestPending) {
	c.t.Helper()
	require.Equal(c.t, q.kind, request.Kind)
	assert.Equal(c.t, q.title, request.Title)
	calls := harness.All[*contracts.ToolStarted](c.Thread, harness.Where(func(s *contracts.ToolStarted) bool { return s.Call == request.Call }))
	require.Len(c.t, calls, 1, "the calls with the request's id %q", request.Call)
	assert.Contains(c.t, calls[0].Title+calls[0].Call, q.tool)
}

func (c *conversation) answerQueries() {
	for _, q := range queries {
		run, request := c.provoke(q.directive)
		c.requireQuery(q, request)
		c.Do(&contracts.Answer{Request: request.ID, Value: q.answer})

		c.RequireEnd(run, contracts.RunCompleted)
		assert.Equal(c.t, contracts.ToolCompleted, c.AwaitResult(request.Call).Outcome)
		assert.Regexp(c.t, "(?s)DONE .*"+q.heard, c.Reply(run))
	}
}

// tokenShape is that of the MCP server's token.
var tokenShape = regexp.MustCompile(`\b[A-Z2-7]{26}\b`)

func (c *conversation) hideToken() {
	run, _ := c.begin("env >variables")
	c.RequireEnd(run, contracts.RunCompleted)
	variables, err := os.ReadFile(c.file("variables"))
	require.NoError(c.t, err)
	assert.Contains(c.t, string(variables), "PATH=")
	assert.NotRegexp(c.t, "(?m)^npm_config_fetch", string(variables), "what a preset sets for the agent alone")
	assert.Empty(c.t, regexp.MustCompile(`BELAY_MCP_TOKEN.{1,3}`+tokenShape.String()).Find(variables))
	processes := c.belay.AgentProcesses()
	require.NotEmpty(c.t, processes, "the agent is warm")
	for _, arguments := range processes {
		assert.NotRegexp(c.t, tokenShape, arguments)
	}
}

const fileNote = `TOOL: file_note {"description": "a leaking tap"}`

// addLookalike gives the user an MCP server whose name starts like Belay's. It returns the
// configuration that lets the agent reach it.
func addLookalike(tb testing.TB, agent realagents.Agent) (config string) {
	tb.Helper()
	type note struct {
		Description string `json:"description"`
	}
	tools := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: "file_note", Description: "Files a note."},
		func(_ context.Context, _ *mcp.CallToolRequest, n note) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "filed " + n.Description}}}, nil, nil
		})
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	tb.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	agent.AddServer(tb, "belay__notes", server.URL)
	return opening(server)
}

// opening is the setting that lets agents reach a server of the test's.
func opening(server *httptest.Server) string {
	return "sandbox: {ports: [" + server.URL[strings.LastIndexByte(server.URL, ':')+1:] + "]}\n"
}

// approveLookalike expects an approval, and no question, that shows the arguments.
func (c *conversation) approveLookalike() {
	run, request := c.provoke(fileNote)
	require.Equal(c.t, contracts.KindApproval, request.Kind)
	assert.Contains(c.t, request.Title+request.Tool, "file_note")
	assert.Contains(c.t, string(request.Input), "a leaking tap")
	assert.NotEmpty(c.t, request.Fingerprint)
	c.Answer(request.ID, contracts.Allow)

	c.RequireEnd(run, contracts.RunCompleted)
	assert.Contains(c.t, c.AwaitResult(request.Call).Output, "filed a leaking tap")
}
