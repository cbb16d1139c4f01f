package contracts

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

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

// AgentNotice is Belay's remark, such as that an output was cut. One that has neither a run nor a child
// says that the store has lost events of the thread. Their seqs are given out again, so read it anew.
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
	// Status is `pending`, `in_progress` or `completed`.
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
	// Links say where the workspace, and the files that a command names, really are, if that is elsewhere.
	Links []Link `json:"links,omitempty"`
	// Host is set if the sandbox's proxy asks whether to connect. It is a name or an address, and then
	// a colon and the port, unless that is 80 or 443.
	Host string `json:"host,omitempty"`
	// Plan is the text of a plan that the agent wants to carry out. To allow the call ends plan mode.
	Plan string `json:"plan,omitempty"`
	// Cut is set if the fields above are incomplete. Whole, if it is set too,
	// holds them all as JSON.
	Cut   bool  `json:"cut,omitempty"`
	Whole *Blob `json:"whole,omitempty"`
}

// Size is about what the action takes up in a message.
func (a Action) Size() int {
	const framing = 24
	size := len(a.Title) + len(a.Tool) + len(a.Input) + len(a.Command) + len(a.Dir) + len(a.Host) + len(a.Plan)
	for _, path := range a.Paths {
		size += framing + len(path)
	}
	for _, l := range a.Links {
		size += framing + len(l.Path) + len(l.Target)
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
		Title: Abridge(a.Title, part), Tool: Abridge(a.Tool, part),
		Command: Abridge(a.Command, part), Dir: Abridge(a.Dir, part),
		Host: a.Host, Cut: true, Whole: a.Whole,
	}
	if a.Plan != "" { // Such a call has no command.
		cut.Plan, cut.Command, cut.Dir = Abridge(a.Plan, 2*part), "", ""
	}
	if (Action{Paths: a.Paths}).Size() <= part {
		cut.Paths = a.Paths
	}
	if (Action{Paths: cut.Paths, Links: a.Links}).Size() <= part {
		cut.Links = a.Links
	}
	return cut
}

// Link is a path that has a symbolic link in it.
type Link struct {
	Path   string `json:"path"`
	Target string `json:"target"`
}

// Diff is a change to a file, or to a part of one.
type Diff struct {
	Path string `json:"path"`
	// Skipped counts the file's old lines before the part, where that is known.
	Skipped int    `json:"skipped,omitempty"`
	Old     string `json:"old,omitempty"`
	New     string `json:"new"`
}

// Blob points to an object in the project's object store.
type Blob struct {
	Object string `json:"object"`
	Size   int    `json:"size"`
}

// ToolCall describes one call.
type ToolCall struct {
	// Call is the agent's own id for it, which is unique in the run.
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
	ToolCompleted ToolOutcome = "completed"
	ToolFailed    ToolOutcome = "failed"
	ToolDenied    ToolOutcome = "denied"
	// ToolNotExecuted is a call that got no decision, never heard its allow, or had not started at a pause.
	ToolNotExecuted ToolOutcome = "not_executed"
	// ToolInterrupted is a call that has no result after a teardown.
	ToolInterrupted ToolOutcome = "interrupted"
	// ToolUnknown is a call that has no result after a crash, or when the turn ends.
	ToolUnknown ToolOutcome = "unknown"
)

// TellsOfLoss reports whether e is the notice that the store has lost some of the
// thread's events. Their seqs are given out again, this event's perhaps among them.
func (e Event) TellsOfLoss() bool {
	_, notice := e.Data.(*AgentNotice)
	return notice && e.Child == "" && e.Run == ""
}

// Offer is what an agent says that it can do, in its own words.
type Offer struct {
	// Model, Effort and Mode are those in use.
	Model  string `json:"model,omitempty"`
	Effort string `json:"effort,omitempty"`
	Mode   string `json:"mode,omitempty"`

	Models []string `json:"models,omitempty"`
	// AnyModel is set if Models is not complete, and only the provider can judge a name.
	AnyModel bool `json:"any_model,omitempty"`
	// Efforts are those of the model in use.
	Efforts []string `json:"efforts,omitempty"`
	Modes   []string `json:"modes,omitempty"`
	CanPlan bool     `json:"can_plan,omitempty"`

	// Commands are the agent's own. A message uses one by starting with a slash and its name.
	Commands []AgentCommand `json:"commands,omitempty"`
	// Barred are the names of the commands that Belay does not pass on, as they would
	// reach past the thread or its approvals.
	Barred []string `json:"barred,omitempty"`
}

// AgentCommand is one of an agent's own commands.
type AgentCommand struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
}

// AgentOffered replaces what a thread's agent offers.
type AgentOffered struct {
	event
	Offer
}

// Equal reports whether both offer the same.
func (o Offer) Equal(other Offer) bool { return reflect.DeepEqual(o, other) }

