package model

import (
	"cmp"
	"net/http"

	"github.com/belay-run/belay/contracts"
)

// chatRequest is a request to OpenAI's chat completions API. The reply is
// always a stream, as opencode asks for nothing else.
type chatRequest struct {
	Model      string    `json:"model"`
	Effort     string    `json:"reasoning_effort"`
	Reasoning  reasoning `json:"reasoning"`
	MostTokens int64     `json:"max_tokens"`
	Messages   []struct {
		Role    string  `json:"role"`
		Content content `json:"content"`
		Call    string  `json:"tool_call_id"`
	} `json:"messages"`
	Tools []struct {
		Function struct {
			Name   string `json:"name"`
			Schema schema `json:"parameters"`
		} `json:"function"`
	} `json:"tools"`
}

func (q *chatRequest) conversation() conversation {
	c := conversation{model: q.Model, effort: cmp.Or(q.Effort, q.Reasoning.Effort)}
	for _, m := range q.Messages {
		switch m.Role {
		case "user":
			c.addUser(m.Content.String())
		case "tool":
			c.addResult(m.Call, m.Content.String())
		}
	}
	for _, t := range q.Tools {
		c.tools = append(c.tools, tool{name: t.Function.Name, schema: t.Function.Schema})
	}
	return c
}

func (q *chatRequest) respond(w http.ResponseWriter, r reply, bill contracts.Usage) {
	out, id := openEvents(w), newID("chatcmpl")
	chunk := func(delta object, finishReason any) object {
		return object{
			"id": id, "object": "chat.completion.chunk", "model": q.Model,
			"choices": []object{{"index": 0, "delta": delta, "finish_reason": finishReason}},
		}
	}

	if r.text != nil {
		for piece := range r.text {
			out.data(encode(chunk(object{"role": "assistant", "content": piece}, nil)))
		}
	}
	for i, c := range r.calls {
		function := object{"name": c.tool.name, "arguments": string(encode(c.arguments))}
		calls := []object{{"index": i, "id": c.id, "type": "function", "function": function}}
		out.data(encode(chunk(object{"role": "assistant", "tool_calls": calls}, nil)))
	}
	last := chunk(object{}, r.ending("stop", "tool_calls", "length", "content_filter"))
	last["usage"] = object{
		"prompt_tokens": bill.InputTokens + bill.CacheReadTokens, "prompt_tokens_details": object{"cached_tokens": bill.CacheReadTokens},
		"completion_tokens": bill.OutputTokens + bill.ThoughtTokens, "completion_tokens_details": object{"reasoning_tokens": bill.ThoughtTokens},
		"total_tokens": bill.Tokens(),
	}
	out.data(encode(last))
	out.data([]byte("[DONE]"))
}

func (q *chatRequest) reject(w http.ResponseWriter, o outage) { rejectAsOpenAI(w, o, q.Model) }
