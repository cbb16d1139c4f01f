package contracts

import (
	"time"
)

// Origin says what kind of sender a command has. Only a user lifts a hold.
type Origin string

// The origins.
const (
	// OriginUser is the default.
	OriginUser Origin = "user"
	// OriginSystem is for unattended programs, so that they never lift a hold.
	OriginSystem   Origin = "system"
	OriginAgent    Origin = "agent"
	OriginMCP      Origin = "mcp"
	OriginSchedule Origin = "schedule"
)

// Mode says how a message meets a run in progress.
type Mode string

// The modes.
const (
	// ModeAuto is the default. It steers if that needs no restart, a user sent it and the queue is empty.
	ModeAuto Mode = "auto"
	// ModeQueue waits for its turn.
	ModeQueue Mode = "queue"
	// ModeSteer joins the run if the agent can take it, and otherwise restarts.
	ModeSteer Mode = "steer"
	// ModeRestart tears the run down and starts with this message.
	ModeRestart Mode = "restart"
)

// Attachment is a file or an image in the project's object store. Images and small text files go
// into the prompt if the agent takes them, and other files as a link to a copy on the node.
type Attachment struct {
	// Object is its name in the store. An upload named THREAD/… goes when that thread is deleted.
	Object string `json:"object"`
	// Name is the file name that the agent sees. The default is Object.
	Name string `json:"name,omitempty"`
	// MediaType is guessed from the name and the content when it is empty.
	MediaType string `json:"media_type,omitempty"`
}

// Message is input for the agent.
type Message struct {
	// ID is the id of the send that brought it.
	ID          string       `json:"message"`
	Text        string       `json:"text"`
	Attachments []Attachment `json:"attachments,omitempty"`
	Origin      Origin       `json:"origin,omitempty"`
	// Results are the tasks whose results a wake-up brings.
	Results []string `json:"results,omitempty"`
	// Choice takes effect when the message starts its run, and stays.
	Choice *Choice `json:"choice,omitempty"`
	// Unprompted is set if the message stands for a turn that the agent began by itself.
	// The agent is not given its text.
	Unprompted bool `json:"unprompted,omitempty"`
	// Continues is the run that a usage limit ended, if Belay sent this to go on with it.
	Continues string `json:"continues,omitempty"`
	// Traceparent is the HeaderTraceparent of the command that brought it.
	Traceparent string `json:"traceparent,omitempty"`
}

// Lane marks a queued message that goes ahead of the others, through a hold too.
type Lane string

// The lanes.
const (
	// LaneSteer steers as soon as that is possible.
	LaneSteer Lane = "steer"
	// LaneRestart restarts as soon as that is possible.
	LaneRestart Lane = "restart"
	// LaneNext starts the next run, and interrupts nothing.
	LaneNext Lane = "next"
)

// MessageQueued accepts a message.
type MessageQueued struct {
	event
	Message
	Lane Lane `json:"lane,omitempty"`
}

// MessageDelivered takes a message out of the queue and gives it to the agent.
type MessageDelivered struct {
	event
	Message
	// Steer is set if the message joins a run that is under way.
	Steer bool `json:"steer,omitempty"`
}

// MessageReturned puts a delivered message back at the head of the queue,
// because the agent declined it or is known not to have received it.
type MessageReturned struct {
	event
	Message
	Lane Lane `json:"lane,omitempty"`
}

// MessageEdited gives a queued message new text.
type MessageEdited struct {
	event
	Message
}

// MessageMoved gives a queued message a new place: in a lane, or before another
// message, or with neither, last.
type MessageMoved struct {
	event
	Message
	Before string `json:"before,omitempty"`
	Lane   Lane   `json:"lane,omitempty"`
}

// MessageRemoved takes a message out of the queue for good.
type MessageRemoved struct {
	event
	Message
}

// QueueHeld keeps queued messages from starting, and empties the lanes. A thread that
// was to go on after a usage limit no longer will.
type QueueHeld struct {
	event
	// Reason is set if neither a Stop nor a failure caused it.
	Reason string `json:"reason,omitempty"`
}

