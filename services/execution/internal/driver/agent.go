// Package driver speaks the Agent Client Protocol (ACP) with one agent process, and
// turns what the agent says into report items.
//
// It decides nothing: it passes on prompts and answers, and evens out the ways in
// which agents differ, so that dispatch sees each call start once and end once.
//
// Agent routes each message to the part that it concerns. A part uses only those that
// are listed before it, and all of them run under the link's lock.
//
//	link           link.go        the connection, the lock, and whether the teardown has begun
//	output         output.go      the items on their way to the sink
//	speaker        output.go      the words and calls of the main agent, or of one subagent
//	turns          turn.go        the turn of the run, and one that the agent began by itself
//	workspace      workspace.go   what a call would do to the files, as people are shown it
//	explainer      failures.go    an agent's error in plain words, with a remedy
//	settings       settings.go    the model, effort, mode and commands
//	opener         session.go     the handshake, and opening or restoring the session
//	requests       requests.go    what the agent has asked, until it is answered
//	subagents      subagents.go   the agent's own subagents
//	callTracker    calls.go       tool calls, from start to end
//	meter          usage.go       tokens and cost
//	stallDetector  model.go       notices a model that keeps the agent waiting
//	modelMonitor   model.go       how each step has gone
//	conversation   session.go     which session a later process should restore
//	background     background.go  commands that outlast a turn
//	denialTeller   denials.go     tells the model why a call was denied
//	prompter       turn.go        takes a turn from its prompt to its reply
//	asker          requests.go    turns the agent's questions into requests
//
// codex.go has what several of them do for Codex alone, which asks by way of a hook.
package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// Sink takes the items, in order.
type Sink interface {
	// Put never blocks.
	Put(wire.Item)
	// Ready blocks while the sink is full.
	Ready()
}

// Agent is one agent process with one session.
type Agent struct {
	link         *link
	out          *output
	turns        *turns
	settings     *settings
	opener       *opener
	requests     *requests
	subagents    *subagents
	calls        *callTracker
	meter        *meter
	stall        *stallDetector
	model        *modelMonitor
	conversation *conversation
	background   *background
	denials      *denialTeller
	prompter     *prompter
	asker        *asker
}

// Start begins to read the agent's output. It calls fail when the agent can no
// longer be talked to, or will not leave a mode in which it may not ask.
func Start(launch agents.Launch, stdin io.Writer, stdout io.Reader, sink Sink, fail func(error)) *Agent {
	link := &link{Conn: rpc.New(fail), filesHideImages: launch.FilesHideImages}
	out := &output{sink: sink, changed: make(chan struct{}, 1), room: sync.NewCond(link)}
	turns := &turns{out: out}
	workspace := &workspace{Showing: launch.Showing, progressMeansDescribed: launch.ProgressMeansDescribed}
	explainer := explainer{login: launch.Login, env: launch.Env, noModel: launch.Tokens == contracts.CoverageNoModel}
	settings := &settings{link: link, out: out, choosing: launch.Choosing, notice: turns.notice, fail: fail}
	requests := &requests{link: link, out: out, settings: settings, workspace: workspace, open: map[uint64]*request{}}
	subagents := &subagents{link: link, out: out, turns: turns, requests: requests, known: map[string]*subagent{}}

	a := &Agent{link: link, out: out, turns: turns, settings: settings, requests: requests, subagents: subagents}
	a.opener = &opener{link: link, launch: &launch, settings: settings, workspace: workspace, explainer: explainer}
	a.calls = &callTracker{link: link, workspace: workspace, requests: requests, subagents: subagents}
	a.meter = &meter{out: out, reporting: launch.Reporting}
	a.stall = &stallDetector{
		link: link, out: out, patience: launch.Patience,
		occupied: func() bool { return turns.awaitsCall() || requests.any() || subagents.any() },
	}
	a.model = &modelMonitor{
		link: link, turns: turns, settings: settings, meter: a.meter, stall: a.stall,
		reporting: launch.Reporting, explainer: explainer,
	}
	a.conversation = &conversation{
		link: link, out: out, saysCleared: launch.SaysCleared, forgets: launch.ForgetsFailedPrompt,
	}
	a.background = &background{link: link, out: out}
	a.denials = &denialTeller{link: link, turns: turns, requests: requests, subagents: subagents, how: launch.Denials}
	a.prompter = &prompter{
		link: link, out: out, turns: turns, settings: settings, requests: requests, subagents: subagents,
		model: a.model, conversation: a.conversation, background: a.background, denials: a.denials,
		notices: launch.Notices,
	}
	a.asker = &asker{
		link: link, launch: &launch, turns: turns, workspace: workspace, requests: requests, subagents: subagents,
		calls: a.calls, denials: a.denials, speakerOf: a.prompter.speakerOf,
	}

	link.Start(stdin, stdout, router{a})
	go subagents.watch()
	return a
}

