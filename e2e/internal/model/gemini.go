package model

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
)

// geminiRequest is a request to Google's generateContent API.
type geminiRequest struct {
	model  string
	stream bool

	Config struct {
		Thinking struct {
			Level string `json:"thinkingLevel"`
		} `json:"thinkingConfig"`
	} `json:"generationConfig"`
	Contents []struct {
		Role  string `json:"role"`
		Parts []struct {
			Text   string `json:"text"`
			Result *struct {
				Call     string `json:"id"`
				Response object `json:"response"`
			} `json:"functionResponse"`
		} `json:"parts"`
	} `json:"contents"`
	Tools []struct {
		Functions []struct {
			Name   string `json:"name"`
			Schema schema `json:"parametersJsonSchema"`
		} `json:"functionDeclarations"`
	} `json:"tools"`
}

// serveGemini takes the model and the method from a path that ends in MODEL:METHOD.
func (m *Model) serveGemini(w http.ResponseWriter, r *http.Request) {
	model, method, _ := strings.Cut(r.PathValue("call"), ":")
	switch method {
	case "generateContent":
		m.serve(w, r, &geminiRequest{model: model})
	case "streamGenerateContent":
		m.serve(w, r, &geminiRequest{model: model, stream: true})
	case "countTokens":
		writeJSON(w, http.StatusOK, object{"totalTokens": usualCharge.InputTokens})
	default:
		http.NotFound(w, r)
	}
}

func (q *geminiRequest) conversation() conversation {
	c := conversation{model: q.model, effort: q.Config.Thinking.Level}
	for _, m := range q.Contents {
		for _, part := range m.Parts {
			switch {
			case part.Result != nil:
				c.addResult(part.Result.Call, geminiResult(part.Result.Response))
			case m.Role == "user":
				c.addUser(part.Text)
			}
		}
	}
	for _, group := range q.Tools {
		for _, f := range group.Functions {
			c.tools = append(c.tools, tool{name: f.Name, schema: f.Schema})
		}
	}
	return c
}

func geminiResult(response object) string {
	if output, ok := response["output"].(string); ok {
		return output
	}
	return string(encode(response))
}

func (q *geminiRequest) respond(w http.ResponseWriter, r reply, bill contracts.Usage) {
	ending := r.ending("STOP", "STOP", "MAX_TOKENS", "SAFETY")
	if r.fault == Refusal { // Google's filter withholds all of the reply.
		r.text = nil
	}
	last := []object{}
	for _, c := range r.calls {
		last = append(last, object{"functionCall": object{"id": c.id, "name": c.tool.name, "args": c.arguments}})
	}
	if !q.stream {
		if r.text != nil {
			last = []object{{"text": r.wholeText()}}
		}
		writeJSON(w, http.StatusOK, geminiResponse(last, ending, bill))
		return
	}

	out := openEvents(w)
	if r.text != nil {
		for piece := range r.text {
			out.data(encode(geminiResponse([]object{{"text": piece}}, nil, bill)))
		}
		last = []object{{"text": ""}}
	}
	out.data(encode(geminiResponse(last, ending, bill)))
}

func geminiResponse(parts []object, finishReason any, bill contracts.Usage) object {
	return object{
		"candidates": []object{{"index": 0, "content": object{"role": "model", "parts": parts}, "finishReason": finishReason}},
		"usageMetadata": object{
			"promptTokenCount": bill.InputTokens + bill.CacheReadTokens, "cachedContentTokenCount": bill.CacheReadTokens,
			"candidatesTokenCount": bill.OutputTokens, "thoughtsTokenCount": bill.ThoughtTokens, "totalTokenCount": bill.Tokens(),
		},
	}
}

func (q *geminiRequest) reject(w http.ResponseWriter, o outage) {
	const rpc = "type.googleapis.com/google.rpc."
	code, status, text, details := http.StatusInternalServerError, "INTERNAL", "An internal error has occurred.", []object{}
	quota := func(id string, wait time.Duration) {
		code, status, text = http.StatusTooManyRequests, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check your plan and billing details."
		details = []object{
			{"@type": rpc + "QuotaFailure", "violations": []object{{"quotaId": id}}},
			{"@type": rpc + "RetryInfo", "retryDelay": fmt.Sprintf("%.3fs", wait.Seconds())},
		}
	}
	switch o.fault {
	case Overflow:
		code, status, text = http.StatusBadRequest, "INVALID_ARGUMENT", "The input token count (1250000) exceeds the maximum number of tokens allowed (1048576)."
	case BadKey:
		code, status, text = http.StatusBadRequest, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."
		details = []object{{"@type": rpc + "ErrorInfo", "reason": "API_KEY_INVALID", "domain": "googleapis.com"}}
	case RateLimit:
		quota("GenerateRequestsPerMinutePerProjectPerModel", 10*time.Millisecond)
	case UsageLimit:
		quota("GenerateRequestsPerDayPerProjectPerModel", time.Until(o.resetAt))
	case Overloaded:
		code, status, text = http.StatusServiceUnavailable, "UNAVAILABLE", "The model is overloaded. Please try again later."
	case UnknownModel:
		code, status, text = http.StatusNotFound, "NOT_FOUND", "models/"+q.model+" is not found for API version v1beta, or is not supported for generateContent."
	default:
	}
	writeJSON(w, code, object{"error": object{"code": code, "status": status, "message": text, "details": details}})
}
