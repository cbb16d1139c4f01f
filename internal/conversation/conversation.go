// Package conversation folds a family's events into a conversation.
//
// A Fold takes one event at a time and returns an Item: what the event adds, together
// with what earlier events say about it, such as the call that a result belongs to.
// Item.Notice has the words for everything that is not someone's own text. The terminal,
// the console, the search index and an agent's transcript only lay items out.
package conversation

import (
	"cmp"
	"maps"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
)

// Item is what one event does to the conversation of its thread.
type Item struct {
	contracts.Event
	// Draft takes effect before Part.
	Draft Draft
	// Part is nil if the event has at most a Notice.
	Part Part
}

// Draft says what becomes of the message that the thread's agent is writing.
type Draft int

const (
	// DraftGoesOn leaves the message open. A steer or a notice can come in the middle of a word.
	DraftGoesOn Draft = iota
	// DraftEnds makes the message final.
	DraftEnds
	// DraftRetracted strikes out all of the message, as when the agent retries after an error.
	DraftRetracted
)

// Part is a Title, Message, Text, Call, Request, RunEnd, Files, Reset or Unwalled.
type Part interface{ part() }

func (Title) part()    {}
func (Message) part()  {}
func (Text) part()     {}
func (Call) part()     {}
func (Request) part()  {}
func (RunEnd) part()   {}
func (Files) part()    {}
func (Reset) part()    {}
func (Unwalled) part() {}

// Title names the thread. Unless it is the First, it replaces another.
type Title struct {
	Text  string
	First bool
	// Forked is set if the thread begins with the conversation of another.
	Forked bool
}

// Message is a message to the agent that has reached a new stage.
type Message struct {
	contracts.Message
	Stage Stage
	// QueuedAt and Sender are the seq and the actor of the event that queued it.
	QueuedAt uint64
	Sender   string
	// Reworded is set once a person has edited Belay's word to go on after a usage limit.
	Reworded bool
}

// Stage is what has just happened to a message.
type Stage int

// The stages. A Returned message was delivered but never read: it leaves the
// conversation, and is in the queue again.
const (
	Queued Stage = iota
	Edited
	Removed
	Delivered
	Returned
)

// Text is a piece of a stream of text, cut anywhere.
type Text struct {
	Stream Stream
	Text   string
	// Command is set on the first piece of a setup command's output.
	Command string
	// InCall is set while one of the thread's calls is open. A reply is then the
	// command's output, as the shell agent gives it, which no retry takes back.
	InCall bool
	// Concurrent is set while some other child is at work, whose pieces may come in between.
	Concurrent bool
}

// Stream is a kind of text.
type Stream string

// The streams.
const (
	Reply   Stream = "reply"
	Thought Stream = "thought"
	Setup   Stream = "setup"
)

// Call is a tool call as last described. If that was before the fold began, it has only its id.
type Call struct {
	contracts.ToolCall
	// First is set for the item that announces the call, and Result for the one that ends it.
	First  bool
	Result *contracts.ToolEnded
	// Revealed is set for the item that first has the command or the paths of a call that began without.
	Revealed bool
	// Proposal comes with the result of a call that had a plan, unless a request has shown that.
	Proposal *contracts.Action
}

// Request is a question that now waits for people, or with Settled, one that has its outcome.
type Request struct {
	contracts.Ask
	Settled *contracts.RequestSettled
}

// RunEnd ends a run.
type RunEnd struct {
	// Figures is the checkpoint whose counts of files and lines are the run's, if there is one.
	Figures *contracts.CheckpointTaken
	// Unheard is set if the model never got the run's message.
	Unheard bool
}

// Files is a step in the history of the workspace. The event has its details.
type Files string

// The steps.
const (
	Prepared Files = "prepared"
	// Saved is a checkpoint with changes that no run made.
	Saved   Files = "saved"
	Rewound Files = "rewound"
	// Patch is the diff in a task's result.
	Patch Files = "patch"
)

// Reset says that the agent has forgotten all that came before.
type Reset struct{}

// Unwalled is an environment that lacks a wall, unless the family's last one lacked the same.
type Unwalled struct{ contracts.Sandbox }

// Fold follows a family's events in order. It may begin anywhere and may miss some, as
// the reader of one child does: its items then lack what those events had. It keeps
// only what is still open, and a little for each child. Its zero value is ready.
type Fold struct {
	threads  map[string]*thread
	children Children
	seq      uint64
	// unwalled is that of the last environment.
	unwalled string
}

// thread is what is open in the root or in one child.
type thread struct {
	// A delivered message stays in messages until its run ends, as it may be returned.
	messages map[string]Message
	calls    map[string]contracts.ToolCall
	asks     map[string]contracts.Ask
	// planning is the last call with a plan, and askedPlan the last plan that a request had.
	planning  contracts.ToolCall
	askedPlan string
	checkpoints
}

