package driver

import (
	"encoding/json"
	"fmt"
	"slices"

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
	voice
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
	reply   *Reply
	replied chan struct{}
	settled chan struct{}
}

// step is what the agent is working on.
type step int

const (
	noStep step = iota
	ownStep
	promptStep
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

func newTurn() *turn {
	return &turn{
		voice: voice{calls: calls{}}, last: Reply{StopReason: string(acp.StopReasonEndTurn)},
		replied: make(chan struct{}), settled: make(chan struct{}),
	}
}

// Prompt starts a run's turn with the content of a message, or of a continuation if
// m is nil. If the agent has begun a turn by itself, the run takes that first, and an
// Unprompted message asks for no more.
//
// The first channel is closed when the agent has replied. The second is closed when
// it has also answered every steer.
func (a *Agent) Prompt(m *contracts.Message, content []acp.ContentBlock) (replied, settled <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	prompted := m == nil || !m.Unprompted
	t := a.takeOwnTurn(prompted)
	if a.turn = t; prompted {
		t.next = &prompt{m, content}
	}
	if t.step == noStep {
		a.proceed(t)
	}
	return t.replied, t.settled
}

// proceed begins the next step of the run's turn, or gives its reply.
func (a *Agent) proceed(t *turn) {
	switch {
	case a.cancelled:
	case a.abandoned && t.next != nil:
		return // The run fails, and its message goes back.
	case t.next != nil:
		if t.last.Err != nil { // The prompt's outcome will be the run's.
			a.notice("The turn that the agent began by itself has failed: %v", t.last.Err)
		}
		content := t.next.content
		t.next = nil
		err := a.offers.bars(content)
		if err == nil {
			t.silent = true
			a.write(t, content)
			return
		}
		t.last = Reply{Err: err}
	case a.followUp(t):
		return
	}
	t.reply = new(t.last)
	close(t.replied)
	t.settleIfDone()
}

// write is the only way for a prompt to reach the agent.
func (a *Agent) write(t *turn, content []acp.ContentBlock) {
	for _, text := range a.launch.Notices { // Dispatch keeps no notice from before the first prompt.
		a.notice("%s", text)
	}
	a.launch.Notices = nil
	a.beginStep(t, promptStep)
	a.activity.prompted(content)
	content = a.gauge.forgotten.remind(a, content)
	a.conn.Go(acp.AgentMethodSessionPrompt, acp.PromptRequest{SessionId: a.session, Prompt: a.adapt(content)}, func(result json.RawMessage, err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.endStep(t, a.gauge.end(a, result, err))
	})
}

func (a *Agent) beginStep(t *turn, s step) {
	t.step = s
	t.speech.endMessage()
	t.denials.beginStep()
	a.gauge.begin(a)
}

func (a *Agent) endStep(t *turn, reply Reply) {
	if t.denials.denied && reply.StopReason == string(acp.StopReasonCancelled) {
		// It is how some agents obey a denial.
		reply.StopReason, t.denials.aborted = string(acp.StopReasonEndTurn), true
	}
	if t.step, t.last = noStep, reply; t == a.turn {
		a.proceed(t)
	}
}

// adapt spells files out as text for an agent that cannot take them beside images.
func (a *Agent) adapt(content []acp.ContentBlock) []acp.ContentBlock {
	if !a.launch.FilesHideImages || !slices.ContainsFunc(content, func(c acp.ContentBlock) bool { return c.Image != nil }) {
		return content
	}
	for i, c := range content {
		switch {
		case c.ResourceLink != nil:
			content[i] = acp.TextBlock("\nAttached file: " + c.ResourceLink.Uri + "\n")
		case c.Resource != nil:
			content[i] = acp.TextBlock("\nAttached file: " + c.Resource.Resource.TextResourceContents.Uri + "\n" + textOf(c))
		}
	}
	return content
}

func (t *turn) settleIfDone() {
	if t.reply != nil && len(t.steers) == 0 {
		close(t.settled)
	}
}

// Steer offers a message to the turn. If the agent does not take it, the sink
// gets it back. Only a prompt can be steered, and not with a barred command.
func (a *Agent) Steer(m contracts.Message, content []acp.ContentBlock) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t, s := a.turn, &steer{message: m}
	if t.steers = append(t.steers, s); t.step != promptStep || a.offers.bars(content) != nil {
		s.answered, s.declined = true, true
		a.returnSteers(t)
		return
	}
	a.inject(content, func(declined bool) {
		if s.answered, s.declined = true, declined; a.turn == t {
			a.returnSteers(t)
			t.settleIfDone()
		}
	})
}

