package driver

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

const (
	// claudeMessage is the method by which Claude's adapter passes on Claude's own messages.
	claudeMessage = "_claude/sdkMessage"
	// Qwen Code brackets a turn of its own with these.
	qwenStart, qwenEnd = "_qwencode/start_turn", "_qwencode/end_turn"
)

const (
	// wakesWithin is how long after the end of a command an idle agent may yet wake. It
	// takes milliseconds, but nothing says so when it will not: the model may have heard
	// of the end during its turn, or have killed the command itself.
	wakesWithin  = 2 * time.Second
	mostCommands = 32
)

// activity follows what an agent says of itself beyond ACP: whether it is at work, what
// it has in the background, and which session it is in.
// Its methods are called with the agent's lock held.
type activity struct {
	running bool
	// commands include those that have ended, until it is known whether that wakes the agent.
	commands []backgroundCommand
	expiry   *time.Timer
	// session is the one to restore, if it is not the one that was opened.
	session string
	cleared bool
	// commanded is set while the latest prompt is one of the agent's own commands.
	commanded bool
}

type backgroundCommand struct {
	id, text string
	ended    bool
}

type backgroundTask struct {
	ID          string `json:"task_id"`
	Type        string `json:"task_type"`
	Description string
	// Ambient marks Claude's own housekeeping.
	Ambient bool
}

// HasBackground reports whether the agent has a command whose end may wake it.
func (a *Agent) HasBackground() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.activity.commands) > 0
}

// hearClaude reads one of Claude's own messages, for the gauge and the activity.
func (a *Agent) hearClaude(params json.RawMessage) {
	var n struct{ Message claudeReport }
	_ = json.Unmarshal(params, &n) // A field of another shape stays empty.
	if a.gauged() {
		a.gauge.observeClaude(a, n.Message)
	}
	if a.session != "" {
		a.activity.followClaude(a, n.Message)
	}
}

func (y *activity) followClaude(a *Agent, m claudeReport) {
	switch cmp.Or(m.Subtype, m.Type) {
	case "conversation_reset":
		y.cleared = true // Its new_conversation_id is not the id of the new session.
	case "init": // It comes whenever the model is set to work.
		y.enter(a, m.Session)
		a.wake()
	case "session_state_changed":
		if y.running = m.State != "idle"; !y.running {
			a.rest("")
		}
		y.awaitWaking(a)
	case "background_tasks_changed":
		y.list(a, m.Tasks)
		y.awaitWaking(a)
	}
}

func (y *activity) followQwen(a *Agent, m rpc.Message) {
	if m.Method == qwenEnd {
		var end struct{ Reason string }
		_ = json.Unmarshal(m.Params, &end) // The turn is over with or without one.
		y.running = false
		a.rest(contracts.Abridge(end.Reason, wordLength))
		return
	}
	// If it asks, it can wait until a prompt that is on its way has been answered.
	accepted := m.ID == nil || a.turn == nil || a.turn.step != promptStep
	if m.ID != nil {
		a.conn.Respond(m.ID, map[string]bool{"accepted": accepted})
	}
	if accepted && a.session != "" {
		y.running = true
		a.wake()
	}
}

func (y *activity) prompted(content []acp.ContentBlock) {
	y.commanded = isCommand(content)
}

// isCommand reports whether a prompt begins with one of the agent's own commands.
func isCommand(prompt []acp.ContentBlock) bool {
	return len(prompt) > 0 && strings.HasPrefix(strings.TrimSpace(textOf(prompt[0])), "/")
}

// said notices a new conversation whose session the agent does not name. A later
// process is then given a transcript, as it must not restore the old one.
func (y *activity) said(a *Agent, text string) {
	if y.commanded && a.launch.SaysCleared != "" && strings.HasPrefix(text, a.launch.SaysCleared) {
		a.sink.pass(wire.Item{Session: &contracts.SessionChanged{Cleared: true}})
	}
}

// enter reports a change of session. The adapter goes on answering to the id that it
// was opened with, but a later process would restore the old conversation by that.
func (y *activity) enter(a *Agent, session string) {
	if session == "" || len(session) > contracts.MaxReason || session == cmp.Or(y.session, string(a.session)) {
		return
	}
	a.sink.pass(wire.Item{Session: &contracts.SessionChanged{Session: session, Cleared: y.cleared}})
	y.session, y.cleared = session, false
}

// list takes all that is now in the background. Subagents are children, and no commands.
func (y *activity) list(a *Agent, tasks []backgroundTask) {
	tasks = slices.DeleteFunc(tasks, func(t backgroundTask) bool { return t.Ambient || t.Type == "local_agent" })
	for i, c := range y.commands {
		y.commands[i].ended = !slices.ContainsFunc(tasks, func(t backgroundTask) bool { return t.ID == c.id })
	}
	added := false
	for _, t := range tasks {
		if !slices.ContainsFunc(y.commands, func(c backgroundCommand) bool { return c.id == t.ID }) {
			y.makeRoom()
			if len(y.commands) < mostCommands {
				y.commands, added = append(y.commands, backgroundCommand{id: t.ID, text: contracts.Abridge(a.commandOf(t), contracts.MaxLabel)}), true
			}
		}
	}
	if added {
		y.report(a)
	}
}

// makeRoom lets a command that has ended give way to one that goes on.
func (y *activity) makeRoom() {
	if i := slices.IndexFunc(y.commands, hasEnded); i >= 0 && len(y.commands) == mostCommands {
		y.commands = slices.Delete(y.commands, i, i+1)
	}
}

func hasEnded(c backgroundCommand) bool { return c.ended }

// commandOf prefers the command of the open call that has started a task to the
// model's description of it.
func (a *Agent) commandOf(t backgroundTask) string {
	for _, v := range a.voices() {
		for _, c := range v.calls {
			var input struct{ Description string }
			if c.Command != "" && c.Input.Decode(&input) == nil && input.Description == t.Description {
				return c.Command
			}
		}
	}
	return t.Description
}

// awaitWaking forgets the commands that have ended if the agent stays idle.
func (y *activity) awaitWaking(a *Agent) {
	if y.expiry != nil {
		y.expiry.Stop()
	}
	if y.expiry = nil; y.running || !slices.ContainsFunc(y.commands, hasEnded) {
		return
	}
	var expiry *time.Timer
	expiry = time.AfterFunc(wakesWithin, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if y.expiry == expiry {
			y.forgetEnded(a)
		}
	})
	y.expiry = expiry
}

// forgetEnded follows the report of a turn that the agent has begun, so that its
// thread never seems to be done in between.
func (y *activity) forgetEnded(a *Agent) {
	if slices.ContainsFunc(y.commands, hasEnded) {
		y.commands = slices.DeleteFunc(y.commands, hasEnded)
		y.report(a)
	}
}

func (y *activity) report(a *Agent) {
	texts := make([]string, len(y.commands))
	for i, c := range y.commands {
		texts[i] = c.text
	}
	a.sink.pass(wire.Item{Background: &contracts.AgentBackground{Commands: texts}})
	a.change()
}
