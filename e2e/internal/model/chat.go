package model

import "net/http"

// chatRequest is a request to OpenAI's chat completions API. The reply is
// always a stream, as opencode asks for nothing else.
type chatRequest struct {
	Model    string `json:"model"`
	Messages []struct {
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
	c := conversation{model: q.Model}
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

func (q *chatRequest) respond(w http.ResponseWriter, r reply) {
	out, id := openEvents(w), newID("chatcmpl")
	chunk := func(delta object, finishReason any) object {
		return object{
			"id": id, "object": "chat.completion.chunk", "model": q.Model,
			"choices": []object{{"index": 0, "delta": delta, "finish_reason": finishReason}},
		}
	}

	finishReason := "tool_calls"
	if r.text != nil {
		finishReason = "stop"
		for piece := range r.text {
			out.data(encode(chunk(object{"role": "assistant", "content": piece}, nil)))
		}
	}
	for i, c := range r.calls {
		function := object{"name": c.tool.name, "arguments": string(encode(c.arguments))}
		calls := []object{{"index": i, "id": c.id, "type": "function", "function": function}}
		out.data(encode(chunk(object{"role": "assistant", "tool_calls": calls}, nil)))
	}
	last := chunk(object{}, finishReason)
	last["usage"] = object{"prompt_tokens": inputTokens, "completion_tokens": outputTokens, "total_tokens": inputTokens + outputTokens}
	out.data(encode(last))
	out.data([]byte("[DONE]"))
}
