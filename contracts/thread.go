package contracts

import (
	"cmp"
	"strings"
	"time"
)

// Setup is what a thread's first message decides. A later one may change the agent,
// the model and the effort, from its own run on. The rest it may only repeat.
type Setup struct {
	Agent     string    `json:"agent,omitempty"`
	Model     string    `json:"model,omitempty"`
	Effort    string    `json:"effort,omitempty"`
	Workspace Workspace `json:"workspace,omitempty,omitzero"`
	Pool      string    `json:"pool,omitempty"`
	Title     string    `json:"title,omitempty"`
}

func (s *Setup) checkSetup() *Refusal {
	fold(&s.Effort)
	s.Model = strings.TrimSpace(s.Model)
	return firstOf(
		optionalName("agent", &s.Agent),
		optionalName("pool", &s.Pool),
		checkLabel("title", s.Title),
		checkLabel("model", s.Model),
		checkLabel("effort", s.Effort),
		s.Workspace.check(),
	)
}

// Settings say which agent has a thread, and how it works. An empty Model or Effort
// is the default of the agent's entry, or else of the agent.
type Settings struct {
	Agent  string `json:"agent"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	// Plan is set while the agent is to plan, and change nothing.
	Plan bool `json:"plan,omitempty"`
	// Approvals is empty until a message has chosen it.
	Approvals Approvals `json:"approvals,omitempty"`
}

// Settings returns those of a thread with this setup, in plan mode or not.
func (s Setup) Settings(plan bool) Settings {
	return Settings{Agent: s.Agent, Model: s.Model, Effort: s.Effort, Plan: plan}
}

// Choice is a change to a thread's settings. What it leaves out stays as it is.
type Choice struct {
	Agent  string `json:"agent,omitempty"`
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	Plan   *bool  `json:"plan,omitempty"`

	Approvals Approvals `json:"approvals,omitempty"`
}

// Default takes an earlier choice back, as the Model or the Effort of a Choice.
const Default = "default"

// With returns s after a choice, which may be nil. Models and efforts are an agent's
// own, so another agent starts without them.
func (s Settings) With(c *Choice) Settings {
	if c == nil {
		return s
	}
	if c.Agent != "" && c.Agent != s.Agent {
		s = Settings{Agent: c.Agent, Plan: s.Plan, Approvals: s.Approvals}
	}
	s.Model, s.Effort = chosen(c.Model, s.Model), chosen(c.Effort, s.Effort)
	s.Approvals = cmp.Or(c.Approvals, s.Approvals)
	if c.Plan != nil {
		s.Plan = *c.Plan
	}
	return s
}

func chosen(next, earlier string) string {
	if next == Default {
		return ""
	}
	return cmp.Or(next, earlier)
}

// ThreadConfigured gives a thread new settings: those of the message that is about
// to run, those that its agent has switched to, or after a refusal the earlier ones.
type ThreadConfigured struct {
	event
	Settings
	// Reason is set unless a message chose them.
	Reason string `json:"reason,omitempty"`
}

// ThreadTitled takes the agent's title for a thread that was given none.
type ThreadTitled struct {
	event
	Title string `json:"title"`
}

// ThreadCreated is the first event of a thread.
type ThreadCreated struct {
	event
	Setup
	Plan bool `json:"plan,omitempty"`
	// Approvals is that of the first message, or of the thread that was forked.
	Approvals Approvals `json:"approvals,omitempty"`
	// Untitled is set if the title is only the start of the first message. The agent may then give one.
	Untitled bool   `json:"untitled,omitempty"`
	Tools    []Tool `json:"tools,omitempty"`
	// Fork is set if the thread began as a copy of another.
	Fork *ForkPoint `json:"fork,omitempty"`
}

// ThreadQuarantined says that an environment could not be shown to be dead.
// Nothing runs on the thread until it is, or an operator says so.
type ThreadQuarantined struct {
	event
	Node   string `json:"node"`
	Epoch  uint64 `json:"epoch"`
	Detail string `json:"detail"`
}

// ThreadRecovered lifts a quarantine.
type ThreadRecovered struct {
	event
	Epoch uint64 `json:"epoch"`
	// Proof is ProofOperator after a recover command.
	Proof Proof `json:"proof"`
	// LeftNode is the node that the thread gives up, because it was gone. Lost then
	// says what stays behind there.
	LeftNode string `json:"left_node,omitempty"`
	Lost     string `json:"lost,omitempty"`
}

// ThreadRestored says that the journal came from a backup. The events just before it
// have abandoned the runs, dropped the carried decisions and held the queues.
type ThreadRestored struct {
	event
	// From is when the backup was taken. What happened to the thread after that is lost.
	From time.Time `json:"from"`
}

// ThreadSlept says that the whole deployment stood still, as under `belay up` on a laptop
// that sleeps. Pending requests expire that much later, and the time counts against no limit.
type ThreadSlept struct {
	event
	SleptMS int64 `json:"slept_ms"`
}

// ForkPoint is where a forked thread begins.
type ForkPoint struct {
	Thread string `json:"thread"`
	Run    string `json:"run"`
	Checkpoint
	// Unsaved says why the files may be older than the end of the run.
	Unsaved string `json:"unsaved,omitempty"`
	// Transcript is the object that has the conversation so far.
	Transcript string `json:"transcript"`
	// Saved is the fork's own copy of the agent's session, which spares it the transcript.
	Saved *SavedSession `json:"saved_session,omitempty"`
}

// ThreadMoved takes a thread off its node. Its next run starts on any node of the
// pool, from the last checkpoint, and with the saved session or else a transcript.
type ThreadMoved struct {
	event
	LeftNode string `json:"left_node"`
	Reason   string `json:"reason"`
	// Lost names the work that was given up, after a WorkDiscarded.
	Lost string `json:"lost,omitempty"`
}

// MovedNodeGone is the Reason of the only move that no save precedes, as no node is there to do one.
const MovedNodeGone = "the node is drained and gone"

// ThreadArchived makes a family refuse new work.
type ThreadArchived struct {
	event
	// ActiveAt is when it was last used. Retention counts from then.
	ActiveAt time.Time `json:"active_at"`
	// Reason is set if no command asked for it.
	Reason string `json:"reason,omitempty"`
}

// ThreadUnarchived undoes ThreadArchived.
type ThreadUnarchived struct{ event }

// DeletionRequested accepts a Delete that must wait for the family's agents to be shown dead.
// It cannot be called off, and the family takes no more work.
type DeletionRequested struct {
	event
	// Command is the id of the Delete.
	Command string `json:"command"`
}

// ThreadDeleted is the tombstone. The events before its commit are removed.
type ThreadDeleted struct {
	event
	// Reason is set if no command asked for it.
	Reason string `json:"reason,omitempty"`
	// Receipt is that of the Delete, if a DeletionRequested came first.
	Receipt *Receipt `json:"receipt,omitempty"`
	// Nodes, Children and Generations tell the nodes what to remove: which of them may have folders, how many
	// children there were, and how often a workspace was made at most.
	Nodes       []string `json:"nodes,omitempty"`
	Children    int      `json:"children,omitempty"`
	Generations uint64   `json:"generations,omitempty"`
	// Sessions are the agents' sessions that nodes of an earlier release kept no list of.
	Sessions []string `json:"sessions,omitempty"`
}

// Erased stands where a Redact or a Delete has removed a text.
const Erased = "[erased]"

// Redaction is what a Redact erases.
type Redaction struct {
	// ID is `x1`, `x2`, … through the family.
	ID string `json:"redaction"`
	// Events are those that lose their texts. They keep their types, ids and figures.
	Events []EventRange `json:"events"`
	// Objects are the attachments and large outputs that those events refer to.
	Objects []string `json:"objects,omitempty"`
	// Grants are those whose titles go too. They stay in force.
	Grants []string `json:"grants,omitempty"`
}

// EventRange is the events from one seq up to and including another.
type EventRange struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// RedactionRequested accepts a Redact. The family's agents are ended, as they know the
// texts, and no run starts until the ThreadRedacted.
type RedactionRequested struct {
	event
	Redaction
}

// ThreadRedacted says that the texts are overwritten in the store. A reader that keeps
// events must read these again. The next run's agent gets what is left as a transcript.
type ThreadRedacted struct {
	event
	Redaction
}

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
	// Child is `c1`, `c2`, … through the family. Parent is empty under the root.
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
	// Status is that of a thread until the task ends, and then its outcome as a child.
	Status string `json:"status"`
	Result string `json:"result,omitempty"`
	Error  string `json:"error,omitempty"`
	Cause  Cause  `json:"cause,omitempty"`
	Diff   *Patch `json:"diff,omitempty"`
	// New is set if the parent has not had this result before.
	New bool `json:"new,omitempty"`
}

// Limits are the operator's bounds on a family. They come from the node of its root. From Tokens on, 0 is no limit.
type Limits struct {
	// Depth is how deep tasks may nest, and Tasks how many may be at work at once.
	Depth int `json:"depth"`
	Tasks int `json:"tasks"`
	// Wakeups, Tokens and Cost count from when the family's work was last begun from outside.
	Wakeups   int     `json:"wakeups"`
	Tokens    int64   `json:"tokens,omitempty"`
	Cost      float64 `json:"cost,omitempty"`
	RunTimeMS int64   `json:"run_time_ms,omitempty"`
	SilenceMS int64   `json:"silence_ms,omitempty"`
	// Output is how many bytes one run may put out.
	Output int64 `json:"output,omitempty"`
}
