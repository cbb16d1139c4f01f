package puppet

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/e2e/internal/puppet/body"
)

// Server is an MCP server on stdio, as a session declares it.
type Server struct {
	Name, Command string
	Args          []string
	Env           []struct{ Name, Value string }
}

// Server returns the one MCP server that the process was given with its session.
func (p *Process) Server() Server {
	p.puppet.tb.Helper()
	var params struct{ MCPServers []Server }
	p.awaitMessage("an MCP server", 0, func(m Message) bool {
		return json.Unmarshal(m.Params, &params) == nil && params.MCPServers != nil
	})
	require.Len(p.puppet.tb, params.MCPServers, 1)
	return params.MCPServers[0]
}

// Tools is a connection to an MCP server, through the official client.
type Tools struct {
	voice   Voice
	server  string
	session *mcp.ClientSession
}

// Tools connects to the process's own server.
func (t *Turn) Tools() Tools {
	t.puppet.tb.Helper()
	tools, err := t.Connect(t.Server())
	require.NoError(t.puppet.tb, err)
	return tools
}

// Connect starts a server as a child of the process, and shakes hands with it.
func (t *Turn) Connect(server Server) (Tools, error) {
	tb := t.puppet.tb
	tb.Helper()
	child := body.Child{
		Command: server.Command, Args: server.Args,
		Socket: filepath.Join(t.puppet.dir, fmt.Sprintf("mcp-%d-%d", t.number, t.lastID.Add(1))),
	}
	for _, variable := range server.Env {
		child.Env = append(child.Env, variable.Name+"="+variable.Value)
	}
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "unix", child.Socket)
	require.NoError(tb, err)
	defer listener.Close()
	t.do("Spawn", child)
	stdio, err := listener.Accept()
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = stdio.Close() })

	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	client := mcp.NewClient(&mcp.Implementation{Name: "puppet", Version: "1"}, nil)
	session, err := client.Connect(ctx, &mcp.IOTransport{Reader: stdio, Writer: stdio}, nil)
	require.NoError(tb, ctx.Err(), "the MCP server neither answered nor hung up")
	return Tools{t.Voice, server.Name, session}, err
}

// As returns the connection for a subagent's use: they share their parent's.
func (t Tools) As(s Subagent) Tools {
	t.voice = s.Voice
	return t
}

// Names lists the server's tools.
func (t Tools) Names() (names []string) {
	tb := t.voice.process.puppet.tb
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), Patience)
	defer cancel()
	for tool, err := range t.session.Tools(ctx, nil) {
		require.NoError(tb, err)
		names = append(names, tool.Name)
	}
	return names
}

// ToolResult is what a call of a tool came to. Failed covers a broken connection too.
type ToolResult struct {
	Text   string
	Failed bool
}

// Call announces a call over ACP, and makes it over MCP. The function that it
// returns waits for the result.
func (t Tools) Call(id, name string, arguments Object) (await func() ToolResult) {
	p := t.voice.process.puppet
	p.tb.Helper()
	t.voice.Update(Object{
		"sessionUpdate": "tool_call", "toolCallId": id, "status": "in_progress",
		"kind": "other", "title": t.server + "_" + name, "rawInput": arguments,
	})
	var result *ToolResult
	go func() {
		// The test's context ends too early: the server would see the call withdrawn.
		reply, err := t.session.CallTool(context.Background(), &mcp.CallToolParams{Name: name, Arguments: arguments})
		p.change(func() { result = toolResult(reply, err) })
	}()
	return func() ToolResult {
		p.tb.Helper()
		p.await("the result of "+name, func() bool { return result != nil })
		return *result
	}
}

func toolResult(reply *mcp.CallToolResult, err error) *ToolResult {
	if err != nil {
		return &ToolResult{Text: err.Error(), Failed: true}
	}
	var texts []string
	for _, content := range reply.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	return &ToolResult{Text: strings.Join(texts, "\n"), Failed: reply.IsError}
}
