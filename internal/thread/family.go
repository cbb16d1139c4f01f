package thread

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// StateVersion changes whenever a stored Family could differ from one rebuilt
// from its journal. Stored copies of another version are thrown away.
const StateVersion = 15

// Family is the state of one journal. Its fields are exported to be stored, not
// to be changed.
type Family struct {
	Ref       contracts.Ref
	Seq       uint64
	CreatedAt time.Time
	UpdatedAt time.Time
	// ActiveAt is UpdatedAt but for refusals, saves, idle Stops, and all that an archived family does.
	ActiveAt time.Time

	Archived bool
	// Deleting is a delete that waits for the family's agents to end.
	Deleting *Deletion
	// Deleted leaves nothing but the Tombstone.
	Deleted   bool
	Tombstone contracts.ThreadDeleted

	// Threads starts with the root. It is empty until the first message.
	Threads []*Thread
	// Requests are the open ones, in the order raised.
	Requests []Request
	// Settled are the latest outcomes, to tell a late answer what it missed.
	Settled []contracts.RequestSettled
	// Hosts are the outcomes that hold for further connections, oldest first.
	Hosts []HostWord
	// Stops are the unsettled ones.
	Stops     []Stop
	Schedules []Schedule
	Outcomes  Outcomes

	// Rewinds are those that have happened, in order, and Rewinding one that is pending.
	Rewinds   []Rewound
	Rewinding *Rewinding
	// RewoundTo is where the latest rewind led, until the root's next run has ended.
	RewoundTo *Point

	// Redacting is a redaction that is pending.
	Redacting *contracts.Redaction
	// Redacted are those that have ended.
	Redacted  []contracts.Redaction
	Footprint Footprint

	Limits contracts.Limits
	Spent  Spent
	Usage  contracts.Usage

	// Era counts the losses of commits, and the restores. Strays and Untold are those
	// of the latest loss, until its notice.
	Era    uint64
	Strays []wire.Stray
	Untold bool

	// The last numbers given out.
	Runs, Epochs, Asks, RewindsAsked, Redactions uint64
}

// New returns the state of a family with an empty journal.
func New(ref contracts.Ref) *Family { return &Family{Ref: ref} }

// Exists reports whether the root thread has been created, and not deleted.
func (f *Family) Exists() bool { return len(f.Threads) > 0 }

// thread returns nil for a child that the family does not have.
func (f *Family) thread(child string) *Thread {
	n := 0
	if child != "" {
		n, _ = strconv.Atoi(strings.TrimPrefix(child, childPrefix))
	}
	if n < 0 || n >= len(f.Threads) || f.Threads[n].Child != child {
		return nil
	}
	return f.Threads[n]
}

