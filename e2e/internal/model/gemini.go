package model

import (
	"net/http"
	"strings"
)

// geminiRequest is a request to Google's generateContent API.
type geminiRequest struct {
	model  string
	stream bool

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
func serveGemini(w http.ResponseWriter, r *http.Request) {
	model, method, _ := strings.Cut(r.PathValue("call"), ":")
	switch method {
	case "generateContent":
		serve(w, r, &geminiRequest{model: model})
	case "streamGenerateContent":
		serve(w, r, &geminiRequest{model: model, stream: true})
	case "countTokens":
		writeJSON(w, http.StatusOK, object{"totalTokens": inputTokens})
	default:
		http.NotFound(w, r)
	}
}

func (q *geminiRequest) conversation() conversation {
	c := conversation{model: q.model}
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

func (q *geminiRequest) respond(w http.ResponseWriter, r reply) {
	last := []object{}
	for _, c := range r.calls {
		last = append(last, object{"functionCall": object{"id": c.id, "name": c.tool.name, "args": c.arguments}})
	}
	if !q.stream {
		if r.text != nil {
			last = []object{{"text": r.wholeText()}}
		}
		writeJSON(w, http.StatusOK, geminiResponse(last, "STOP"))
		return
	}

	out := openEvents(w)
	if r.text != nil {
		for piece := range r.text {
			out.data(encode(geminiResponse([]object{{"text": piece}}, nil)))
		}
		last = []object{{"text": ""}}
	}
	out.data(encode(geminiResponse(last, "STOP")))
}

func geminiResponse(parts []object, finishReason any) object {
	return object{
		"candidates":    []object{{"index": 0, "content": object{"role": "model", "parts": parts}, "finishReason": finishReason}},
		"usageMetadata": object{"promptTokenCount": inputTokens, "candidatesTokenCount": outputTokens, "totalTokenCount": inputTokens + outputTokens},
	}
}
