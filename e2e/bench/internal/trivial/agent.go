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

// The prompts. To each but Ask, the agent first says when it read it.
const (
	// Answer ends the turn at once.
	Answer = "answer"
	// Wait ends it when it is cancelled.
	Wait = "wait"
	// Stream goes on to say the time every StreamEvery, until it is cancelled.
	Stream      = "stream"
	StreamEvery = 20 * time.Millisecond
	// Ask asks permission for a call after a Lull, and says how long it waited to be allowed.
	Ask = "ask"
)

// Lull lets the work of one step end before the next is timed.
const Lull = 5 * time.Millisecond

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
	Result struct {
		SessionID string
		Outcome   struct{ OptionID string }
	}
	Error *struct{ Message string }
}

func (f frame) text() string { return f.Params.Prompt[len(f.Params.Prompt)-1].Text }

type agent struct {
	mu  sync.Mutex
	out io.Writer
	// verdicts has the option that was chosen.
	verdicts chan string
}

// Serve is the agent. It returns when in ends.
func Serve(in io.Reader, out io.Writer) {
	a, cancelled := &agent{out: out, verdicts: make(chan string, 1)}, make(chan struct{})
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
			if f.text() == Ask {
				go a.ask(f)
				continue
			}
			a.say(Stamp(time.Now()))
			go a.turn(f, cancelled)
		case "":
			a.verdicts <- f.Result.Outcome.OptionID
		case "session/cancel":
			close(cancelled)
			cancelled = make(chan struct{})
		}
	}
}

func (a *agent) turn(prompt frame, cancelled <-chan struct{}) {
	var ticks <-chan time.Time
	switch prompt.text() {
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
			a.say(Stamp(time.Now()))
		case <-cancelled:
			a.reply(prompt, object{"stopReason": "cancelled"})
			return
		}
	}
}

func (a *agent) ask(prompt frame) {
	<-time.After(Lull)
	asked := time.Now()
	call := `"toolCallId":"c` + strconv.FormatInt(asked.UnixNano(), 10) + `","kind":"execute","title":"go test ./...","rawInput":{"command":"go test ./..."}`
	a.write(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"tool_call","status":"pending",` + call + `}}}`)
	a.write(`{"jsonrpc":"2.0","id":1,"method":"session/request_permission","params":{"sessionId":"s","toolCall":{` + call + `},"options":[` +
		`{"optionId":"allow","name":"Allow","kind":"allow_once"},{"optionId":"deny","name":"Deny","kind":"reject_once"}]}}`)
	if <-a.verdicts == "allow" {
		a.say(time.Since(asked).String())
	}
	a.write(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"tool_call_update","status":"completed",` + call + `}}}`)
	a.reply(prompt, object{"stopReason": "end_turn"})
}

// say is spelled out, as thousands a second would otherwise take the machine.
func (a *agent) say(text string) {
	a.write(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"` + text + `"}}}}`)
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