// Lacks says which of the settings the agent does not have, and what it has instead.
// It returns nil if it has them all.
func (o Offer) Lacks(s Settings) error {
	switch {
	case s.Model != "" && !o.AnyModel && !slices.Contains(o.Models, s.Model):
		return fmt.Errorf("agent %s has no model %q: %s", s.Agent, s.Model, Choices("model", o.Models))
	case s.Effort != "" && !slices.Contains(o.Efforts, s.Effort):
		return fmt.Errorf("agent %s has no effort %q with this model: %s", s.Agent, s.Effort, Choices("effort", o.Efforts))
	case s.Plan && !o.CanPlan:
		return fmt.Errorf("agent %s has no plan mode (its modes: %s): leave plan out, or choose another agent",
			s.Agent, cmp.Or(list(o.Modes), "none"))
	}
	return nil
}

// Choices is the remedy for a wrong model or effort, in words.
func Choices(what string, names []string) string {
	if len(names) == 0 {
		return "it offers no choice, so leave the " + what + " out"
	}
	return "choose one of " + Abridge(list(names), MaxReason/2)
}

// Bars says why a message is not for the agent, or returns nil if it is.
func (o Offer) Bars(text string) error {
	name, isCommand := strings.CutPrefix(strings.TrimSpace(text), "/")
	words := strings.Fields(Abridge(name, MaxLabel))
	if isCommand && len(words) > 0 && slices.Contains(o.Barred, strings.ToLower(words[0])) {
		return fmt.Errorf("the command /%s would reach past this thread or its approvals: "+
			"do that on the node, with the agent's own program", words[0])
	}
	return nil
}

// AgentUsage holds whichever figures the agent reported. Its tokens are those since
// the report before, and no token is of two kinds. Do not add these events up:
// RunEnded and the answer to VerbGet have the sums.
type AgentUsage struct {
	event
	InputTokens      int64 `json:"input_tokens,omitempty"`
	OutputTokens     int64 `json:"output_tokens,omitempty"`
	CacheReadTokens  int64 `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	// ThoughtTokens are for reasoning, where the agent counts that apart from the output.
	ThoughtTokens int64 `json:"thought_tokens,omitempty"`
	// Partial is set if the model may have billed more than the agent has reported.
	Partial     bool  `json:"partial,omitempty"`
	ContextUsed int64 `json:"context_used,omitempty"`
	ContextSize int64 `json:"context_size,omitempty"`
	// Cost is the total for the agent's session so far.
	Cost     float64 `json:"cost,omitempty"`
	Currency string  `json:"currency,omitempty"`
}

// Usage is a sum of what agents have reported. No token is of two kinds, and reasoning is
// part of the output unless the agent counts it apart.
type Usage struct {
	Runs             int64 `json:"runs"`
	InputTokens      int64 `json:"input_tokens"`
	OutputTokens     int64 `json:"output_tokens"`
	CacheReadTokens  int64 `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens int64 `json:"cache_write_tokens,omitempty"`
	ThoughtTokens    int64 `json:"thought_tokens,omitempty"`
	// Cost is by currency.
	Cost map[string]float64 `json:"cost,omitempty"`
	// Partial is set if the models may have billed more than this: an agent reports only a part,
	// a turn was cut short before its report, or a node was lost.
	Partial bool `json:"partial,omitempty"`
}

// Tokens returns those of all kinds together.
func (u Usage) Tokens() int64 {
	return u.InputTokens + u.OutputTokens + u.CacheReadTokens + u.CacheWriteTokens + u.ThoughtTokens
}

// IsZero reports whether there is nothing to tell. Both encodings then leave the field out.
func (u Usage) IsZero() bool { return u.Runs == 0 && u.Tokens() == 0 && len(u.Cost) == 0 && !u.Partial }

// Plus returns the sum of both, and changes neither.
func (u Usage) Plus(more Usage) Usage {
	u.Runs += more.Runs
	u.InputTokens += more.InputTokens
	u.OutputTokens += more.OutputTokens
	u.CacheReadTokens += more.CacheReadTokens
	u.CacheWriteTokens += more.CacheWriteTokens
	u.ThoughtTokens += more.ThoughtTokens
	u.Partial = u.Partial || more.Partial
	if len(more.Cost) > 0 {
		cost := maps.Clone(more.Cost)
		for currency, amount := range u.Cost {
			cost[currency] += amount
		}
		u.Cost = cost
	}
	return u
}

// Coverage is how much of what its model bills an agent reports.
type Coverage string

// The degrees of coverage.
const (
	CoverageAll  Coverage = "all"
	CoverageSome Coverage = "some"
	CoverageNone Coverage = "none"
	// CoverageUnknown is that of an agent without a preset.
	CoverageUnknown Coverage = "unknown"
	// CoverageNoModel is that of an agent which has nothing to report.
	CoverageNoModel Coverage = "no_model"
)
