package model

import (
	"net/http"
	"strings"
)

// responsesRequest is a request to OpenAI's Responses API. The reply is always
// a stream, as Codex asks for nothing else.
type responsesRequest struct {
	Model string `json:"model"`
	Input []struct {
		Type    string  `json:"type"`
		Role    string  `json:"role"`
		Content content `json:"content"`
		Output  content `json:"output"`
		Call    string  `json:"call_id"`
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
	c := conversation{model: q.Model}
	for _, item := range q.Input {
		switch {
		case item.Role == "user":
			c.addUser(item.Content.String())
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

func (*responsesRequest) respond(w http.ResponseWriter, r reply) {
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
		if c.tool.namespace != "" {
			item["namespace"] = c.tool.namespace
		}
		out.named("response.output_item.done", object{"output_index": i, "item": item})
	}
	usage := object{"input_tokens": inputTokens, "output_tokens": outputTokens, "total_tokens": inputTokens + outputTokens}
	out.named("response.completed", object{"response": object{"id": id, "usage": usage}})
}