// Greet shakes hands, and refuses a program that its preset cannot make ask.
// It is the first step of Open.
func (a *Agent) Greet(ctx context.Context) (acp.InitializeResponse, error) {
	return a.opener.greet(ctx)
}

// Open shakes hands and gives the agent a session in dir. It restores the session
// earlier if there is one and the agent can. Restored is empty if it did not.
func (a *Agent) Open(ctx context.Context, dir, earlier string) (contracts.EnvironmentReady, error) {
	return a.opener.open(ctx, dir, earlier)
}

// Accepts says what a prompt may contain besides text and links.
func (a *Agent) Accepts() acp.PromptCapabilities { return a.opener.accepts }

// Follow gives the driver what the agent's session has reported earlier. It is called once, after Open.
func (a *Agent) Follow(restored bool, earlier wire.Reported) {
	a.link.do(func() { a.meter.tally.start(restored, earlier) })
}

// Prompt starts a run's turn with the content of a message, or of a continuation if
// m is nil. If the agent has begun a turn by itself, the run takes that first, and an
// Unprompted message asks for no more.
//
// The first channel is closed when the agent has replied. The second is closed when
// it has also answered every steer.
func (a *Agent) Prompt(m *contracts.Message, content []acp.ContentBlock) (replied, settled <-chan struct{}) {
	t := locked(a.link, func() *turn { return a.prompter.startRun(m, content) })
	return t.replied, t.settled
}

// Steer offers a message to the turn. If the agent does not take it, the sink
// gets it back. Only a prompt can be steered, and not with a barred command.
func (a *Agent) Steer(m contracts.Message, content []acp.ContentBlock) {
	a.link.do(func() { a.prompter.steer(m, content) })
}

// Answer ends a request, if it is still open.
func (a *Agent) Answer(reply wire.Reply) { a.link.do(func() { a.requests.answer(reply) }) }

// Ask raises a request for a call that reached Belay's MCP server, or for an approval that
// the agent's hook wants, and waits for its outcome.
func (a *Agent) Ask(ctx context.Context, ask contracts.Ask) wire.Outcome {
	return (<-locked(a.link, func() <-chan wire.Reply {
		if ask.Kind != contracts.KindApproval {
			return a.asker.tool(ctx, ask)
		}
		a.model.followUpdate(updateHead{SessionUpdate: "tool_call"}) // The hook comes before any word of the call.
		return a.asker.hook(ctx, ask)
	})).Outcome
}

var errTurnEnding = errors.New("this turn is being ended")

// Task passes a tool call about tasks to dispatch, and returns its answer. A wait
// ends after patience, or before the agent would give up, with how the tasks stand.
func (a *Agent) Task(ctx context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
	a.link.Lock()
	replied, err := a.asker.task(ctx, call, patience)
	a.link.Unlock()
	if err != nil {
		return nil, err
	}
	switch r := <-replied; {
	case r.Result != contracts.RequestAnswered:
		return nil, errTurnEnding
	case r.Reason != "":
		return nil, errors.New(r.Reason)
	default:
		return r.Tasks, nil
	}
}

// Cancel asks the agent to end its turn and its subagents. It begins the teardown,
// so no further prompt is written.
func (a *Agent) Cancel() { a.link.do(a.prompter.cancel) }

// Abandon begins the teardown of an agent that has gone, or cannot be talked to.
// Its output can then be read to the end.
func (a *Agent) Abandon() { a.link.do(a.prompter.abandon) }

// EndTurn stops taking the agent's output, and returns its reply if it gave one.
// A steer that it never answered makes that a failure, since it may be unread.
func (a *Agent) EndTurn() *Reply { return locked(a.link, a.prompter.endRun) }

// Drained is closed when all of the agent's output is in the sink.
func (a *Agent) Drained() <-chan struct{} { return a.link.Drained() }

// Changed is signalled when the answer of HasSubagents, HasOwnTurn or HasBackground may have changed.
func (a *Agent) Changed() <-chan struct{} { return a.out.changed }

// HasSubagents reports whether any native subagent is at work.
func (a *Agent) HasSubagents() bool { return locked(a.link, a.subagents.any) }

// HasOwnTurn reports whether the agent has begun a turn that no run has taken.
func (a *Agent) HasOwnTurn() bool { return locked(a.link, func() bool { return a.turns.own != nil }) }

// HasBackground reports whether the agent has a command whose end may wake it.
func (a *Agent) HasBackground() bool { return locked(a.link, a.background.any) }

// router passes each of the agent's messages to the part that it concerns.
type router struct{ *Agent }

func (r router) Ready() { r.out.ready() }

func (r router) Dropped() {
	const text = "A message from the agent was larger than %d MiB, or had over %d values, and was cut out."
	r.link.do(func() { r.turns.notice(text, rpc.MaxFrame>>20, rpc.MaxFrameValues) })
}

