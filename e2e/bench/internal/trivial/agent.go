// Package trivial is an ACP agent that does next to nothing, and the least that
// it takes to drive one. Every contender in a benchmark uses both.
package trivial

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"
)

// The prompts. To each, the agent first says when it read it.
const (
	// Answer ends the turn at once.
	Answer = "answer"
	// Wait ends it when it is cancelled.
	Wait = "wait"
	// Stream goes on to say the time every StreamEvery, until it is cancelled.
	Stream      = "stream"
	StreamEvery = 20 * time.Millisecond
)

// Stamp spells a time. The space keeps stamps apart when their chunks are joined.
func Stamp(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) + " " }

// Time reads the first stamp in text.
func Time(text string) (time.Time, error) {
	var nanoseconds int64
	_, err := fmt.Sscan(text, &nanoseconds)
	return time.Unix(0, nanoseconds), err
}

type object = map[string]any

type frame struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Prompt []struct{ Text string }
		Update struct {
			SessionUpdate string
			Content       struct{ Text string }
		}
	}
	Result struct{ SessionID string }
	Error  *struct{ Message string }
}

type agent struct {
	mu  sync.Mutex
	out io.Writer
}

// Serve is the agent. It returns when in ends.
func Serve(in io.Reader, out io.Writer) {
	a, cancelled := &agent{out: out}, make(chan struct{})
	for frames := json.NewDecoder(in); ; {
		var f frame
		if frames.Decode(&f) != nil {
			return
		}
		switch f.Method {
		case "initialize":
			a.reply(f, object{"protocolVersion": 1, "agentCapabilities": object{"sessionCapabilities": object{"resume": object{}}}})
		case "session/new", "session/resume":
			a.reply(f, object{"sessionId": "s"})
		case "session/prompt":
			a.say(time.Now())
			go a.turn(f, cancelled)
		case "session/cancel":
			close(cancelled)
			cancelled = make(chan struct{})
		}
	}
}

func (a *agent) turn(prompt frame, cancelled <-chan struct{}) {
	var ticks <-chan time.Time
	switch prompt.Params.Prompt[len(prompt.Params.Prompt)-1].Text {
	case Wait:
	case Stream:
		ticks = time.Tick(StreamEvery)
	default:
		a.reply(prompt, object{"stopReason": "end_turn"})
		return
	}
	for {
		select {
		case <-ticks:
			a.say(time.Now())
		case <-cancelled:
			a.reply(prompt, object{"stopReason": "cancelled"})
			return
		}
	}
}

// say is spelled out, as thousands a second would otherwise take the machine.
func (a *agent) say(t time.Time) {
	a.write(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"` + Stamp(t) + `"}}}}`)
}

func (a *agent) reply(to frame, result object) {
	line, _ := json.Marshal(object{"jsonrpc": "2.0", "id": to.ID, "result": result}) // The id has just been decoded.
	a.write(string(line))
}

func (a *agent) write(line string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, _ = io.WriteString(a.out, line+"\n") // The other end may be gone at any time.
}