// QueueResumed releases the hold, and ends a wait for a usage limit.
type QueueResumed struct{ event }

// RunDispatched offers a run to the nodes. One without a message continues a
// paused thread.
type RunDispatched struct {
	event
	Message string `json:"message,omitempty"`
}

// RunStarted gives a run to the node that claimed it.
type RunStarted struct {
	event
	Message     string `json:"message,omitempty"`
	Node        string `json:"node"`
	Incarnation string `json:"incarnation"`
	// Epoch numbers the family's environments. A warm one keeps its number.
	Epoch     uint64 `json:"epoch"`
	Isolation Proof  `json:"isolation"`
	// StopTimeoutMS is how long the node may take over a teardown.
	StopTimeoutMS int64 `json:"stop_timeout_ms"`
	// Limits are the family's from here on. They are set for a new environment of the root.
	Limits *Limits `json:"limits,omitempty"`
}

// RunContinued says that the agent is given the answers, in a run that continues a paused one.
type RunContinued struct {
	event
	// Requests are those whose outcome the agent is told.
	Requests []string `json:"requests"`
}

// RunEnded is the last event of a run.
type RunEnded struct {
	event
	Outcome RunOutcome `json:"outcome"`
	Error   string     `json:"error,omitempty"`
	// Cause is set for a failure of a known kind.
	Cause Cause `json:"cause,omitempty"`
	// ResumesAt is set if the thread goes on by itself then, after a usage limit. Its
	// queue is not held, but waits.
	ResumesAt time.Time `json:"resumes_at,omitempty,omitzero"`
	// Usage is the run's own and its native subagents'. It is absent if there is nothing to report.
	Usage *Usage `json:"usage,omitempty"`
	// StopReason is the agent's word for why it ended its turn.
	StopReason string `json:"stop_reason,omitempty"`
	// Changes are those of the workspace during the run. They are absent if an empty folder stayed empty.
	Changes *Changes `json:"changes,omitempty"`
	// Saved is the agent's session at this point, if the store has it.
	Saved *SavedSession `json:"saved_session,omitempty"`
}

// RunOutcome is how a run ended.
type RunOutcome string

// The outcomes of a run.
const (
	RunCompleted RunOutcome = "completed"
	RunFailed    RunOutcome = "failed"
	RunStopped   RunOutcome = "stopped"
	RunRestarted RunOutcome = "restarted"
	RunPaused    RunOutcome = "paused"
	RunAbandoned RunOutcome = "abandoned"
)

// Cause is why a run failed, for programs.
type Cause string

// The causes.
const (
	// CauseCutOff is a turn that ended before the agent was done: at a limit on its
	// output or its steps, or by a cancel that no one asked for.
	CauseCutOff Cause = "cut_off"
	// CauseRefused is a model that declined to go on.
	CauseRefused Cause = "refused"
	// CauseContextFull is a conversation that no longer fits the model.
	CauseContextFull Cause = "context_full"
	// CauseLogin is a login that is missing or was rejected. The next run's process reads it again.
	CauseLogin Cause = "login"
	// CauseRateLimit is a provider's rate limit, once the agent has given up its retries.
	CauseRateLimit Cause = "rate_limit"
	// CauseUsageLimit is an allowance that is used up, such as a subscription's.
	CauseUsageLimit Cause = "usage_limit"
	// CauseModelUnreachable is a model that did not answer, or only with errors of its own.
	CauseModelUnreachable Cause = "model_unreachable"
	// CauseUnsupported is a model, an effort or a mode that the agent lacks. The thread
	// goes back to its earlier settings, and the message does not run.
	CauseUnsupported Cause = "unsupported"
	// CauseBarred is one of the agent's own commands that Belay does not pass on.
	CauseBarred Cause = "barred"
)

