package model

import (
	"net/http"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// responsesRequest is a request to OpenAI's Responses API. The reply is always
// a stream, as Codex asks for nothing else.
type responsesRequest struct {
	Model     string    `json:"model"`
	Reasoning reasoning `json:"reasoning"`
	Input     []struct {
		Type    string  `json:"type"`
		Role    string  `json:"role"`
		Content content `json:"content"`
		Output  content `json:"output"`
		Call    string  `json:"call_id"`
		// Tools are those of a model that calls them from scripts.
		Tools []responsesTool `json:"tools"`
	} `json:"input"`
	Tools []responsesTool `json:"tools"`
}

// responsesTool is a tool, or a namespace that has Tools.
type responsesTool struct {
	Name   string          `json:"name"`
	Schema schema          `json:"parameters"`
	Tools  []responsesTool `json:"tools"`
}

func (q *responsesRequest) conversation() conversation {
	c := conversation{model: q.Model, effort: q.Reasoning.Effort}
	for _, item := range q.Input {
		q.Tools = append(q.Tools, item.Tools...)
		switch {
		case item.Role == "user":
			c.addUser(item.Content.String())
		case strings.HasSuffix(item.Type, "_call"):
			c.answered = len(c.messages)
		case strings.HasSuffix(item.Type, "_output"):
			c.addResult(item.Call, item.Output.String())
		}
	}
	for _, t := range q.Tools {
		if len(t.Tools) == 0 {
			c.tools = append(c.tools, tool{name: t.Name, schema: t.Schema})
		}
		for _, member := range t.Tools {
			c.tools = append(c.tools, tool{name: member.Name, namespace: t.Name, schema: member.Schema})
		}
	}
	return c
}

func (*responsesRequest) respond(w http.ResponseWriter, r reply, bill contracts.Usage) {
	out, id := openEvents(w), newID("resp")
	out.named("response.created", object{"response": object{"id": id}})
	if r.text != nil {
		message := object{"type": "message", "id": newID("msg"), "role": "assistant", "content": []object{}}
		out.named("response.output_item.added", object{"output_index": 0, "item": message})
		var whole strings.Builder
		for piece := range r.text {
			whole.WriteString(piece)
			out.named("response.output_text.delta", object{"output_index": 0, "content_index": 0, "item_id": message["id"], "delta": piece})
		}
		message["content"] = []object{{"type": "output_text", "text": whole.String()}}
		out.named("response.output_item.done", object{"output_index": 0, "item": message})
	}
	for i, c := range r.calls {
		item := object{"type": "function_call", "id": newID("fc"), "call_id": c.id, "name": c.tool.name, "arguments": string(encode(c.arguments))}
		if c.freeform != "" {
			item = object{"type": "custom_tool_call", "call_id": c.id, "name": c.tool.name, "input": c.freeform}
		}
		if c.tool.namespace != "" {
			item["namespace"] = c.tool.namespace
		}
		out.named("response.output_item.done", object{"output_index": i, "item": item})
	}
	usage := object{
		"input_tokens": bill.InputTokens + bill.CacheReadTokens, "input_tokens_details": object{"cached_tokens": bill.CacheReadTokens},
		"output_tokens": bill.OutputTokens + bill.ThoughtTokens, "output_tokens_details": object{"reasoning_tokens": bill.ThoughtTokens},
		"total_tokens": bill.Tokens(),
	}
	if reason := r.ending("", "", "max_output_tokens", "content_filter"); reason != "" {
		out.named("response.incomplete", object{"response": object{"id": id, "status": "incomplete", "incomplete_details": object{"reason": reason}, "usage": usage}})
		return
	}
	out.named("response.completed", object{"response": object{"id": id, "usage": usage}})
}

func (q *responsesRequest) reject(w http.ResponseWriter, o outage) {
	switch o.fault {
	case Overflow: // This API finds that out once the stream has begun.
		openEvents(w).named("response.failed", object{"response": object{"id": newID("resp"), "status": "failed", "error": object{
			"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model. Please adjust your input and try again.",
		}}})
	case UsageLimit:
		rejectAsChatGPT(w, o.resetAt)
	default:
		rejectAsOpenAI(w, o, q.Model)
	}
}
