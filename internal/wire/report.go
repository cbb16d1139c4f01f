package wire

import (
	"time"

	"github.com/belay-run/belay/contracts"
)

// Report is what a node tells dispatch about one seat. Dispatch answers every
// report with Orders, so an empty one just asks for them.
type Report struct {
	// Token comes back in the answer.
	Token       string `json:"token"`
	Child       string `json:"child,omitempty"`
	Incarnation string `json:"incarnation"`
	// Epoch is the environment that the node has for the seat, or 0.
	Epoch uint64 `json:"epoch,omitempty"`
	// Number counts the reports of the epoch, so that repeats can be dropped.
	Number uint64 `json:"number,omitempty"`
	// Done is the last Order that was passed to the agent.
	Done  uint64 `json:"done,omitempty"`
	Items []Item `json:"items,omitempty"`
	Claim *Claim `json:"claim,omitempty"`
	// Chore comes with no Epoch, as it needs no environment.
	Chore *ChoreDone `json:"chore,omitempty"`
	// Seen are states that the node has heard of. The journal lacks one only after a loss.
	Seen []Stamp `json:"seen,omitempty"`
}

// Claim asks for a run.
type Claim struct {
	Run         string           `json:"run"`
	Isolation   contracts.Proof  `json:"isolation"`
	StopTimeout time.Duration    `json:"stop_timeout"`
	Limits      contracts.Limits `json:"limits"`
}

// Item is one thing that happened in an environment. One field besides Sub is set.
type Item struct {
	// Sub is the agent's key for the native subagent that it is about, if any.
	Sub      string    `json:"sub,omitempty"`
	Subagent *Subagent `json:"subagent,omitempty"`

	// Remade says that the folder of a Place with Unsaved was gone.
	Remade   bool                         `json:"remade,omitempty"`
	Prepared *contracts.WorkspacePrepared `json:"prepared,omitempty"`
	Setup    *contracts.SetupOutput       `json:"setup,omitempty"`
	Ready    *contracts.EnvironmentReady  `json:"ready,omitempty"`
	Blocked  *contracts.SandboxBlocked    `json:"blocked,omitempty"`
	// Saved may repeat the checkpoint before.
	Saved   *contracts.CheckpointTaken  `json:"saved,omitempty"`
	Unsaved *contracts.CheckpointFailed `json:"unsaved,omitempty"`

	// These are about the agent, and count between turns too, as Usage does.
	Offered    *contracts.AgentOffered    `json:"offered,omitempty"`
	Background *contracts.AgentBackground `json:"background,omitempty"`
	Session    *contracts.SessionChanged  `json:"session,omitempty"`
	// Kept may repeat the copy before.
	Kept *contracts.SessionSaved `json:"kept,omitempty"`
	// Chose is a change that the agent made by itself, or for a command of its own.
	Chose *contracts.Choice `json:"chose,omitempty"`
	Title string            `json:"title,omitempty"`
	// Began says that the agent has begun a turn by itself. The node keeps that turn's
	// output until an Order opens a run: dispatch queues an Unprompted message for it.
	// Joined says that the run of another message has taken the turn instead.
	Began  bool `json:"began,omitempty"`
	Joined bool `json:"joined,omitempty"`

	Waiting     *contracts.ModelWaiting `json:"waiting,omitempty"`
	Text        *contracts.AgentText    `json:"text,omitempty"`
	Thought     *contracts.AgentThought `json:"thought,omitempty"`
	Notice      *contracts.AgentNotice  `json:"notice,omitempty"`
	Plan        *contracts.AgentPlan    `json:"plan,omitempty"`
	Usage       *contracts.AgentUsage   `json:"usage,omitempty"`
	ToolStarted *contracts.ToolStarted  `json:"tool_started,omitempty"`
	ToolUpdated *contracts.ToolUpdated  `json:"tool_updated,omitempty"`
	ToolEnded   *contracts.ToolEnded    `json:"tool_ended,omitempty"`

	// Asked has no request id yet: dispatch gives it one. It has no Wait if it came
	// after the cancel.
	Asked *contracts.RequestRaised `json:"asked,omitempty"`
	// Connection counts at any time, also before Ready.
	Connection *Connection `json:"connection,omitempty"`
	// Withdrawn is the Wait that the agent gave up.
	Withdrawn uint64    `json:"withdrawn,omitempty"`
	Task      *TaskCall `json:"task,omitempty"`
	// Fetched are the tasks whose results a Reply has brought to the agent.
	Fetched []string `json:"fetched,omitempty"`
	// Declined is a steer that the agent did not take.
	Declined *contracts.Message `json:"declined,omitempty"`
	// Finished says that the agent ended its turn by itself.
	Finished *Finished `json:"finished,omitempty"`

	// Closing starts a teardown that the node decided on.
	Closing *contracts.EnvironmentClosing `json:"closing,omitempty"`
	// Fenced comes with a Closing if the agent died because the node's heartbeat had lapsed.
	Fenced bool `json:"fenced,omitempty"`
	// Released ends a teardown: the tree is dead and the lease is gone.
	Released *Released `json:"released,omitempty"`
	// Unproven ends a teardown that could not show the tree to be dead, and says why.
	Unproven string `json:"unproven,omitempty"`
}

// Finished is the end of a turn.
type Finished struct {
	StopReason string `json:"stop_reason,omitempty"`
	Error      string `json:"error,omitempty"`
	// Cause comes with an Error. Without one, dispatch judges by the StopReason.
	Cause contracts.Cause `json:"cause,omitempty"`
	// ResetAt is when a usage limit ends, if the agent has said.
	ResetAt time.Time `json:"reset_at,omitempty,omitzero"`
}

// Released is the end of a teardown.
type Released struct {
	// Stderr is the end of what the agent wrote there, if it failed.
	Stderr string `json:"stderr,omitempty"`
	// Ended is that of contracts.EnvironmentReleased.
	Ended []string `json:"ended,omitempty"`
}

// Mark is how far dispatch has got with an environment's reports. It is the only
// state in a commit that no event shows.
type Mark struct {
	Child  string `json:"child,omitempty"`
	Epoch  uint64 `json:"epoch"`
	Number uint64 `json:"number"`
	Done   uint64 `json:"done,omitempty"`
	// Loss stands in place of all the above.
	Loss *Loss `json:"loss,omitempty"`
}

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
