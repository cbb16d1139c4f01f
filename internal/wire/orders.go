package wire

import "github.com/belay-run/belay/contracts"

// Orders is all that a node needs to know about a seat. Each is complete, so it
// does no harm to lose one or to get it twice: the latest counts.
type Orders struct {
	Seat
	// Revision orders the Orders.
	Revision uint64 `json:"revision"`
	// Seq and At complete the Stamp of their state.
	Seq uint64 `json:"seq,omitempty"`
	At  int64  `json:"at,omitempty"`
	// Token is that of the Report which this answers, if any.
	Token string `json:"token,omitempty"`

	// Run is the run in progress, and Claimed whether the environment has it.
	Run     string `json:"run,omitempty"`
	Claimed bool   `json:"claimed,omitempty"`

	// Epoch is the seat's environment, or 0. Any other must be torn down.
	Epoch       uint64 `json:"epoch,omitempty"`
	Node        string `json:"node,omitempty"`
	Incarnation string `json:"incarnation,omitempty"`
	// Opener is the run whose work item stands for the environment. A quarantined one has
	// an item of its own instead.
	Opener string `json:"opener,omitempty"`
	// Reports is the Number of the last report that was taken.
	Reports  uint64 `json:"reports,omitempty"`
	Teardown bool   `json:"teardown,omitempty"`

	// Launch is set until the environment is ready.
	Launch *Launch `json:"launch,omitempty"`
	// Chore is set for the owner of a workspace, once its node may begin.
	Chore *Chore `json:"chore,omitempty"`
	// Pending is what has yet to be passed to the agent, in order.
	Pending []Order `json:"pending,omitempty"`
	// More is set if further orders wait until these are reported as done.
	More bool `json:"more,omitempty"`
	// Hosts is set from the claim until the teardown.
	Hosts *Hosts `json:"hosts,omitempty"`
}

// Stamp names the state that the orders come from.
func (o Orders) Stamp() Stamp { return Stamp{Revision: o.Revision, Seq: o.Seq, At: o.At} }

// Launch says which agent to start, and where.
type Launch struct {
	contracts.Setup
	Plan  bool             `json:"plan,omitempty"`
	Tools []contracts.Tool `json:"tools,omitempty"`
	// Reverts is set if the thread has taken back a model or an effort since its last run.
	Reverts bool `json:"reverts,omitempty"`
	// Session is the agent's session from an earlier environment.
	Session string `json:"session,omitempty"`
	// Saved is a copy in the store that has the whole conversation. If Session is empty, what the
	// node has of that session is another point's.
	Saved *contracts.SavedSession `json:"saved,omitempty"`
	// Redacted is the last epoch that a redaction covers. A HOME from then is not to be used.
	Redacted uint64 `json:"redacted,omitempty"`
	// Reported is what is known of that session's usage, for an agent that gives only totals.
	Reported Reported `json:"reported,omitempty,omitzero"`
	// History is the last event of the conversation so far, or 0 if there is none.
	History uint64 `json:"history,omitempty"`
	// Spans are the parts of the journal that a rewind has left in the conversation, in
	// order. Without any, it is all events up to History.
	Spans []Span `json:"spans,omitempty"`
	// Inherited is the object with the conversation that a fork began with.
	Inherited string `json:"inherited,omitempty"`
	Place     Place  `json:"place,omitempty,omitzero"`
}

// Reported is the usage of an agent's session so far.
type Reported struct {
	Tokens contracts.Usage `json:"tokens,omitempty,omitzero"`
	Cost   float64         `json:"cost,omitempty"`
}

// Span is the events after one seq, up to and including another.
type Span struct {
	After   uint64 `json:"after,omitempty"`
	Through uint64 `json:"through"`
}

// Order is one thing to pass to the agent. One field besides Seq is set.
type Order struct {
	// Seq is that of the event which caused it.
	Seq      uint64             `json:"seq"`
	Prompt   *contracts.Message `json:"prompt,omitempty"`
	Continue *Continuation      `json:"continue,omitempty"`
	Steer    *contracts.Message `json:"steer,omitempty"`
	Reply    *Reply             `json:"reply,omitempty"`
}

// Opens reports whether the order starts the agent's turn.
func (o Order) Opens() bool { return o.Prompt != nil || o.Continue != nil }

// Continuation stands in for a prompt after a pause.
type Continuation struct {
	Outcomes []Outcome `json:"outcomes"`
}

// Reply ends one of the agent's waits.
type Reply struct {
	Wait uint64 `json:"wait"`
	// Native is set if a subagent waits, which it may do past the end of a run.
	Native bool `json:"native,omitempty"`
	// Outcome has no Request if it answers a TaskCall, with Tasks or a Reason.
	Outcome
	Tasks []contracts.Task `json:"tasks,omitempty"`
}

// Outcome is what became of a request, with enough of it to remind the agent.
type Outcome struct {
	Request     string                `json:"request"`
	Kind        contracts.RequestKind `json:"kind"`
	Fingerprint string                `json:"fingerprint,omitempty"`
	Action      contracts.Action      `json:"action"`

	// Result is empty while the request is open.
	Result contracts.RequestOutcome `json:"result,omitempty"`
	Reason string                   `json:"reason,omitempty"`
	Value  contracts.Value          `json:"value,omitempty"`
	// Told is set once the agent has heard of it.
	Told bool `json:"told,omitempty"`
}

// Size is about what the outcome takes up in a message.
func (o Outcome) Size() int {
	const framing = 256
	// MessagePack takes nine bytes for a number such as "0.5,".
	values := len(o.Value) + len(o.Action.Input)
	return framing + o.Action.Size() + len(o.Reason) + len(o.Value) + values*5/4
}

// Follows reports whether the orders say anything about a work item. Older ones may be
// about a lost run with the same id.
func (o Orders) Follows(item Work) bool { return o.Revision >= max(item.Revision, 1) }

// Outlives reports whether the orders show that a run's work item has served: the run is
// over, and so is the environment that it opened.
func (o Orders) Outlives(item Work) bool {
	return o.Follows(item) && o.Run != item.Run && o.Opener != item.Run
}

// AddsTo reports whether o asks for something that earlier orders did not.
func (o Orders) AddsTo(earlier Orders) bool {
	newRun := o.Run != "" && !o.Claimed && o.Run != earlier.Run
	return newRun || o.Teardown && !earlier.Teardown || o.More && !earlier.More || o.last() > earlier.last() ||
		o.Hosts.addsTo(earlier.Hosts)
}

func (o Orders) last() uint64 {
	if len(o.Pending) == 0 {
		return 0
	}
	return o.Pending[len(o.Pending)-1].Seq
}