// Add takes the next event.
func (f *Fold) Add(e contracts.Event) Item {
	if f.threads == nil {
		f.threads, f.children = map[string]*thread{}, Children{}
	}
	if f.threads[e.Child] == nil {
		f.threads[e.Child] = &thread{
			messages: map[string]Message{}, calls: map[string]contracts.ToolCall{}, asks: map[string]contracts.Ask{},
			checkpoints: checkpoints{numbers: map[string]uint64{"": 0}},
		}
	}
	if e.Seq != f.seq+1 { // Among the events that were missed, there may be checkpoints.
		for _, t := range f.threads {
			t.counting = false
		}
	}
	f.seq = e.Seq
	f.children.See(e)
	return Item{Event: e, Draft: draftAfter(e), Part: f.partOf(f.threads[e.Child], e)}
}

// draftAfter agrees with contracts.Words, which keeps a message as one string.
func draftAfter(e contracts.Event) Draft {
	switch d := e.Data.(type) {
	case *contracts.AgentText:
		if d.Replaces {
			return DraftRetracted
		}
		if d.Begins {
			return DraftEnds
		}
	case *contracts.ToolStarted, *contracts.RunDispatched, *contracts.RunEnded, *contracts.ChildEnded:
		return DraftEnds
	}
	return DraftGoesOn
}

func (f *Fold) partOf(t *thread, e contracts.Event) Part {
	switch d := e.Data.(type) {
	case *contracts.ThreadCreated:
		return Title{Text: d.Title, First: true, Forked: d.Fork != nil}
	case *contracts.ThreadTitled:
		return Title{Text: d.Title}
	case *contracts.ChildCreated:
		return Title{Text: d.Title, First: true}
	case *contracts.ChildEnded:
		if d.Diff != nil {
			return Patch
		}

	case *contracts.MessageQueued:
		t.messages[d.ID] = Message{QueuedAt: e.Seq, Sender: e.Actor}
		return t.advance(d.Message, Queued)
	case *contracts.MessageEdited:
		return t.advance(d.Message, Edited)
	case *contracts.MessageDelivered:
		return t.advance(d.Message, Delivered)
	case *contracts.MessageReturned:
		return t.advance(d.Message, Returned)
	case *contracts.MessageRemoved:
		defer delete(t.messages, d.ID)
		return t.advance(d.Message, Removed)

	case *contracts.AgentText:
		return f.text(e, Text{Stream: Reply, Text: d.Text})
	case *contracts.AgentThought:
		return f.text(e, Text{Stream: Thought, Text: d.Text})
	case *contracts.SetupOutput:
		return f.text(e, Text{Stream: Setup, Text: d.Text, Command: d.Command})

	case *contracts.ToolStarted:
		t.describe(d.ToolCall)
		return Call{ToolCall: d.ToolCall, First: true}
	case *contracts.ToolUpdated:
		before := t.calls[d.Call]
		t.describe(d.ToolCall)
		return Call{ToolCall: d.ToolCall, Revealed: before.Command == "" && len(before.Paths) == 0 &&
			(d.Command != "" || len(d.Paths) > 0) && wording.Gist(d.Action) != wording.Gist(before.Action)}
	case *contracts.ToolEnded:
		return t.endCall(d)

	case *contracts.RequestRaised:
		t.asks[d.ID] = d.Ask
	case *contracts.RequestPending:
		t.askedPlan = cmp.Or(d.Plan, t.askedPlan)
		return Request{Ask: d.Ask}
	case *contracts.RequestSettled:
		defer delete(t.asks, d.Request)
		return Request{Ask: t.asks[d.Request], Settled: d}

	case *contracts.EnvironmentReady:
		known := f.unwalled
		f.unwalled = d.Unwalled
		if d.Unwalled != "" && d.Unwalled != known {
			return Unwalled{d.Sandbox}
		}
	case *contracts.RunStarted:
		t.taken, t.counting = 0, true
	case *contracts.RunEnded:
		maps.DeleteFunc(t.messages, func(_ string, m Message) bool { return m.Stage == Delivered })
		unheard := d.Cause == contracts.CauseUnsupported || d.Cause == contracts.CauseBarred
		return RunEnd{Figures: t.endRun(d.Changes), Unheard: unheard}
	case *contracts.SessionChanged:
		if d.Cleared {
			return Reset{}
		}
	case *contracts.WorkspacePrepared:
		t.note(d.Checkpoint)
		if d.Checkpoint != (contracts.Checkpoint{}) {
			return Prepared
		}
	case *contracts.CheckpointTaken:
		f.countCheckpoint(t, d)
		if d.Files > 0 && (d.Found || e.Run == "") {
			return Saved
		}
	case *contracts.ThreadRewound:
		t.note(d.Checkpoint)
		return Rewound
	}
	return nil
}

