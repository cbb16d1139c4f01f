package model

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
)

// object is a JSON object on its way out.
type object = map[string]any

// A dialect is one vendor's API. A value holds one decoded request.
type dialect interface {
	conversation() conversation
	respond(w http.ResponseWriter, r reply)
}

// Handler serves all four APIs. The base URL is the server's own for Anthropic
// and Google, and has /v1 added for OpenAI.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		serve(w, r, new(chatRequest))
	})
	mux.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		serve(w, r, new(responsesRequest))
	})
	mux.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) {
		serve(w, r, new(anthropicRequest))
	})
	mux.HandleFunc("POST /v1/messages/count_tokens", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, object{"input_tokens": inputTokens})
	})
	mux.HandleFunc("POST /v1beta/models/{call...}", serveGemini)
	return mux
}

// Every reply reports the same usage.
const (
	inputTokens  = 10
	outputTokens = 5
)

func serve(w http.ResponseWriter, r *http.Request, d dialect) {
	if err := json.NewDecoder(r.Body).Decode(d); err != nil {
		writeError(w, http.StatusBadRequest, "unreadable request: "+err.Error())
		return
	}
	reply, err := d.conversation().reply(r.Context())
	switch {
	case err != nil:
		writeError(w, http.StatusBadRequest, err.Error())
	case reply.failure != 0:
		writeError(w, reply.failure, "told to fail")
	default:
		d.respond(w, reply)
	}
}

// writeError uses a shape that the clients of all four APIs understand.
func writeError(w http.ResponseWriter, status int, reason string) {
	writeJSON(w, status, object{
		"type":  "error",
		"error": object{"type": "api_error", "code": status, "message": "scripted model: " + reason},
	})
}

// The writers ignore errors, which only mean that the agent has left.

func writeJSON(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(encode(body))
}

// events is a stream of server-sent events.
type events struct{ w http.ResponseWriter }

func openEvents(w http.ResponseWriter) events {
	w.Header().Set("Content-Type", "text/event-stream")
	return events{w}
}

func (e events) data(data []byte) {
	_, _ = fmt.Fprintf(e.w, "data: %s\n\n", data)
	_ = http.NewResponseController(e.w).Flush()
}

// named sends an event whose name is repeated as the type of its body.
func (e events) named(name string, body object) {
	body["type"] = name
	_, _ = fmt.Fprintf(e.w, "event: %s\n", name)
	e.data(encode(body))
}

func encode(body object) []byte {
	data, err := json.Marshal(body)
	if err != nil {
		panic(err) // Objects hold only literals and decoded JSON.
	}
	return data
}

func newID(prefix string) string {
	return prefix + "_" + rand.Text()
}