func find[T any](items []T, match func(*T) bool) *T {
	for i := range items {
		if match(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

// including returns list with item in it.
func including[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// clone copies everything that apply changes in place.
func (f *Family) clone() *Family {
	next := *f
	next.Requests = slices.Clone(f.Requests)
	next.Settled = slices.Clone(f.Settled)
	next.Hosts = slices.Clone(f.Hosts)
	next.Schedules = slices.Clone(f.Schedules)
	next.Outcomes.Open = slices.Clone(f.Outcomes.Open)
	next.Stops = slices.Clone(f.Stops)
	for i := range next.Stops {
		next.Stops[i].Epochs = slices.Clone(next.Stops[i].Epochs)
	}
	next.Threads = slices.Clone(f.Threads)
	for i, old := range f.Threads {
		t := *old
		t.Queue, t.Carried, t.Calls = slices.Clone(t.Queue), slices.Clone(t.Carried), slices.Clone(t.Calls)
		t.Files.Left = slices.Clone(t.Files.Left)
		if t.Run != nil {
			t.Run = new(*t.Run)
			t.Run.Calls, t.Run.Awaits = slices.Clone(t.Run.Calls), slices.Clone(t.Run.Awaits)
		}
		if t.Env != nil {
			t.Env = new(*t.Env)
			t.Env.Pending = slices.Clone(t.Env.Pending)
		}
		next.Threads[i] = &t
	}
	return &next
}

// Thread is one conversation.
type Thread struct {
	// Child is empty for the root.
	Child string
	ChildState
	// Children are places in Family.Threads.
	Children []int
	Setup    contracts.Setup
	Plan     bool
	// Approvals is only the root's, which counts for all its family.
	Approvals contracts.Approvals
	// Sandbox is that of the latest environment that was ready.
	Sandbox *contracts.Sandbox
	// Worked are the settings of the last run that the agent took.
	Worked       contracts.Settings
	PriorSession PriorSession
	// Untitled is set if the agent may give the thread its title.
	Untitled bool
	Offer    *contracts.Offer
	Tools    []contracts.Tool
	// Owner is the thread whose workspace it works in. Only an owner has Files.
	Owner string
	Files Files
	// Node has the thread's workspace and the agent's session.
	Node      string
	Workspace string
	Session   string
	// Saved is the latest copy of the session, while that has the whole conversation.
	Saved *contracts.SavedSession
	// History is the last event of the last run that reached the agent.
	History uint64
	// Inherited is the object with the conversation that a fork began with.
	Inherited string
	// Cost is the latest total that the agent gave for its session.
	Cost float64
	// Tokens are those that it has reported for that session.
	Tokens contracts.Usage
	// Cause is that of the latest run, and Spawn that of a child's work for its parent.
	Cause, Spawn Cause

	Queue    []Queued
	Held     bool
	LastHold Hold
	// Restored is set while the hold is that of a restore. Only a person's answer passes it.
	Restored bool
	// ResumesAt is set while the thread waits out the usage limit that ended the run
	// Interrupted. Resumes counts such waits in a row.
	ResumesAt   time.Time
	Interrupted string
	Resumes     int
	// Carried are outcomes that wait for the agent to come back from a pause.
	Carried []Carried
	// Unstarted is the message of the last run, if that was paused before its prompt.
	Unstarted string

	Run     *Run
	LastRun string
	LastEnd contracts.RunEnded
	Env     *Env
}

// Queued is a message that waits.
type Queued struct {
	contracts.Message
	Lane     contracts.Lane
	Returned bool
	// QueuedAt is zero once it has been moved or returned.
	QueuedAt time.Time
}

// Carried is an outcome that is kept over a pause.
type Carried struct {
	wire.Outcome
	// Stalled is set if a run failed before the agent was told, or if no person decided
	// it after a restore. The next attempt then waits for the hold to be released.
	Stalled bool
}

func (t *Thread) inDir() bool { return t.Setup.Workspace.Dir != "" }

// retell drops the agent's session, which knows of files or turns that are gone. The
// next agent gets the conversation up to the event seq as a transcript.
func (t *Thread) retell(seq uint64) {
	t.Session, t.Saved, t.PriorSession = "", nil, PriorSession{}
	if t.History > 0 {
		t.History = seq
	}
}

func (t *Thread) queued(id string) *Queued {
	return find(t.Queue, func(q *Queued) bool { return q.ID == id })
}

// starts reports whether a run is on its way to deliver the message id.
func (t *Thread) starts(id string) bool {
	return t.Run != nil && t.Run.Phase < Prompted && t.Run.Message == id
}

func (t *Thread) claimed() bool { return t.Run != nil && t.Run.Phase >= Claimed }

func (t *Thread) prompted() bool { return t.Run != nil && t.Run.Phase == Prompted }

// gotPrompt reports whether the agent is known to have been given the run's prompt.
func (t *Thread) gotPrompt() bool {
	return t.prompted() && !slices.ContainsFunc(t.Env.Pending, wire.Order.Opens)
}

// mayHaveGotPrompt is also true if the node was lost before it could say.
func (t *Thread) mayHaveGotPrompt() bool { return t.gotPrompt() || t.prompted() && t.quarantined() }

// calls returns the open calls of a run or, without one, of t's life as a native child.
func (t *Thread) calls(run string) *[]Call {
	if run == "" {
		return &t.Calls
	}
	return &t.Run.Calls
}

func (t *Thread) call(run, id string) *Call {
	return find(*t.calls(run), func(c *Call) bool { return c.ID == id })
}

// The prefixes of the ids that a family counts out.
const (
	runPrefix       = "r"
	requestPrefix   = "q"
	rewindPrefix    = "w"
	redactionPrefix = "x"
)

func numbered(prefix string, n uint64) string { return prefix + strconv.FormatUint(n, 10) }

// givenOut reports whether id is among the first count ids with the prefix.
func givenOut(id, prefix string, count uint64) bool {
	n := numberOf(id, prefix)
	return n >= 1 && n <= count && id == numbered(prefix, n)
}

func numberOf(id, prefix string) uint64 {
	n, _ := strconv.ParseUint(id[min(len(id), len(prefix)):], 10, 64)
	return n
}
