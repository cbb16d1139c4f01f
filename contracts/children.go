package contracts

import "time"

// ChildKind says how a child came to be.
type ChildKind string

// The kinds of child. A person can send to either.
const (
	// ChildNative is a subagent inside its parent's process. It has no run.
	ChildNative ChildKind = "native"
	// ChildDelegated is a task with runs and an environment of its own.
	ChildDelegated ChildKind = "delegated"
)

// ChildOutcome is how a child's work ended.
type ChildOutcome string

// The outcomes of a child.
const (
	ChildCompleted ChildOutcome = "completed"
	ChildFailed    ChildOutcome = "failed"
	ChildStopped   ChildOutcome = "stopped"
	ChildAbandoned ChildOutcome = "abandoned"
)

// Child is a thread under a thread, at a glance.
type Child struct {
	// Child is c1, c2, … through the family. Parent is empty under the root.
	Child  string    `json:"child"`
	Parent string    `json:"parent,omitempty"`
	Kind   ChildKind `json:"kind"`
	Title  string    `json:"title"`
	Agent  string    `json:"agent"`
	Status Status    `json:"status"`
	// Outcome is empty while the child works for its parent.
	Outcome ChildOutcome `json:"outcome,omitempty"`
	Run     string       `json:"run,omitempty"`
	Held    bool         `json:"held,omitempty"`
	Queued  int          `json:"queued,omitempty"`
	// ResumesAt is set while it waits out a usage limit.
	ResumesAt time.Time `json:"resumes_at,omitempty,omitzero"`
	// Checkout is set if it has a workspace of its own.
	Checkout bool `json:"checkout,omitempty"`
}

// ChildCreated is the first event of a child.
type ChildCreated struct {
	event
	Kind   ChildKind `json:"kind"`
	Parent string    `json:"parent,omitempty"`
	Setup
	// Checkout is set if the task works in a copy of its parent's files, on any node.
	Checkout bool `json:"checkout,omitempty"`
	// Cohort is the run that delegated the task.
	Cohort string `json:"cohort,omitempty"`
	// Epoch is the environment that a native child lives in, and Key the agent's name for it.
	Epoch uint64 `json:"epoch,omitempty"`
	Key   string `json:"key,omitempty"`
}

// ChildResumed says that a child which had ended works for its parent again.
type ChildResumed struct {
	event
	Cohort string `json:"cohort,omitempty"`
}

// ChildEnded says that a child's work for its parent is over.
type ChildEnded struct {
	event
	Outcome ChildOutcome `json:"outcome"`
	// Result is the end of a task's last reply.
	Result string `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
	Cause  Cause  `json:"cause,omitempty"`
	// Diff is set if it changed a checkout of its own.
	Diff *Patch `json:"diff,omitempty"`
}

// ResultFetched says that the parent got a task's result from a tool call, so it
// needs no wake-up.
type ResultFetched struct{ event }

// ResultDiscarded says that a task's result will wake no one.
type ResultDiscarded struct {
	event
	Reason string `json:"reason"`
}

// TaskAwaited says that an agent's tool call waits for tasks to end.
type TaskAwaited struct {
	event
	Wait     uint64   `json:"wait"`
	Children []string `json:"children"`
}

// TaskAnswered answers an agent's tool call about its tasks.
type TaskAnswered struct {
	event
	Wait  uint64 `json:"wait"`
	Tasks []Task `json:"tasks,omitempty"`
	// Error is why the call was refused.
	Error string `json:"error,omitempty"`
}

// Task is a delegated child as its parent sees it.
type Task struct {
	Task  string `json:"task"`
	Title string `json:"title"`
	// Status is a Status until the task ends, and then a ChildOutcome.
	Status string `json:"status"`
	Result string `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
	Cause  Cause  `json:"cause,omitempty"`
	Diff   *Patch `json:"diff,omitempty"`
	// New is set if the parent has not had this result before.
	New bool `json:"new,omitempty"`
}

// Limits are the operator's bounds on a family. They come from the node of its root.
type Limits struct {
	// Depth is how deep tasks may nest, and Tasks how many may be at work at once.
	Depth int `json:"depth"`
	Tasks int `json:"tasks"`
	// The next three count from when the family's work was last begun from outside.
	Wakeups int `json:"wakeups"`
	// From here on, 0 is no limit.
	Tokens    int64   `json:"tokens,omitempty"`
	Cost      float64 `json:"cost,omitempty"`
	RunTimeMS int64   `json:"run_time_ms,omitempty"`
	SilenceMS int64   `json:"silence_ms,omitempty"`
	// Output is how many bytes one run may put out.
	Output int64 `json:"output,omitempty"`
}
