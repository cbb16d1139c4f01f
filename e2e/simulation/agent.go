package simulation

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/belay-run/belay/services/execution"
)

type object = map[string]any

// agent speaks ACP. What it does in a turn is in turn.go.
type agent struct {
	*tree
	*mind
	tools execution.ToolBackend
	// deaf agents ignore a cancel.
	steers, deaf, batches bool
	// heard has the prompts of its session.
	heard *[]string
	// blank is set from a new session until its first prompt.
	blank bool
	// working counts the allowed calls in progress, and cutShort is set once a batch was cancelled.
	working  int
	cutShort bool

	// work ends with a cancel, and turn with the reply too.
	work, turn context.Context
	cancel     context.CancelFunc
	answers    map[string]chan json.RawMessage
	// busy counts the turns in progress: one for a prompt, and one that it began by itself.
	busy int
	// ownTurn is closed at the end of the latter.
	ownTurn chan struct{}
}

// mind is what an agent's session keeps from one process to the next.
type mind struct {
	// wanted are the commands that it asked about and got no decision on.
	wanted []string
	tasks  []string
	// session is what the latest session has heard.
	session *[]string
}

type frame struct {
	ID     json.RawMessage
	Method string
	Result json.RawMessage
	Params struct {
		Value      string
		SessionID  string
		Prompt     []struct{ Text string }
		McpServers []struct{ Env []struct{ Value string } }
	}
}

func newAgent(t *tree) *agent {
	if t.minds[t.seat] == nil {
		t.minds[t.seat] = new(mind)
	}
	a := &agent{tree: t, mind: t.minds[t.seat], steers: t.chance(0.5), deaf: t.chance(0.2), answers: map[string]chan json.RawMessage{}}
	a.batches = t.config.Agents["actor"].BatchApprovals
	a.work, a.cancel = context.WithCancel(t.alive)
	return a
}

func (a *agent) listen() {
	rest(a.alive, a.upTo(200*time.Millisecond))
	// To the node, this is no different from a setup command that needs a registry.
	if a.misbehaves(0.1) && !a.connect() && a.chance(0.7) {
		a.exit()
	}
	if a.misbehaves(0.1) {
		a.running.Go(a.serve)
	}
	for lines := bufio.NewScanner(a.stdin); lines.Scan() && !a.stdout.closed; {
		var f frame
		if err := json.Unmarshal(lines.Bytes(), &f); err != nil {
			a.violate("an agent was sent %q: %v", lines.Bytes(), err)
		}
		a.handle(f)
	}
}

func (a *agent) handle(f frame) {
	switch f.Method {
	case "":
		if waiting := a.answers[string(f.ID)]; waiting != nil {
			delete(a.answers, string(f.ID))
			waiting <- f.Result
		} else {
			a.violate("the agent of %s got a second answer to %s", a.record, f.ID)
		}
	case "initialize":
		a.reply(f, object{
			"protocolVersion": 1, "agentCapabilities": object{"loadSession": a.chance(0.8)},
			"_meta": object{"steering": object{"supported": a.steers}},
		})
	case "session/new", "session/load":
		// The node learns the usual model from a session without tools, which it never prompts.
		if f.Method == "session/new" && len(f.Params.McpServers) == 0 {
			a.reply(f, object{"sessionId": "unused", "configOptions": a.options()})
			return
		}
		a.blank = f.Method == "session/new"
		if !a.blank && f.Params.SessionID != a.seat {
			a.violate("the agent of %s was given the session %s", a.record, f.Params.SessionID)
		}
		if a.blank {
			a.session = new([]string)
		}
		a.heard = a.session
		a.tools = a.backends[f.Params.McpServers[0].Env[0].Value]
		a.reply(f, object{"sessionId": a.seat, "configOptions": a.options()})
	case "session/set_config_option":
		if !slices.Contains(models, f.Params.Value) {
			a.write(object{"id": f.ID, "error": object{"code": -32602, "message": "no such model"}})
			return
		}
		a.model = f.Params.Value
		a.reply(f, object{"configOptions": a.options()})
	case "session/prompt":
		a.prompted(f)
	case "_session/steering":
		if a.turn == nil || a.turn.Err() != nil || a.chance(0.2) {
			a.reply(f, object{"outcome": "promptRequired"})
			return
		}
		a.read(a.tree, f.text())
		if !a.misbehaves(0.05) {
			a.reply(f, object{"outcome": "injected"})
		}
	case "session/cancel":
		if !a.deaf {
			a.cancel()
		}
	}
}