// inject sends a steer, and calls answered with the lock held.
func (a *Agent) inject(content []acp.ContentBlock, answered func(declined bool)) {
	params := map[string]any{
		"sessionId": a.session, "prompt": a.adapt(content),
		// Otherwise a steer that comes too late starts a turn that nobody owns.
		"_meta": map[string]any{"steering": map[string]any{"idleBehavior": "promptRequired"}},
	}
	a.conn.Go("_session/steering", params, func(result json.RawMessage, err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		var response struct{ Outcome string }
		_ = json.Unmarshal(result, &response) // Only a clear no is safe to send again.
		answered(err != nil || response.Outcome == "promptRequired" || response.Outcome == "failed")
	})
}

// returnSteers gives declined messages back in the order that they came, however
// the agent orders its answers. Once the turn is over, it waits for none.
func (a *Agent) returnSteers(t *turn) {
	for ; len(t.steers) > 0 && (t.steers[0].answered || a.turn != t); t.steers = t.steers[1:] {
		if s := t.steers[0]; s.declined {
			a.sink.pass(wire.Item{Declined: &s.message})
		}
	}
}

// Cancel asks the agent to end its turn and its subagents. It begins the teardown,
// so no further prompt is written.
func (a *Agent) Cancel() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sink.release()
	a.reportAll(true)
	if a.cancelled = true; len(a.voices()) == 0 {
		return
	}
	// In this order: Gemini forgets a turn whose request is refused before the cancel.
	a.conn.Notify(acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: a.session})
	a.cancelWaits(nil)
}

// EndTurn stops taking the agent's output, and returns its reply if it gave one.
// A steer that it never answered makes that a failure, since it may be unread.
func (a *Agent) EndTurn() *Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	if own := a.own; own != nil && own.step == ownStep && (a.cancelled || a.abandoned) {
		own.step = noStep
		a.gauge.abandon(a)
	}
	a.gauge.leave(a)
	t := a.turn
	if t == nil {
		return nil
	}
	if i := slices.IndexFunc(t.steers, func(s *steer) bool { return !s.answered }); i >= 0 {
		unread := fmt.Errorf("it never said whether it took message %s, which may be unread and is not sent again", t.steers[i].message.ID)
		a.sink.pass(wire.Item{Notice: &contracts.AgentNotice{Text: fmt.Sprintf("The agent's turn is over, and %v.", unread)}})
		if t.reply != nil && t.reply.Err == nil {
			t.reply.Err = unread
		}
	}
	// A node that thaws can write a prompt to an agent that its shim has killed meanwhile.
	// The run then ends as it was ordered to, with no error that could say this.
	if t.reply == nil && t.silent && a.cancelled {
		a.sink.pass(wire.Item{Notice: &contracts.AgentNotice{Text: "The agent gave no sign of life after its last message, which may be unread and is not sent again."}})
	}
	if t.reply == nil {
		a.gauge.abandon(a)
	}
	a.reportAll(true)
	a.cancelWaits(&t.voice)
	a.turn = nil
	if t.next != nil && t.next.message != nil {
		a.sink.pass(wire.Item{Declined: t.next.message})
	}
	a.returnSteers(t)
	return t.reply
}
