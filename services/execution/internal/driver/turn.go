package driver

import (
	"cmp"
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

// prompter takes a turn through its steps, from the prompt to the reply.
type prompter struct {
	link         *link
	out          *output
	turns        *turns
	settings     *settings
	requests     *requests
	subagents    *subagents
	model        *modelMonitor
	conversation *conversation
	background   *background
	denials      *denialTeller

	// notices are those of the launch. They wait for the first prompt, as dispatch keeps none from before it.
	notices []string
	// running is set while the agent says that it is at work.
	running bool
}

func (p *prompter) startRun(m *contracts.Message, content []acp.ContentBlock) *turn {
	prompted := m == nil || !m.Unprompted
	t := p.turns.beginRun(prompted)
	if prompted {
		t.next = &prompt{m, content}
	}
	if t.step == noStep {
		p.proceed(t)
	}
	return t
}

// proceed begins the next step of the run's turn, or gives its reply.
func (p *prompter) proceed(t *turn) {
	switch {
	case p.link.cancelled:
	case p.link.abandoned && t.next != nil:
		return // The run fails, and its message goes back.
	case t.next != nil:
		if t.last.Err != nil { // The prompt's outcome will be the run's, so this one would be lost.
			p.turns.notice("The turn that the agent began by itself has failed: %v", t.last.Err)
		}
		content := t.next.content
		t.next = nil
		err := p.settings.admit(content)
		if err == nil {
			t.silent = true
			p.write(t, content)
			return
		}
		t.last = Reply{Err: err}
	default:
		if reasons := p.denials.followUp(t); reasons != nil {
			p.write(t, reasons)
			return
		}
	}
	t.reply = new(t.last)
	close(t.replied)
	t.settleIfDone()
}

// write is the only way for a prompt to reach the agent.
func (p *prompter) write(t *turn, content []acp.ContentBlock) {
	for _, text := range p.notices {
		p.turns.notice("%s", text)
	}
	p.notices = nil
	p.beginStep(t, promptStep)
	p.link.sendPrompt(p.conversation.beginPrompt(content), func(result json.RawMessage, err error) {
		reply := p.model.endPrompt(lenient[acp.PromptResponse](result), err)
		p.conversation.endPrompt(reply, p.model.step.called)
		p.endStep(t, reply)
	})
}

func (p *prompter) beginStep(t *turn, s step) {
	t.step, t.midMessage = s, false
	t.denials.step = stepDenials{}
	p.model.beginStep()
}

func (p *prompter) endStep(t *turn, reply Reply) {
	if t.denials.step.denied && reply.StopReason == string(acp.StopReasonCancelled) {
		// It is how some agents obey a denial.
		reply.StopReason, t.denials.step.aborted = string(acp.StopReasonEndTurn), true
	}
	t.step, t.last = noStep, reply
	if t == p.turns.run {
		p.proceed(t)
	}
}

// speakerOf returns whose a message is, which may begin a subagent or a turn of the agent's
// own. Acts is set for a new call or a request. It returns nil for what is no one's, such
// as the main agent's words between turns.
func (p *prompter) speakerOf(o origin, acts bool) *speaker {
	if !p.link.isOpen() {
		return nil
	}
	if sub := p.subagents.find(o); sub != nil {
		return p.subagents.hear(sub, acts)
	}
	if owner, _ := p.subagents.ownerOf(o.call); owner == nil && (acts || o.speaks) {
		p.wake()
	}
	if t := p.turns.current(); t != nil {
		return &t.speaker
	}
	return nil
}

// wake takes a sign that the model is at work. If no step explains that, the agent has
// begun one by itself.
func (p *prompter) wake() {
	t := p.turns.current()
	if !p.running || p.link.isEnding() || t != nil && t.step != noStep {
		return
	}
	if p.turns.own == nil {
		p.requests.reportAll(true) // What the turn before has asked must not wait for the next run.
		p.turns.beginOwn()
	}
	p.beginStep(p.turns.own, ownStep)
	// Only after the turn is reported, so that the thread never seems to be done in between.
	p.background.forgetEnded()
}

// idle takes the agent's word that it has nothing more to do, and its stop reason if it gave one.
func (p *prompter) idle(stopReason string) {
	p.running = false
	if t := p.turns.current(); t != nil && t.step == ownStep {
		stopReason = cmp.Or(stopReason, string(acp.StopReasonEndTurn))
		p.endStep(t, Reply{StopReason: stopReason, Err: p.model.endOwnStep()})
	}
}

// startQwenTurn takes Qwen Code's word that it begins a turn. If that is a request, with
// an id, it can be told to wait until a prompt that is on its way has been answered.
func (p *prompter) startQwenTurn(id json.RawMessage) {
	accepted := id == nil || !p.turns.inPrompt()
	if id != nil {
		p.link.Respond(id, map[string]bool{"accepted": accepted})
	}
	if accepted && p.link.isOpen() {
		p.running = true
		p.wake()
	}
}

func (p *prompter) steer(m contracts.Message, content []acp.ContentBlock) {
	t, s := p.turns.run, &steer{message: m}
	t.steers = append(t.steers, s)
	if t.step != promptStep || p.settings.admit(content) != nil {
		s.answered, s.declined = true, true
		p.returnSteers(t)
		return
	}
	p.link.sendSteer(content, func(declined bool) {
		s.answered, s.declined = true, declined
		if t == p.turns.run {
			p.returnSteers(t)
			t.settleIfDone()
		}
	})
}

// returnSteers gives declined messages back in the order that they came, however
// the agent orders its answers. Once the turn is over, it waits for none.
func (p *prompter) returnSteers(t *turn) {
	for ; len(t.steers) > 0 && (t.steers[0].answered || t != p.turns.run); t.steers = t.steers[1:] {
		if s := t.steers[0]; s.declined {
			p.out.putNow(wire.Item{Declined: &s.message})
		}
	}
}

func (p *prompter) cancel() {
	p.out.release()
	p.requests.reportAll(true)
	p.link.cancelled = true
	if len(p.subagents.speakers()) > 0 {
		// In this order: Gemini forgets a turn whose request is refused before the cancel.
		p.link.sendCancel()
		p.requests.each(nil, p.requests.cancel)
	}
}

func (p *prompter) abandon() {
	p.link.abandoned = true
	p.out.release()
}

func (p *prompter) endRun() *Reply {
	if own := p.turns.own; own != nil && own.step == ownStep && p.link.isEnding() {
		own.step = noStep
		p.model.cutShort()
	}
	t := p.turns.run
	if t == nil {
		p.model.endBetweenTurns()
		return nil
	}
	p.warnOfUnread(t)
	if t.reply == nil {
		p.model.cutShort()
	}
	p.requests.reportAll(true)
	p.requests.each(&t.speaker, p.requests.cancel)
	p.turns.run = nil
	if t.next != nil && t.next.message != nil {
		p.out.putNow(wire.Item{Declined: t.next.message})
	}
	p.returnSteers(t)
	return t.reply
}

// warnOfUnread tells of a message that was sent, and that the agent may never have read.
func (p *prompter) warnOfUnread(t *turn) {
	const unread = "which may be unread and is not sent again"
	if i := slices.IndexFunc(t.steers, func(s *steer) bool { return !s.answered }); i >= 0 {
		err := fmt.Errorf("it never said whether it took message %s, %s", t.steers[i].message.ID, unread)
		p.out.putNow(notice(fmt.Sprintf("The agent's turn is over, and %v.", err)))
		if t.reply != nil && t.reply.Err == nil {
			t.reply.Err = err
		}
	}
	// A node that thaws can write a prompt to an agent that its shim has killed meanwhile.
	// The run then ends as it was ordered to, with no error that could say this.
	if t.reply == nil && t.silent && p.link.cancelled {
		p.out.putNow(notice("The agent gave no sign of life after its last message, " + unread + "."))
	}
}
