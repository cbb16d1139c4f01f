package toolserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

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
		`"choices":{"type":"array","items":{"type":"string"},"description":"If given, the answer is exactly one of these."}}}`,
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
	ask := contracts.Ask{Kind: contracts.KindTool, Schema: tool.OutputSchema, Action: contracts.Action{Title: tool.Name, Tool: tool.Name, Input: input}}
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
		return result("There is no answer yet, and this turn is being ended. If one comes, a later message will tell you.", true)
	}
}

func result(text string, failed bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, IsError: failed}
}
