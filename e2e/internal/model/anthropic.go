package model

import (
	"net/http"
	"strconv"

	"github.com/belay-run/belay/contracts"
)

// anthropicRequest is a request to Anthropic's Messages API.
type anthropicRequest struct {
	Model  string `json:"model"`
	Stream bool   `json:"stream"`
	Output struct {
		Effort string `json:"effort"`
		// Format is set when Claude asks for a title.
		Format *struct{} `json:"format"`
	} `json:"output_config"`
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
	c := conversation{model: q.Model, effort: q.Output.Effort}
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

func (q *anthropicRequest) respond(w http.ResponseWriter, r reply, bill contracts.Usage) {
	if q.Output.Format != nil && r.text != nil {
		r.text = say(string(encode(object{"title": r.wholeText()}))).text
	}
	usage := object{
		"input_tokens": bill.InputTokens, "output_tokens": bill.OutputTokens,
		"cache_read_input_tokens": bill.CacheReadTokens, "cache_creation_input_tokens": bill.CacheWriteTokens,
	}
	message := object{"id": newID("msg"), "type": "message", "role": "assistant", "model": q.Model, "content": []object{}, "usage": usage}
	stopReason := r.ending("end_turn", "tool_use", "max_tokens", "refusal")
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

func (q *anthropicRequest) reject(w http.ResponseWriter, o outage) {
	status, kind, text := http.StatusInternalServerError, "api_error", "Internal server error"
	switch o.fault {
	case Overflow:
		status, kind, text = http.StatusBadRequest, "invalid_request_error", "prompt is too long: 250000 tokens > 200000 maximum"
	case BadKey:
		status, kind, text = http.StatusUnauthorized, "authentication_error", "invalid x-api-key"
	case RateLimit:
		status, kind, text = http.StatusTooManyRequests, "rate_limit_error", "This request would exceed your organization's rate limit of 50 requests per minute."
	case UsageLimit:
		status, kind, text = http.StatusTooManyRequests, "rate_limit_error", "This request would exceed your account's rate limit. Please try again later."
		w.Header().Set("Anthropic-Ratelimit-Unified-Status", "rejected")
		w.Header().Set("Anthropic-Ratelimit-Unified-Representative-Claim", "five_hour")
		w.Header().Set("Anthropic-Ratelimit-Unified-Reset", strconv.FormatInt(o.resetAt.Unix(), 10))
	case Overloaded:
		status, kind, text = 529, "overloaded_error", "Overloaded"
	case UnknownModel:
		status, kind, text = http.StatusNotFound, "not_found_error", "model: "+q.Model
	default:
	}
	writeJSON(w, status, object{"type": "error", "error": object{"type": kind, "message": text}})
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
