package contracts

import "strings"

// AgentText is a piece of the agent's reply.
type AgentText struct {
	event
	Text string `json:"text"`
	// Begins is set if the piece starts another message than the piece before it.
	Begins bool `json:"begins,omitempty"`
	// Replaces is set if the agent takes back its current message, and starts it again
	// with this piece, which may be empty. A tool call ends a message.
	Replaces bool `json:"replaces,omitempty"`
}

// Words is what an agent has said with no tool call in between.
type Words struct {
	// Earlier has the finished messages, each followed by an empty line.
	Earlier, Current string
}

// With returns the words after one more piece.
func (w Words) With(piece *AgentText) Words {
	switch {
	case piece.Replaces:
		w.Current = ""
	case piece.Begins && w.Current != "":
		w = Words{Earlier: strings.TrimRight(w.String(), "\n") + "\n\n"}
	}
	w.Current += piece.Text
	return w
}

func (w Words) String() string { return w.Earlier + w.Current }

// ModelWaiting says that a turn waits on its model. It holds until the agent next
// says or does anything.
type ModelWaiting struct {
	event
	// Cause is set if the agent has said what went wrong, and is trying again.
	Cause  Cause  `json:"cause,omitempty"`
	Detail string `json:"detail"`
}

// AgentBackground lists the commands that go on in the background, and whose end will
// wake the agent. It replaces the list before, and ends with the environment.
type AgentBackground struct {
	event
	Commands []string `json:"commands"`
}

// SessionChanged says that the agent has gone on in another session.
type SessionChanged struct {
	event
	// Session is empty if the agent has none that it could restore.
	Session string `json:"session,omitempty"`
	// Cleared is set if the conversation starts afresh.
	Cleared bool `json:"cleared,omitempty"`
}

// AgentThought is a piece of the agent's reasoning.
type AgentThought struct {
	event
	Text string `json:"text"`
}

// AgentNotice is Belay's remark on the agent's output, such as a cut.
type AgentNotice struct {
	event
	Text string `json:"text"`
}

// AgentPlan replaces the agent's plan.
type AgentPlan struct {
	event
	Entries []PlanEntry `json:"entries"`
}

// PlanEntry is one step of a plan.
type PlanEntry struct {
	Text string `json:"text"`
	// Status is pending, in_progress or completed.
	Status string `json:"status"`
}

// Action is what a tool call does, as far as the agent has said.
type Action struct {
	Title string `json:"title"`
	// Tool is the tool's name, where the agent gives one.
	Tool  string `json:"tool,omitempty"`
	Input Value  `json:"input,omitempty"`
	// Command is the shell command of a call of kind execute, and Dir where it runs.
	Command string   `json:"command,omitempty"`
	Dir     string   `json:"dir,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	Diffs   []Diff   `json:"diffs,omitempty"`
	// Plan is the text of a plan that the agent wants to carry out. To allow the call ends plan mode.
	Plan string `json:"plan,omitempty"`
	// Cut is set if the fields above are incomplete. Whole, if it is set too,
	// holds the complete Action as JSON.
	Cut   bool  `json:"cut,omitempty"`
	Whole *Blob `json:"whole,omitempty"`
}

// Size is about what the action takes up in a message.
func (a Action) Size() int {
	const framing = 24
	size := len(a.Title) + len(a.Tool) + len(a.Input) + len(a.Command) + len(a.Dir) + len(a.Plan)
	for _, path := range a.Paths {
		size += framing + len(path)
	}
	for _, d := range a.Diffs {
		size += framing + len(d.Path) + len(d.Old) + len(d.New)
	}
	return size
}

// Abridge returns what of the action fits in size bytes, marked as Cut.
func (a Action) Abridge(size int) Action {
	part := size / 5
	cut := Action{
		Title: Abridge(a.Title, part), Tool: Abridge(a.Tool, part), Command: Abridge(a.Command, part), Dir: Abridge(a.Dir, part),
		Cut: true, Whole: a.Whole,
	}
	if a.Plan != "" { // Such a call has no command.
		cut.Plan, cut.Command, cut.Dir = Abridge(a.Plan, 2*part), "", ""
	}
	if (Action{Paths: a.Paths}).Size() <= part {
		cut.Paths = a.Paths
	}
	return cut
}

// Diff is a change to a file, or to a part of one.
type Diff struct {
	Path string `json:"path"`
	// Skipped counts the file's old lines before the part, where that is known.
	Skipped int    `json:"skipped,omitempty"`
	Old     string `json:"old,omitempty"`
	New     string `json:"new"`
}

// Blob points to an object in the project's BlobBucket.
type Blob struct {
	Object string `json:"object"`
	Size   int    `json:"size"`
}

// ToolCall describes one call. Its id is the agent's own, and unique in the run.
type ToolCall struct {
	Call string `json:"call"`
	// Kind is ACP's: read, edit, delete, move, search, execute, think, fetch, other.
	Kind string `json:"kind"`
	// Running is set once the agent has said that the call is in progress.
	Running bool `json:"running,omitempty"`
	Action
}

// ToolStarted announces a call.
type ToolStarted struct {
	event
	ToolCall
}

// ToolUpdated replaces the description of a call.
type ToolUpdated struct {
	event
	ToolCall
}

// ToolEnded is the one result of a call.
type ToolEnded struct {
	event
	Call    string      `json:"call"`
	Outcome ToolOutcome `json:"outcome"`
	Output  string      `json:"output,omitempty"`
	// Whole holds the output if Output is only its beginning.
	Whole *Blob `json:"whole,omitempty"`
	// AfterCancel is set if the agent gave the result during a teardown, when
	// it may call a killed command completed.
	AfterCancel bool `json:"after_cancel,omitempty"`
}

// ToolOutcome is how a call ended.
type ToolOutcome string

// The outcomes of a call.
const (
	ToolCompleted   ToolOutcome = "completed"
	ToolFailed      ToolOutcome = "failed"
	ToolDenied      ToolOutcome = "denied"
	ToolNotExecuted ToolOutcome = "not_executed"
	ToolInterrupted ToolOutcome = "interrupted"
	ToolUnknown     ToolOutcome = "unknown"
)

// TellsOfLoss reports whether e is the notice that the store has lost some of the
// thread's events. Their seqs are given out again, this event's perhaps among them.
func (e Event) TellsOfLoss() bool {
	_, notice := e.Data.(*AgentNotice)
	return notice && e.Child == "" && e.Run == ""
}
