// Package toolserver gives each environment an MCP server with ask_person, the
// tools for delegation, and its thread's own tools.
//
// Every ACP agent can start an MCP server as a child process. That child is a
// bridge ([Main]) to a loopback port of the node. It presents a token that was
// made for its environment alone, and that says whose tools it gets.
package toolserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// Server serves all of a node's environments.
type Server struct {
	listener net.Listener
	program  string
	conns    sync.WaitGroup
	// sessions has a session for each token.
	sessions sync.Map
}

type session struct {
	ctx   context.Context
	tools *mcp.Server
}

// Listen starts a server. Close it once every context given to Open has ended.
func Listen(ctx context.Context) (*Server, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listen for the agents' MCP connections: %w", err)
	}
	s := &Server{listener: listener, program: program}
	s.conns.Go(s.accept)
	return s, nil
}

// Close stops the server.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.conns.Wait()
}

// Open offers the tools until ctx ends, and says how an agent reaches them.
func (s *Server) Open(ctx context.Context, tools []contracts.Tool, backend Backend) (agents.ToolServer, error) {
	tools = slices.Concat([]contracts.Tool{askPerson}, taskTools(backend.Agents), tools)
	server, err := newServer(tools, backend)
	if err != nil {
		return agents.ToolServer{}, err
	}
	token := rand.Text()
	s.sessions.Store(token, session{ctx, server})
	context.AfterFunc(ctx, func() { s.sessions.Delete(token) })
	reach := agents.ToolServer{
		Name: name, Command: s.program, Args: []string{bridgeArgument, s.listener.Addr().String()},
		SecretName: tokenVariable, Secret: token,
	}
	for _, tool := range tools {
		reach.Tools = append(reach.Tools, tool.Name)
	}
	return reach, nil
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			<-time.After(100 * time.Millisecond) // Out of descriptors, for now.
			continue
		}
		s.conns.Go(func() { s.serve(conn) })
	}
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	token := make([]byte, len(rand.Text()))
	_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.ReadFull(conn, token); err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})

	if found, known := s.sessions.Load(string(token)); known {
		session := found.(session)
		defer context.AfterFunc(session.ctx, func() { _ = conn.Close() })()
		// How the agent's side ended is of no interest.
		_ = session.tools.Run(session.ctx, &mcp.IOTransport{Reader: conn, Writer: conn})
	}
}

const (
	bridgeArgument = "belay-mcp-bridge"
	// The token stays out of the arguments, which every user can read.
	tokenVariable = "BELAY_MCP_TOKEN" //nolint:gosec // It is the variable's name.
)

// Invoked reports whether this process was started as a bridge.
func Invoked() bool { return len(os.Args) == 3 && os.Args[1] == bridgeArgument }

// Main joins standard input and output to the node, until either side ends.
func Main() int {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", os.Args[2])
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v: an agent in a sandbox needs the node's loopback network\n", bridgeArgument, err)
		return 1
	}
	go func() {
		defer conn.Close()
		_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(os.Getenv(tokenVariable)), os.Stdin))
	}()
	_, _ = io.Copy(os.Stdout, conn)
	return 0
}

const name = "belay"

// Backend does what an environment's tools are called for. Its functions give up
// when their context ends.
type Backend struct {
	// Ask raises a request, and waits for its outcome.
	Ask func(context.Context, contracts.Ask) wire.Outcome
	// Task asks dispatch about tasks, and waits for them no longer than it is told.
	Task func(context.Context, wire.TaskCall, time.Duration) ([]contracts.Task, error)
	// Reply returns all of a result that IsCut.
	Reply func(context.Context, contracts.Task) (string, error)
	// Agents are those that can take a task.
	Agents []string
}

var askPerson = contracts.Tool{
	Name: contracts.AskPerson,
	Description: "Ask the person that you work for a question, and wait for the answer. " +
		"Use it when you need a decision or a fact that you cannot find out yourself.",
	InputSchema: `{"type":"object","required":["question"],"properties":{` +
		`"question":{"type":"string","minLength":1,"description":"The question, with what is needed to answer it."},` +
		`"choices":{"type":"array","items":{"type":"string"},` +
		`"description":"If given, the answer is exactly one of these."}}}`,
}

func newServer(tools []contracts.Tool, backend Backend) (server *mcp.Server, err error) {
	defer func() {
		// The SDK panics at a schema that it dislikes, and these come from users.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a tool of the thread cannot be offered: %v", cause)
		}
	}()
	server = mcp.NewServer(&mcp.Implementation{Name: name, Version: "1"}, nil)
	tasks := &delegation{Backend: backend}
	for _, tool := range tools {
		server.AddTool(&mcp.Tool{
			Name: tool.Name, Description: tool.Description,
			InputSchema: json.RawMessage(cmp.Or(tool.InputSchema, `{"type":"object"}`)),
			// Claude would otherwise hide the tool until the model searches for it.
			Meta: mcp.Meta{"anthropic/alwaysLoad": true},
		}, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			request, err := requestFor(tool, call.Params.Arguments)
			if err != nil {
				return result(fmt.Sprintf("The arguments do not fit %s: %v", tool.Name, err), true), nil
			}
			if verb := wire.TaskVerb(tool.Name); slices.Contains(wire.TaskVerbs, verb) {
				return tasks.call(ctx, verb, request.Input), nil
			}
			return resultOf(backend.Ask(ctx, request)), nil
		})
	}
	return server, nil
}

func requestFor(tool contracts.Tool, arguments json.RawMessage) (contracts.Ask, error) {
	input, err := contracts.ParseValue(arguments)
	if err != nil && len(arguments) > 0 {
		return contracts.Ask{}, err
	}
	input = cmp.Or(input, "{}")
	if err := input.Check(tool.InputSchema); err != nil {
		return contracts.Ask{}, err
	}
	ask := contracts.Ask{Kind: contracts.KindTool, Schema: tool.OutputSchema}
	ask.Action = contracts.Action{Title: tool.Name, Tool: tool.Name, Input: input}
	if tool.Name != contracts.AskPerson {
		return ask, nil
	}

	var question struct {
		Question string
		Choices  []string
	}
	err = input.Decode(&question)
	schema := map[string]any{"type": "string"}
	if len(question.Choices) > 0 {
		schema["enum"] = question.Choices
	}
	ask.Kind, ask.Title = contracts.KindQuestion, question.Question
	ask.Schema, _ = contracts.ValueOf(schema) // It is two levels of strings.
	return ask, errors.Join(err, contracts.CheckSchema(ask.Schema))
}

func resultOf(o wire.Outcome) *mcp.CallToolResult {
	switch o.Result {
	case contracts.RequestAnswered:
		text := string(o.Value)
		_ = o.Value.Decode(&text) // A string goes without its quotes, and anything else as JSON.
		return result(text, false)
	case contracts.RequestDenied:
		return result(strings.TrimSpace("The request was declined. "+o.Reason), true)
	case contracts.RequestExpired:
		return result("No one answered in time.", true)
	default:
		return result("There is no answer yet, and this turn is being ended. "+
			"If one comes, a later message will tell you.", true)
	}
}

func result(text string, failed bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, IsError: failed}
}