func (f *Fold) text(e contracts.Event, piece Text) Text {
	piece.InCall = len(f.threads[e.Child].calls) > 0
	piece.Concurrent = f.children.atWorkBesides(e.Child)
	return piece
}

func (t *thread) advance(now contracts.Message, stage Stage) Message {
	m := t.messages[now.ID]
	m.Stage = stage
	m.Reworded = m.Reworded || stage == Edited && now.Continues != ""
	t.messages[now.ID] = m // Without its text, which each event brings anew.
	m.Message = now
	return m
}

func (t *thread) describe(call contracts.ToolCall) {
	t.calls[call.Call] = call
	if call.Plan != "" {
		t.planning = call
	}
}

func (t *thread) endCall(result *contracts.ToolEnded) Call {
	call := Call{ToolCall: t.calls[result.Call], Result: result}
	call.Call = result.Call
	delete(t.calls, result.Call)
	if p := t.planning; p.Call == result.Call && p.Plan != "" && p.Plan != t.askedPlan {
		call.Proposal = new(p.Action)
	}
	return call
}

// Children says who is who among a family's children, by id.
type Children map[string]contracts.Child

// ChildrenOf starts from a thread's state.
func ChildrenOf(children []contracts.Child) Children {
	all := Children{}
	for _, c := range children {
		all[c.Child] = c
	}
	return all
}

// See keeps each child's place and outcome up to date.
func (all Children) See(e contracts.Event) {
	c := all[e.Child]
	switch d := e.Data.(type) {
	case *contracts.ChildCreated:
		c = contracts.Child{Child: e.Child, Parent: d.Parent, Kind: d.Kind, Title: d.Title, Agent: d.Agent}
	case *contracts.ChildResumed:
		c.Outcome = ""
	case *contracts.ChildEnded:
		c.Outcome = d.Outcome
	default:
		return
	}
	all[e.Child] = c
}

// Within reports whether child is top or under it. The root's id is empty.
func (all Children) Within(child, top string) bool {
	for child != top && child != "" {
		child = all[child].Parent
	}
	return child == top
}

func (all Children) atWorkBesides(child string) bool {
	for id, c := range all {
		if c.Outcome == "" && id != child {
			return true
		}
	}
	return false
}

// Asker is a clause that says which child asks, or nothing for the root.
func (all Children) Asker(child string) string {
	if child == "" {
		return ""
	}
	c := all[child]
	return ", for " + wording.Noun(c.Kind) + " " + child + wording.About(c.Agent, c.Title)
}

// Redacts reports whether an event erases texts of earlier ones. A reader that still shows
// or stores those must drop them, and fold the events again.
func Redacts(e contracts.Event) bool {
	_, is := e.Data.(*contracts.ThreadRedacted)
	return is
}

// recentCheckpoints is how far back the numbers of checkpoints are kept. Only the last
// and the one before it are ever looked up.
const recentCheckpoints = 16

// checkpoints finds the files and lines that the diff of each of a thread's runs has.
// It reads no checkpoint, so it cannot always tell.
type checkpoints struct {
	// numbers has the Number of each checkpoint that was named, by commit.
	numbers map[string]uint64
	last    *contracts.CheckpointTaken
	// taken counts the family's checkpoints since the run's changes began. It means
	// something only while counting is set: no event since then was missed.
	taken    int
	counting bool
}

func (f *Fold) countCheckpoint(t *thread, taken *contracts.CheckpointTaken) {
	// A node repeats a checkpoint to say that the folder has nothing more.
	if number, known := t.numbers[taken.Commit]; known && number == taken.Number {
		return
	}
	t.note(taken.Checkpoint)
	t.last = taken
	for _, other := range f.threads {
		other.taken++
	}
	if taken.Found {
		t.taken = 0
	}
}

func (t *checkpoints) note(c contracts.Checkpoint) {
	maps.DeleteFunc(t.numbers, func(_ string, number uint64) bool { return number+recentCheckpoints < c.Number })
	t.numbers[c.Commit] = c.Number
}

// endRun returns the checkpoint that is all of a run's changes, if there is one. The
// figures of several do not add up, as two can change the same line.
func (t *checkpoints) endRun(changes *contracts.Changes) *contracts.CheckpointTaken {
	counted := t.counting && t.taken == 1
	t.counting = false
	if changes == nil {
		return nil
	}
	from, known := t.numbers[changes.From]
	t.note(changes.Checkpoint)
	isLast := t.last != nil && !t.last.Found && t.last.Checkpoint == changes.Checkpoint
	if isLast && !changes.Empty() && (counted || known && from+1 == changes.Number) {
		return t.last
	}
	return nil
}
