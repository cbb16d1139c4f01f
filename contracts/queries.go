package contracts

import (
	"time"
)

// Status is what a thread is doing.
type Status string

// The statuses.
const (
	StatusIdle     Status = "idle"
	StatusStarting Status = "starting"
	StatusRunning  Status = "running"
	// StatusWaiting is a thread that waits for the answer to a request, or for a usage limit to end.
	StatusWaiting     Status = "waiting"
	StatusStopping    Status = "stopping"
	StatusPaused      Status = "paused"
	StatusQuarantined Status = "quarantined"
	StatusArchived    Status = "archived"
)

// Summary is a thread at a glance.
type Summary struct {
	Ref
	Setup
	Status Status `json:"status"`
	// Plan is set in plan mode.
	Plan bool `json:"plan,omitempty"`
	// Detail says why the thread is quarantined, why its run waits on the model, or why its
	// last run failed. Cause is the kind of the last two, if that is known.
	Detail string `json:"detail,omitempty"`
	Cause  Cause  `json:"cause,omitempty"`
	// ResumesAt is set while the thread waits out a usage limit.
	ResumesAt time.Time `json:"resumes_at,omitempty,omitzero"`
	Seq       uint64    `json:"seq"`
	// Run is the run in progress.
	Run         string     `json:"run,omitempty"`
	LastRun     string     `json:"last_run,omitempty"`
	LastOutcome RunOutcome `json:"last_outcome,omitempty"`
	Node        string     `json:"node,omitempty"`
	Held        bool       `json:"held"`
	// Queued and Open count the messages and the requests that wait.
	Queued int `json:"queued"`
	Open   int `json:"open"`
	// Working counts the family's children at work. They can outlast the run that Status is about.
	Working   int       `json:"working,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// Thread answers VerbGet. To fit the server's max_payload, it may shorten texts and mark them as cut.
type Thread struct {
	Summary
	// Child is set if the answer is about one.
	Child string   `json:"child,omitempty"`
	Queue []Queued `json:"queue"`
	// Requests are the open requests of the whole family, in the order raised.
	Requests []Request `json:"requests"`
	// Children are all of the family's, oldest first.
	Children []Child `json:"children"`
	// Usage is that of the whole family, ever.
	Usage Usage `json:"usage,omitempty,omitzero"`
	// Offer is what the agent last said that it can do.
	Offer *Offer `json:"offer,omitempty"`
	// Approvals is how much the thread asks, if a message has chosen that.
	Approvals Approvals `json:"approvals,omitempty"`
	// Sandbox is that of the thread's latest environment.
	Sandbox *Sandbox `json:"sandbox,omitempty"`
	// Background are the agent's commands whose end will wake it.
	Background []string `json:"background,omitempty"`
	// Stays says why the thread cannot move to another node with all its files.
	Stays string `json:"stays,omitempty"`
	// Folders are all that the family has on nodes.
	Folders []Folder `json:"folders,omitempty"`
	// WaitsFor is set while no live node can take a rewind or a run of the thread,
	// or a run of one under it.
	WaitsFor *Absence `json:"waits_for,omitempty"`
	// LiftsWithinMS is set while the thread is quarantined and its node is in a position to
	// prove the agent dead. It is how long that may take.
	LiftsWithinMS int64 `json:"lifts_within_ms,omitempty"`
}

// Absence names either a node that is gone, or a pool that has no live node.
type Absence struct {
	Node string `json:"node,omitempty"`
	Pool string `json:"pool,omitempty"`
	// Movable is set if VerbRecover on the root would take the family off Node.
	Movable bool `json:"movable,omitempty"`
	// Detail says the same in words, with the ways out.
	Detail string `json:"detail"`
}

// Queued is a message in a queue.
type Queued struct {
	Message
	Lane Lane `json:"lane,omitempty"`
	// Cut is set if the text was shortened to fit the answer. The journal has it all.
	Cut bool `json:"cut,omitempty"`
}

// Request is an open request.
type Request struct {
	Ask
	State    RequestState `json:"state"`
	Thread   string       `json:"thread"`
	Child    string       `json:"child,omitempty"`
	Run      string       `json:"run,omitempty"`
	Agent    string       `json:"agent"`
	RaisedAt time.Time    `json:"raised_at"`
	// ExpiresAt is set once it is pending.
	ExpiresAt time.Time `json:"expires_at,omitempty,omitzero"`
	// Prefix is that of RequestPending.
	Prefix string `json:"prefix,omitempty"`
}

// RequestState says whether an open request has been screened.
type RequestState string

// A raised request can be denied, but only a pending one can be allowed.
const (
	StateRaised  RequestState = "raised"
	StatePending RequestState = "pending"
)

// EventsQuery is the body of VerbEvents.
type EventsQuery struct {
	After uint64 `json:"after,omitempty"`
	// Limit is MaxPage by default, and at most.
	Limit uint `json:"limit,omitempty"`
}

// EventPage answers VerbEvents.
type EventPage struct {
	Events []Event `json:"events"`
	// Seq is the family's last event. A page may end before it, to fit the answer.
	Seq uint64 `json:"seq"`
}

// ListQuery asks for one page of a list. A page may end early, after a second or to fit the
// server's max_payload.
type ListQuery struct {
	// Cursor is `next` from the page before.
	Cursor string `json:"cursor,omitempty"`
	// Limit is MaxPage by default, and at most.
	Limit uint `json:"limit,omitempty"`
}

// ThreadsQuery is the body of VerbThreads.
type ThreadsQuery struct {
	ListQuery
	// Status must be StatusArchived for archived threads to be listed, unless Node is set.
	Status Status `json:"status,omitempty"`
	// Agent is that of the root.
	Agent string `json:"agent,omitempty"`
	// Node narrows it to the families with a folder there, archived ones included.
	Node string `json:"node,omitempty"`
}

// ThreadPage answers VerbThreads, with the latest activity first.
type ThreadPage struct {
	Threads []Summary `json:"threads"`
	Next    string    `json:"next,omitempty"`
}

// RequestPage answers VerbRequests, in the order raised.
type RequestPage struct {
	Requests []Request `json:"requests"`
	Next     string    `json:"next,omitempty"`
}

// PageSize applies the default and the cap to a query's limit.
func PageSize(limit uint) int {
	if limit == 0 || limit > MaxPage {
		return MaxPage
	}
	return int(limit)
}

// SearchQuery is the body of VerbSearch. It finds the titles, messages and replies that have all the
// words of Text, which has no syntax. Case and accents are ignored, and the last word matches as a prefix.
// A reply is found while it is written, and counts as a new one after a tool call, a thought, or about
// 32 KiB. Archived threads are searched too, but not a reply that its agent took back.
type SearchQuery struct {
	ListQuery
	Text string `json:"text"`
}

// Hit is a place in a conversation that has all the words.
type Hit struct {
	Thread Summary `json:"thread"`
	Child  string  `json:"child,omitempty"`
	// Seq is the event at which the passage begins.
	Seq     uint64 `json:"seq"`
	Excerpt string `json:"excerpt"`
}

// SearchPage answers VerbSearch, latest first.
type SearchPage struct {
	Hits []Hit  `json:"hits"`
	Next string `json:"next,omitempty"`
}

// UsageQuery is the body of VerbUsage. It covers the runs that were dispatched in that time.
// What an agent reports between two runs counts for the earlier. With no times, the answer is the
// sum of the threads' own usage.
type UsageQuery struct {
	Since time.Time `json:"since,omitempty,omitzero"`
	Until time.Time `json:"until,omitempty,omitzero"`
}

// ProjectUsage answers VerbUsage.
type ProjectUsage struct {
	Usage
	// Agents has the same sums for each agent.
	Agents map[string]Usage `json:"agents"`
}