// EnvironmentReady says that a new agent process has a session.
type EnvironmentReady struct {
	event
	Epoch   uint64 `json:"epoch"`
	Session string `json:"session"`
	// Restored says how an earlier conversation reached the process: resume,
	// load or transcript.
	Restored       string `json:"restored,omitempty"`
	CanSteer       bool   `json:"can_steer,omitempty"`
	BatchApprovals bool   `json:"batch_approvals,omitempty"`
	// Checkpoints is set by every node that takes them.
	Checkpoints bool `json:"checkpoints,omitempty"`
	// Commits is set by every node whose checkpoints have the agent's commits too.
	Commits bool `json:"commits,omitempty"`
	// Tokens and Cost say how much of these the agent reports.
	Tokens Coverage `json:"tokens,omitempty"`
	Cost   Coverage `json:"cost,omitempty"`
	// Workspace is the folder on the node.
	Workspace string `json:"workspace,omitempty"`
	Sandbox
}

// EnvironmentClosing starts a teardown, or gives one a stronger reason.
type EnvironmentClosing struct {
	event
	Epoch  uint64      `json:"epoch"`
	Reason CloseReason `json:"reason"`
	Error  string      `json:"error,omitempty"`
	Cause  Cause       `json:"cause,omitempty"`
}

// CloseReason is why an environment is torn down.
type CloseReason string

// The reasons for a teardown.
const (
	CloseStop     CloseReason = "stop"
	CloseRestart  CloseReason = "restart"
	ClosePause    CloseReason = "pause"
	CloseIdle     CloseReason = "idle"
	CloseShutdown CloseReason = "shutdown"
	CloseFailure  CloseReason = "failure"
	CloseDrain    CloseReason = "drain"
	CloseArchive  CloseReason = "archive"
	CloseRewind   CloseReason = "rewind"
)

// EnvironmentReleased says that every process is dead and the lease is gone.
type EnvironmentReleased struct {
	event
	Epoch uint64 `json:"epoch"`
	Proof Proof  `json:"proof"`
	// Ended are the command lines of what the agent had left running, such as a dev server.
	Ended []string `json:"ended,omitempty"`
}

// Proof is how it is known that an environment's processes are dead.
type Proof string

// The proofs.
const (
	// ProofNamespace covers every process of a PID namespace.
	ProofNamespace Proof = "namespace"
	// ProofSubreaper covers every descendant of the shim, the process that supervises the agent.
	ProofSubreaper Proof = "subreaper"
	// ProofProcessGroup covers the agent's own process group alone.
	ProofProcessGroup Proof = "process_group"
	// ProofNoProcess means that the Stop found no environment.
	ProofNoProcess Proof = "no_process"
	// ProofOperator is an operator's word.
	ProofOperator Proof = "operator"
)

// StopRequested accepts a Stop.
type StopRequested struct {
	event
	// Stop is the id of the command.
	Stop string `json:"stop"`
	// Named is the run that the command named, if it named one.
	Named string `json:"named,omitempty"`
	// Epochs are the environments that must be released before it settles.
	Epochs []uint64 `json:"epochs,omitempty"`
	// Children are the descendants that it reaches. Of the threads that it reaches,
	// Spared are those whose run a person started, and which goes on.
	Children []string `json:"children,omitempty"`
	Spared   []string `json:"spared,omitempty"`
	// Stale is set if it names a run that is not the latest, and so reaches nothing.
	Stale bool `json:"stale,omitempty"`
	// Busy is set if there is a run, a lease or a request to end.
	Busy bool `json:"busy,omitempty"`
	// Reason is set for a Stop that Belay or an agent made.
	Reason string `json:"reason,omitempty"`
}

// StopSettled gives a Stop its outcome.
type StopSettled struct {
	event
	Stop    string      `json:"stop"`
	Outcome StopOutcome `json:"outcome"`
	Proof   Proof       `json:"proof,omitempty"`
	Detail  string      `json:"detail,omitempty"`
}

// StopOutcome is how a Stop settled.
type StopOutcome string

// The outcomes of a Stop.
const (
	// StopStopped says that the processes are dead.
	StopStopped StopOutcome = "stopped"
	// StopNotRunning says that there was nothing to stop, or the Stop named a run that is not the latest.
	StopNotRunning StopOutcome = "not_running"
	// StopFailed says that the processes may be alive. The thread is quarantined.
	StopFailed StopOutcome = "failed"
)
