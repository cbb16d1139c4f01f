package main

import (
	"encoding/json"
	"io"
	"strconv"
	"sync"
)

type object = map[string]any

type message struct {
	ID, Params, Result json.RawMessage
	Method             string
}

// peer is one end of a JSON-RPC connection. It reads in order, which the SDKs do
// not promise, so a prompt is written down before the cancel that follows it.
type peer struct {
	mu      sync.Mutex
	out     *json.Encoder
	waiting map[string]chan json.RawMessage
}

func newPeer(out io.Writer) *peer {
	return &peer{out: json.NewEncoder(out), waiting: map[string]chan json.RawMessage{}}
}

func (p *peer) listen(in io.Reader, handle func(message)) {
	for decoder := json.NewDecoder(in); ; {
		var m message
		if decoder.Decode(&m) != nil {
			return
		}
		if m.Method != "" {
			handle(m)
			continue
		}
		p.mu.Lock()
		p.waiting[string(m.ID)] <- m.Result
		p.mu.Unlock()
	}
}

func (p *peer) send(m object) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m["jsonrpc"] = "2.0"
	_ = p.out.Encode(m) // The other end may be gone at any time.
}

func (p *peer) reply(to message, result object) { p.send(object{"id": to.ID, "result": result}) }

func (p *peer) call(method string, params object) <-chan json.RawMessage {
	result := make(chan json.RawMessage, 1)
	p.mu.Lock()
	id := len(p.waiting) + 1
	p.waiting[strconv.Itoa(id)] = result
	p.mu.Unlock()
	p.send(object{"id": id, "method": method, "params": params})
	return result
}
