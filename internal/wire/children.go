package wire

import "github.com/belay-run/belay/contracts"

// Subagent says that the native subagent of an Item works, or has ended.
type Subagent struct {
	// Parent is the key of the subagent that started it, if one did.
	Parent string                 `json:"parent,omitempty"`
	Title  string                 `json:"title,omitempty"`
	Ended  contracts.ChildOutcome `json:"ended,omitempty"`
}

// TaskVerb is what an agent wants done about its tasks.
type TaskVerb string

// The verbs. A check with the Wait of an earlier call cuts that one short.
const (
	StartTask   TaskVerb = "start_task"
	CheckTask   TaskVerb = "check_task"
	WaitTask    TaskVerb = "wait_task"
	MessageTask TaskVerb = "message_task"
	StopTask    TaskVerb = "stop_task"
)

// TaskVerbs lists them. Each is also the name of a tool, which package contracts
// keeps from clients.
var TaskVerbs = []TaskVerb{StartTask, CheckTask, WaitTask, MessageTask, StopTask}

// Waits reports whether the verb is answered only when its tasks have ended.
func (v TaskVerb) Waits() bool { return v == WaitTask || v == StopTask }

// TaskCall is an agent's tool call about its tasks. A Reply answers it.
type TaskCall struct {
	Wait uint64   `json:"wait"`
	Verb TaskVerb `json:"verb"`
	// Task is empty for a new one, or for all.
	Task  string `json:"task,omitempty"`
	Agent string `json:"agent,omitempty"`
	Model string `json:"model,omitempty"`
	Title string `json:"title,omitempty"`
	Text  string `json:"text,omitempty"`
	// Checkout asks for a workspace of the task's own.
	Checkout bool `json:"checkout,omitempty"`
}
