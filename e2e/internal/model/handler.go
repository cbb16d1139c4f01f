package model

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/belay-run/belay/contracts"
)

// object is a JSON object on its way out.
type object = map[string]any

// A dialect is one vendor's API. A value holds one decoded request.
type dialect interface {
	conversation() conversation
	respond(w http.ResponseWriter, r reply, bill contracts.Usage)
	// reject answers with an error status.
	reject(w http.ResponseWriter, o outage)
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
