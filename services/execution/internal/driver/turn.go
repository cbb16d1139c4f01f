package driver

import (
	"cmp"
	"fmt"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// turn is all that the agent does for one run. It lasts until EndTurn, which may be
// well after the reply: in a teardown, the agent's output counts to its end.
//
// It is made of steps, one at a time: what the agent began by itself, then the run's
// prompt, then the prompts that give the reasons for denials. Most have only the second.
type turn struct {
	speaker
	step step
	// last is how the latest step ended.
	last Reply
	// next is the run's prompt, until it is written.
	next *prompt
	// silent is set from then until the agent sends anything.
	silent  bool
	denials denials
	// steers starts with the first that the agent has yet to take or decline.
	steers []*steer
	// reply is set when the last step has ended.
	reply            *Reply
	replied, settled chan struct{}
}

// step is what the agent is working on.
type step int

const (
	noStep     step = iota
	ownStep         // work that the agent began by itself
	promptStep      // a prompt of Belay's
)

type prompt struct {
	// message is nil for a continuation.
	message *contracts.Message
	content []acp.ContentBlock
}

type steer struct {
	message            contracts.Message
	answered, declined bool
}

// Reply is how the agent ended a turn.
type Reply struct {
	StopReason string
	Err        error
}

func (t *turn) settleIfDone() {
	if t.reply != nil && len(t.steers) == 0 {
		close(t.settled)
	}
}

// turns holds the turns in progress. While there is none, only subagents are heard.
//
// An agent can begin a turn by itself, as Claude does when a background command ends.
// Dispatch is told, and queues a message for it. Until a run takes the turn, all that
// the agent says and asks in it is held in the output.
//
// ACP has no word for the end of such a turn, and a run needs one. So only an agent
// that says when it is at work has them. What any other says between turns is dropped.
type turns struct {
	out *output
	// run is the turn of the run in progress, and own one that no run has taken yet.
	run, own *turn
}

// current returns the turn that the main agent's output belongs to, or nil.
func (ts *turns) current() *turn { return cmp.Or(ts.own, ts.run) }

func (ts *turns) newTurn() *turn {
	return &turn{
		speaker: speaker{out: ts.out, calls: calls{}}, last: Reply{StopReason: string(acp.StopReasonEndTurn)},
		replied: make(chan struct{}), settled: make(chan struct{}),
	}
}

func (ts *turns) beginOwn() {
	ts.own = ts.newTurn()
	ts.out.putNow(wire.Item{Began: true})
	ts.out.hold()
	ts.out.signalChange()
}

// beginRun gives a run the turn that the agent has begun, or else a new one. Prompted
// is false for the run that dispatch has queued for the agent's turn. Any other joins it.
func (ts *turns) beginRun(prompted bool) *turn {
	if ts.own == nil {
		ts.run = ts.newTurn()
		return ts.run
	}
	ts.run, ts.own = ts.own, nil
	if prompted {
		ts.out.putNow(wire.Item{Joined: true})
	}
	ts.out.release()
	return ts.run
}

// inPrompt reports whether the agent has yet to answer a prompt.
func (ts *turns) inPrompt() bool { return ts.run != nil && ts.run.step == promptStep }

// awaitsCall reports whether the main agent waits for the result of a call.
func (ts *turns) awaitsCall() bool { return ts.current() != nil && ts.current().calls.anyPending() }

// notice adds a line to the timeline of the current turn, if there is one.
func (ts *turns) notice(format string, args ...any) {
	if t := ts.current(); t != nil {
		t.put(notice(fmt.Sprintf(format, args...)))
	}
}