func (r router) Handle(m rpc.Message) {
	r.link.Lock()
	defer r.link.Unlock()
	r.out.count(len(m.Params))
	if t := r.turns.run; t != nil {
		t.silent = false
	}
	switch {
	case m.Method == claudeMessage:
		r.claude(lenient[struct{ Message claudeReport }](m.Params).Message)
	case m.Method == pluginMessage:
		r.model.followPlugin(lenient[pluginReport](m.Params))
	case m.Method == qwenStart:
		r.prompter.startQwenTurn(m.ID)
	case m.Method == qwenEnd:
		r.prompter.idle(contracts.Abridge(lenient[struct{ Reason string }](m.Params).Reason, wordLength))
	case m.Method == acp.ClientMethodSessionUpdate:
		r.update(m)
		r.requests.reportAll(false)
		r.denials.steer()
	case m.Method == acp.ProtocolMethodCancelRequest:
		r.requests.withdrawID(lenient[struct{ RequestID json.RawMessage }](m.Params).RequestID)
	case m.ID == nil: // Any other notification needs no answer.
	case m.Method == acp.ClientMethodSessionRequestPermission:
		r.asker.permission(m)
	case m.Method == acp.ClientMethodElicitationCreate:
		r.asker.form(m)
	default:
		r.link.Refuse(m.ID, acp.NewMethodNotFound(m.Method))
	}
}

// claude routes one of Claude's own messages, which say more than ACP can.
func (r router) claude(m claudeReport) {
	if !r.link.isOpen() {
		return
	}
	r.model.followClaude(m, r.subagents.any())
	switch cmp.Or(m.Subtype, m.Type) {
	case "conversation_reset":
		r.conversation.cleared = true // Its new_conversation_id is not the id of the new session.
	case "init": // It comes whenever the model is set to work.
		r.conversation.enter(m.Session)
		r.prompter.wake()
	case "session_state_changed":
		if m.State == "idle" {
			r.prompter.idle("")
		} else {
			r.prompter.running = true
		}
		r.background.expire(r.prompter.running)
	case "background_tasks_changed":
		r.background.list(m.Tasks, r.subagents.speakers())
		r.background.expire(r.prompter.running)
	}
}

// update routes one of ACP's session updates.
func (r router) update(m rpc.Message) {
	head := lenient[struct {
		SessionID acp.SessionId
		Update    updateHead
	}](m.Params)
	session, kind, content := head.SessionID, head.Update.SessionUpdate, head.Update.Content
	whole := func() json.RawMessage { return lenient[struct{ Update json.RawMessage }](m.Params).Update }
	if kind == textChunk && r.settings.followText(session, content.Text) || r.model.followUpdate(head.Update) {
		return
	}
	switch kind {
	case "subagent_update":
		r.subagents.update(session, whole())
	case "session_message", "session_message_chunk":
		r.subagents.message(session, whole())
	case "available_commands_update", "current_mode_update", "config_option_update", "session_info_update":
		r.settings.follow(session, kind, whole())
	case textChunk, thoughtChunk, "tool_call", "tool_call_update", "plan", "usage_update":
		from := head.Update.origin(session)
		from.speaks = kind == textChunk || kind == thoughtChunk
		switch s := r.prompter.speakerOf(from, kind == "tool_call"); {
		case s == nil:
		case from.speaks && content.Type == "text" && content.Text != "":
			r.speak(s, head.Update, content.Text)
		default:
			r.journal(s, head.Update, whole(), m.Cut)
		}
	}
}

// journal decodes and reports an update that becomes an event.
func (r router) journal(s *speaker, head updateHead, update json.RawMessage, cut bool) {
	var err error
	kind := head.SessionUpdate
	switch kind {
	case textChunk, thoughtChunk:
		err = with(update, func(u acp.ContentChunk) { r.speak(s, head, textOf(u.Content)) })
	case "tool_call", "tool_call_update":
		err = with(update, func(u acp.ToolCallUpdate) {
			open := r.calls.update(s, u, kind == "tool_call", cut)
			s.unreadResult = s.unreadResult || open == nil
		})
	case "plan":
		err = with(update, func(u acp.SessionUpdatePlan) { s.put(wire.Item{Plan: planOf(u.Entries)}) })
	case "usage_update":
		s.unreadResult = false
		err = with(update, func(u acp.SessionUsageUpdate) { s.put(wire.Item{Usage: r.meter.usageOf(u)}) })
	}
	if err != nil {
		r.turns.notice("The agent sent a %s that is not valid ACP: %s", kind, label(err.Error()))
	}
}

func (r router) speak(s *speaker, head updateHead, text string) {
	if head.MessageID != "" { // The model's words have one, and the agent's warnings none.
		r.calls.endDropped(s)
	}
	if head.SessionUpdate == thoughtChunk {
		s.think(text, head.marks)
		return
	}
	s.say(text, head.marks)
	r.conversation.said(text)
}