func (a *agent) prompted(f frame) {
	if a.turn != nil && a.turn.Err() == nil {
		a.violate("the agent of %s was prompted during a turn", a.record)
	}
	if len(f.Params.Prompt) > 1 {
		a.retold(a.tree, f.Params.Prompt[0].Text)
	} else if a.blank {
		a.retold(a.tree, "")
	}
	a.remembers(a.tree, *a.heard)
	a.blank, *a.heard = false, append(*a.heard, f.text())
	a.read(a.tree, f.text())
	a.takeNote(f.text())
	turn, end := context.WithCancel(a.work)
	a.turn = turn
	a.begin()
	a.running.Go(func() {
		if a.ownTurn != nil { // The prompt has crossed the news of that turn.
			<-a.ownTurn
		}
		a.act(turn, a.seat)
		cancelled := turn.Err() != nil
		end()
		a.conclude(f, cancelled)
		a.end()
		switch {
		case a.misbehaves(0.1) && rest(a.alive, a.upTo(time.Second)):
			a.update(a.seat, object{"sessionUpdate": "tool_call", "toolCallId": a.unique("late"), "title": "out of turn"})
		case a.misbehaves(0.5) && rest(a.work, pick(a.world, 0, a.upTo(100*time.Millisecond), a.upTo(3*time.Second))):
			a.wake()
		}
	})
}

// takeNote is all that an agent does to its folder. Only a root's does, and only in some worlds.
func (a *agent) takeNote(text string) {
	if !a.withFiles || a.family(a.thread).talk.speakers[a.epoch] != "" || !said.MatchString(text) || text[0] != '#' {
		return
	}
	found := notesIn(a.dir)
	a.opened(a.tree, found)
	_ = os.WriteFile(filepath.Join(a.dir, notes), []byte(found+text+"\n"), 0o600) // The folder may have been taken from a lost agent.
}

// conclude answers a prompt.
func (a *agent) conclude(f frame, cancelled bool) {
	accounts := a.family(a.thread).accounts
	if a.misbehaves(0.2) {
		accounts.failed[f.text()] = true
		limit := fmt.Sprintf("You've hit your usage limit. Try again in %ds.", 1+a.dice.IntN(8))
		a.write(object{"id": f.ID, "error": object{"code": -32603, "message": pick(a.world, "overloaded", "invalid API key", limit, limit, limit, limit)}})
		return
	}
	reason := "end_turn"
	if cancelled {
		reason = "cancelled"
	} else if a.misbehaves(0.06) {
		reason, accounts.failed[f.text()] = pick(a.world, "max_tokens", "refusal"), true
	}
	plain, cached := 1+a.dice.Int64N(100), a.dice.Int64N(10_000)
	if !a.stdout.closed {
		accounts.billed[a.epoch] += plain + cached
	}
	a.reply(f, object{"stopReason": reason, "usage": object{"inputTokens": plain, "cachedReadTokens": cached, "outputTokens": 0, "totalTokens": plain + cached}})
}

// wake is a turn that the agent begins by itself, if it is idle.
func (a *agent) wake() {
	if a.busy > 0 {
		return
	}
	a.ownTurn = make(chan struct{})
	defer close(a.ownTurn)
	a.begin()
	defer a.end()
	word := a.unique("woke") + "."
	a.said = append(a.said, word)
	a.update(a.seat, object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": word}})
	a.act(a.work, a.seat)
}

// begin and end say what the agent is doing, as Claude does.
func (a *agent) begin() {
	a.busy++
	a.tell(object{"subtype": "session_state_changed", "state": "running"})
	a.tell(object{"subtype": "init"})
}

func (a *agent) end() {
	if a.busy--; a.busy == 0 {
		a.tell(object{"subtype": "session_state_changed", "state": "idle"})
	}
}

func (a *agent) tell(message object) {
	message["type"] = "system"
	a.write(object{"method": "_claude/sdkMessage", "params": object{"sessionId": a.seat, "message": message}})
}

var models = []string{"usual", "large", "small"}

func (a *agent) options() []object {
	var values []object
	for _, model := range models {
		values = append(values, object{"value": model, "name": model})
	}
	return []object{{"id": "model", "name": "Model", "category": "model", "type": "select", "currentValue": a.model, "options": values}}
}

// text leaves out a transcript, which comes first.
func (f frame) text() string { return f.Params.Prompt[len(f.Params.Prompt)-1].Text }

func (a *agent) misbehaves(odds float64) bool { return a.storm.Err() == nil && a.chance(odds) }

func (a *agent) reply(to frame, result object) { a.write(object{"id": to.ID, "result": result}) }

func (a *agent) update(session string, update object) {
	a.write(object{"method": "session/update", "params": object{"sessionId": session, "update": update}})
}

// call returns nil if the agent ends, or withdraws the request, before its answer.
func (a *agent) call(method string, params object) json.RawMessage {
	id, answer := a.unique("ask"), make(chan json.RawMessage, 1)
	a.answers[`"`+id+`"`] = answer
	a.write(object{"id": id, "method": method, "params": params})
	a.asking++
	defer func() { a.asking-- }()
	var impatience <-chan time.Time
	if a.misbehaves(0.1) && !a.batches {
		impatience = time.After(a.upTo(2 * time.Second))
	}
	select {
	case result := <-answer:
		return result
	case <-impatience:
		a.write(object{"method": "$/cancel_request", "params": object{"requestId": id}})
	case <-a.alive.Done():
	}
	return nil
}

// write fails only once the agent has gone.
func (a *agent) write(message object) {
	message["jsonrpc"] = "2.0"
	_ = json.NewEncoder(a.stdout).Encode(message)
}
