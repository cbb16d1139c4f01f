package model

import "net/http"

// anthropicRequest is a request to Anthropic's Messages API.
type anthropicRequest struct {
	Model    string `json:"model"`
	Stream   bool   `json:"stream"`
	Messages []struct {
		Role    string  `json:"role"`
		Content content `json:"content"`
	} `json:"messages"`
	Tools []struct {
		Name   string `json:"name"`
		Schema schema `json:"input_schema"`
	} `json:"tools"`
}

func (q *anthropicRequest) conversation() conversation {
	c := conversation{model: q.Model}
	for _, m := range q.Messages {
		if m.Role == "assistant" {
			continue
		}
		for _, b := range m.Content {
			if b.Type == "tool_result" {
				c.addResult(b.Call, b.Content.String())
			} else {
				c.addUser(b.Text)
			}
		}
	}
	for _, t := range q.Tools {
		c.tools = append(c.tools, tool{name: t.Name, schema: t.Schema})
	}
	return c
}

func (q *anthropicRequest) respond(w http.ResponseWriter, r reply) {
	usage := object{"input_tokens": inputTokens, "output_tokens": outputTokens}
	message := object{"id": newID("msg"), "type": "message", "role": "assistant", "model": q.Model, "content": []object{}, "usage": usage}
	stopReason := "end_turn"
	if len(r.calls) > 0 {
		stopReason = "tool_use"
	}
	if !q.Stream {
		message["content"], message["stop_reason"] = anthropicBlocks(r), stopReason
		writeJSON(w, http.StatusOK, message)
		return
	}

	out := openEvents(w)
	out.named("message_start", object{"message": message})
	if r.text != nil {
		out.named("content_block_start", object{"index": 0, "content_block": object{"type": "text", "text": ""}})
		for piece := range r.text {
			out.named("content_block_delta", object{"index": 0, "delta": object{"type": "text_delta", "text": piece}})
		}
		out.named("content_block_stop", object{"index": 0})
	}
	for i, c := range r.calls {
		out.named("content_block_start", object{"index": i, "content_block": anthropicToolUse(c, object{})})
		out.named("content_block_delta", object{"index": i, "delta": object{"type": "input_json_delta", "partial_json": string(encode(c.arguments))}})
		out.named("content_block_stop", object{"index": i})
	}
	out.named("message_delta", object{"delta": object{"stop_reason": stopReason}, "usage": usage})
	out.named("message_stop", object{})
}

func anthropicBlocks(r reply) []object {
	if r.text != nil {
		return []object{{"type": "text", "text": r.wholeText()}}
	}
	var blocks []object
	for _, c := range r.calls {
		blocks = append(blocks, anthropicToolUse(c, c.arguments))
	}
	return blocks
}

func anthropicToolUse(c call, input object) object {
	return object{"type": "tool_use", "id": c.id, "name": c.tool.name, "input": input}
}
