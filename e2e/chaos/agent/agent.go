package main

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"strings"
	"sync"

	"github.com/belay-run/belay/e2e/chaos/evidence"
)

type agent struct {
	witness
	*peer
	session string
	tools   toolServer

	turnMu sync.Mutex
	// cancel is nil between turns.
	cancel context.CancelFunc
}

type params struct {
	SessionID  string
	MCPServers []toolServer
	Prompt     []struct{ Text string }
}

// text is the message, without the transcript that may come before it.
func (p params) text() string { return p.Prompt[len(p.Prompt)-1].Text }

func (a *agent) serve() {
	a.listen(os.Stdin, a.handle)
	a.turnMu.Lock()
	working := a.cancel != nil
	a.turnMu.Unlock()
	if working {
		select {} // The end of its input does not stop an agent at work.
	}
}

func (a *agent) handle(m message) {
	var p params
	check(json.Unmarshal(m.Params, &p))
	a.turnMu.Lock()
	defer a.turnMu.Unlock()
	switch m.Method {
	case "initialize":
		a.reply(m, hello())
	case "session/new", "session/resume":
		a.session, a.tools = cmp.Or(p.SessionID, a.ID), p.MCPServers[0]
		a.reply(m, object{"sessionId": a.session})
	case "session/prompt":
		a.begin(m, p.text())
	case "_session/steering":
		if a.cancel == nil {
			a.reply(m, object{"outcome": "promptRequired"})
			return
		}
		a.note(evidence.Fact{Kind: evidence.Received, Text: p.text()})
		a.reply(m, object{"outcome": "injected"})
	case "session/cancel":
		if a.cancel != nil {
			a.cancel()
		}
	}
}

func hello() object {
	if *plain {
		return object{"protocolVersion": 1}
	}
	return object{
		"protocolVersion":   1,
		"agentCapabilities": object{"sessionCapabilities": object{"resume": object{}}},
		"_meta":             object{"steering": object{"supported": true}},
	}
}

func (a *agent) begin(prompt message, text string) {
	act := a.obey
	if strings.HasPrefix(text, "Your last turn was paused") {
		act = a.askAgain
		a.note(evidence.Fact{Kind: evidence.Continued})
	} else {
		a.note(evidence.Fact{Kind: evidence.Received, Text: text})
	}
	ctx, cancel := context.WithCancel(context.Background())
	a.cancel = cancel
	go func() {
		defer cancel()
		act(ctx, text)
		a.turnMu.Lock()
		defer a.turnMu.Unlock()
		reason := "end_turn"
		if a.cancel = nil; ctx.Err() != nil {
			reason = "cancelled"
		}
		a.reply(prompt, object{"stopReason": reason, "usage": object{"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}})
	}()
}
