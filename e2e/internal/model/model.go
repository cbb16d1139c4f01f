package model

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/belay-run/belay/contracts"
)

// Model serves all four APIs, and remembers what it was asked and what it billed. The
// base URL is the server's own for Anthropic and Google, and has /v1 added for OpenAI.
type Model struct {
	*http.ServeMux

	mu       sync.Mutex
	requests []Request
	charge   contracts.Usage
	billed   contracts.Usage
	outage   outage
}

// Request is one call of the model.
type Request struct {
	// Body is the JSON as it came.
	Body string
	// Key is the API key or bearer token.
	Key string
	// Model and Effort are in the vendor's words. Effort is empty if none was asked for.
	Model, Effort string
	// Told has the user's messages and the results of tools, in order.
	Told []string
	// Aside marks what an agent asks for itself, such as a title.
	Aside bool
	// Fault is how the call was made to fail, if it was.
	Fault Fault
}

// Count says how often the model was told text in this request.
func (r Request) Count(text string) int { return strings.Count(strings.Join(r.Told, "\n"), text) }

// usualCharge has a different figure for each kind, so that no mix-up cancels out.
var usualCharge = contracts.Usage{InputTokens: 101, CacheReadTokens: 1300, CacheWriteTokens: 170, OutputTokens: 23, ThoughtTokens: 7}

// New returns a model that works.
func New() *Model {
	m := &Model{ServeMux: http.NewServeMux(), charge: usualCharge}
	m.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, new(chatRequest)) })
	m.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, new(responsesRequest)) })
	m.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, new(anthropicRequest)) })
	m.HandleFunc("POST /v1/messages/count_tokens", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, object{"input_tokens": usualCharge.InputTokens})
	})
	m.HandleFunc("POST /v1beta/models/{call...}", m.serveGemini)
	return m
}

// Requests returns the calls so far, the first first.
func (m *Model) Requests() []Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

// Last returns the latest call that was no aside, or the zero Request.
func (m *Model) Last() Request {
	for _, r := range slices.Backward(m.Requests()) {
		if !r.Aside {
			return r
		}
	}
	return Request{}
}

// Heard reports whether text was anywhere in any request.
func (m *Model) Heard(text string) bool {
	return slices.ContainsFunc(m.Requests(), func(r Request) bool { return strings.Contains(r.Body, text) || r.Count(text) > 0 })
}

// Charge sets the tokens that each call bills from now on. A kind that a vendor does
// not have is not billed: only Anthropic writes to a cache, and it has no thoughts apart.
func (m *Model) Charge(tokens contracts.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.charge = tokens
}

// Billed returns the tokens of all calls so far. A call is billed in full as its reply
// begins, so also if the client leaves. One that gets an error status is free.
func (m *Model) Billed() contracts.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.billed
}

func (m *Model) serve(w http.ResponseWriter, r *http.Request, d dialect) {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, d)
	}
	if err != nil {
		writeError(w, http.StatusBadRequest, "unreadable request: "+err.Error())
		return
	}
	c := d.conversation()
	trouble := m.record(r.Header, body, c)
	if trouble.fault == Silent {
		select {
		case <-trouble.over:
			trouble = outage{}
		case <-r.Context().Done():
			return
		}
	}
	reply, err := c.reply(r.Context())
	switch {
	case trouble.fault == Unreachable:
		panic(http.ErrAbortHandler) // The server drops the connection.
	case trouble.fault == CutOff || trouble.fault == Refusal:
		reply = say(Unfinished)
		reply.fault = trouble.fault
		d.respond(w, reply, m.bill(d, reply))
	case trouble.fault != "":
		w.Header().Set("Retry-After-Ms", "10") // Otherwise clients back off for minutes.
		d.reject(w, trouble)
	case err != nil:
		writeError(w, http.StatusBadRequest, err.Error())
	case reply.failure != 0:
		writeError(w, reply.failure, "told to fail")
	default:
		d.respond(w, reply, m.bill(d, reply))
	}
}

// record returns the outage that the call meets, if any.
func (m *Model) record(header http.Header, body []byte, c conversation) outage {
	request := Request{
		Body: string(body), Model: c.model, Effort: c.effort, Aside: c.isAside(),
		Key: cmp.Or(header.Get("X-Api-Key"), header.Get("X-Goog-Api-Key"), strings.TrimPrefix(header.Get("Authorization"), "Bearer ")),
	}
	for _, message := range c.messages {
		request.Told = append(request.Told, message.text)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	met := m.outage.meet(request)
	request.Fault = met.fault
	m.requests = append(m.requests, request)
	return met
}

func (m *Model) bill(d dialect, r reply) contracts.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	tokens := m.charge
	if _, anthropic := d.(*anthropicRequest); anthropic {
		tokens.ThoughtTokens = 0
	} else {
		tokens.CacheWriteTokens = 0
	}
	if chat, ok := d.(*chatRequest); ok && r.fault == CutOff && chat.MostTokens > 0 {
		tokens.OutputTokens = chat.MostTokens - tokens.ThoughtTokens
	}
	m.billed = m.billed.Plus(tokens)
	return tokens
}
