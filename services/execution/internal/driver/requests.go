package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// announceWithin is how long a request waits to be described by its call. Word of the call
// may lag behind the request, as one to the MCP server comes through another pipe.
const announceWithin = 500 * time.Millisecond

// A request is something that the agent has asked, and that has no answer yet.
type request struct {
	// id is set if it came over ACP, and not through Belay's MCP server.
	id       json.RawMessage
	speaker  *speaker
	patience time.Duration
	// describe is nil once the request is reported.
	describe describer
	// reply gives the agent its answer. It is called once.
	reply func(wire.Reply)
}

// A describer returns what is asked, and whether that is all there is to know.
// Final says that there will be no more waiting.
type describer func(final bool) (contracts.Ask, bool)

// requests holds the open requests by number, which items and orders call Wait. It
// reports each to dispatch once, and answers each once.
type requests struct {
	link      *link
	out       *output
	settings  *settings
	workspace *workspace

	open map[uint64]*request
	last uint64
}

func (rs *requests) any() bool { return len(rs.open) > 0 }

// each visits the requests of one speaker, or all if that is nil, oldest first.
func (rs *requests) each(of *speaker, visit func(n uint64)) {
	for _, n := range slices.Sorted(maps.Keys(rs.open)) {
		if r := rs.open[n]; r != nil && (of == nil || r.speaker == of) {
			visit(n)
		}
	}
}

func (rs *requests) add(r *request) uint64 {
	rs.last++
	rs.open[rs.last] = r
	return rs.last
}

// raise adds a request, and reports it as soon as it can be described.
func (rs *requests) raise(r *request) uint64 {
	n := rs.add(r)
	switch {
	case rs.link.cancelled:
		rs.cancel(n) // That reports it too, so that its call is known not to have run.
	case !rs.report(n, false):
		rs.link.after(announceWithin, func() { rs.report(n, true) })
	}
	return n
}

// report passes a request on, unless more may yet be learnt about it and final is not set.
// It returns whether that is done.
func (rs *requests) report(n uint64, final bool) bool {
	r := rs.open[n]
	if r == nil || r.describe == nil {
		return true
	}
	ask, complete := r.describe(final)
	if !complete && !final {
		return false
	}
	r.describe = nil
	switch {
	case rs.link.cancelled:
		r.speaker.put(wire.Item{Asked: &contracts.RequestRaised{Ask: ask}})
	case rs.settings.isPlanning() && rs.workspace.isEditedBy(ask):
		rs.refuseEdit(n, ask)
	default:
		waiting := contracts.Waiting{Wait: n, PatienceMS: r.patience.Milliseconds()}
		r.speaker.put(wire.Item{Asked: &contracts.RequestRaised{Ask: ask, Waiting: waiting}})
	}
	return true
}

func (rs *requests) reportAll(final bool) { rs.each(nil, func(n uint64) { rs.report(n, final) }) }

// refuseEdit denies an edit of the workspace during a plan. Claude asks about those like
// any other, so a rule that allows edits would let them through.
func (rs *requests) refuseEdit(n uint64, ask contracts.Ask) {
	rs.open[n].speaker.put(notice("An edit was refused, as the agent is in plan mode: " + label(ask.Title)))
	denied := wire.Outcome{
		Kind: ask.Kind, Action: ask.Action, Result: contracts.RequestDenied,
		Reason: "Plan mode is on: change no files until the plan is approved.",
	}
	// Like an answer from dispatch, it comes once the caller is done with the request.
	go rs.link.do(func() { rs.answer(wire.Reply{Wait: n, Outcome: denied}) })
}

func (rs *requests) answer(reply wire.Reply) {
	if r := rs.open[reply.Wait]; r != nil {
		rs.report(reply.Wait, true)
		delete(rs.open, reply.Wait)
		r.reply(reply)
	}
}

// cancel answers a request for Belay's own reasons, which dispatch knows of.
func (rs *requests) cancel(n uint64) {
	rs.answer(wire.Reply{Wait: n, Outcome: wire.Outcome{Result: contracts.RequestCancelled}})
}

// withdraw cancels a request that the agent no longer waits for, and tells dispatch.
func (rs *requests) withdraw(n uint64) {
	if rs.open[n] != nil {
		rs.cancel(n)
		rs.out.put(wire.Item{Withdrawn: n})
	}
}

// withdrawID withdraws the request that has an ACP id.
func (rs *requests) withdrawID(id json.RawMessage) {
	for n, r := range rs.open {
		if r.id != nil && bytes.Equal(r.id, id) {
			rs.withdraw(n)
		}
	}
}

// withdrawWith withdraws a request if ctx ends before it is answered.
func (rs *requests) withdrawWith(ctx context.Context, n uint64) {
	r := rs.open[n]
	if r == nil {
		return
	}
	stop := context.AfterFunc(ctx, func() { rs.link.do(func() { rs.withdraw(n) }) })
	reply := r.reply
	r.reply = func(answer wire.Reply) {
		stop()
		reply(answer)
	}
}

// asker turns the five ways in which an agent asks into requests, and their outcomes into
// its answers. Permissions and forms come over ACP, tools and tasks through Belay's MCP server,
// and Codex's calls through its hook.
type asker struct {
	link      *link
	launch    *agents.Launch
	turns     *turns
	workspace *workspace
	requests  *requests
	subagents *subagents
	calls     *callTracker
	denials   *denialTeller
	speakerOf func(o origin, acts bool) *speaker
}

// permission takes ACP's request for permission to run a call.
func (a *asker) permission(m rpc.Message) {
	var asked acp.RequestPermissionRequest
	if err := json.Unmarshal(m.Params, &asked); err != nil {
		a.turns.notice("The agent asked for permission in a form that is not valid ACP, and was refused.")
		a.link.Refuse(m.ID, acp.NewInvalidParams(err.Error()))
		return
	}
	marked := lenient[struct{ ToolCall marks }](m.Params).ToolCall
	s := a.speakerOf(marked.origin(asked.SessionId), true)
	if s == nil {
		a.choose(m.ID, asked.Options, contracts.RequestCancelled)
		return
	}
	// The request may come before the call is announced, and a call that asks has no result.
	toolCall := asked.ToolCall
	update := toolCall
	update.Status = acp.Patch[acp.ToolCallStatus]{}
	if a.launch.ProgressMeansDescribed {
		update.RawInput = acp.Patch[json.RawMessage]{} // The updates have the better input.
	}
	c := a.calls.update(s, update, true, m.Cut)
	if a.launch.AsksAboutTools && marked.Meta.ClaudeCode.MCPServer == (mcpServer{a.launch.ToolServer.Name, "dynamic"}) {
		a.choose(m.ID, asked.Options, contracts.RequestAllowed) // Belay's own server decides what comes of the call.
		return
	}
	if c.hook == hookAnnounced {
		c.hook = hookConfirmed
		a.choose(m.ID, asked.Options, contracts.RequestAllowed)
		return
	}
	c.asked, c.shownOver = true, nil
	describe := func(final bool) (contracts.Ask, bool) {
		if a.launch.ProgressMeansDescribed && !c.progressed && !final {
			return contracts.Ask{}, false
		}
		return a.workspace.approvalOf(c, toolCall), true
	}
	a.raise(m.ID, s, describe, func(o wire.Outcome) {
		if o.Result == contracts.RequestAllowed {
			o = a.unlessStale(s, c, o)
		}
		c.refused = o.Result != contracts.RequestAllowed
		a.choose(m.ID, asked.Options, o.Result)
	})
}

// raise makes a request of what came over ACP. Only those need their denials told
// apart from the answer: Belay's MCP server gives the reason in the call's result.
func (a *asker) raise(id json.RawMessage, s *speaker, describe describer, respond func(wire.Outcome)) {
	r := &request{id: id, speaker: s, reply: func(r wire.Reply) {
		a.denials.note(s, r.Outcome)
		respond(r.Outcome)
	}}
	if !a.link.cancelled && a.denials.interrupt() {
		a.requests.cancel(a.requests.add(r)) // The model has yet to hear of a denial, so no one is to be asked.
		return
	}
	r.describe = describe
	a.requests.raise(r)
}

// unlessStale turns an allow into a denial if a file has changed while the request
// waited. The agent would write over that change, which no one has seen.
func (a *asker) unlessStale(s *speaker, c *call, o wire.Outcome) wire.Outcome {
	if path := a.workspace.changedSince(c); path != "" {
		a.turns.notice("Request %s was allowed, but %s has changed since it was shown, so the call is refused. "+
			"The agent may ask again.", o.Request, path)
		o.Result = contracts.RequestDenied
		o.Reason = path + " changed while the call waited for approval. " +
			"Read it again, and make the call anew if you still need it."
		a.denials.note(s, o)
	}
	return o
}

// onceKinds never includes "always": later calls must come to Belay too.
var onceKinds = map[contracts.RequestOutcome]acp.PermissionOptionKind{
	contracts.RequestAllowed: acp.PermissionOptionKindAllowOnce,
	contracts.RequestDenied:  acp.PermissionOptionKindRejectOnce,
	contracts.RequestExpired: acp.PermissionOptionKindRejectOnce,
}

// choose answers a request for permission with the option that gives a result for this
// call alone. Without such an option, the request is cancelled.
func (a *asker) choose(id json.RawMessage, options []acp.PermissionOption, result contracts.RequestOutcome) {
	var chosen acp.PermissionOptionId
	kind, decided := onceKinds[result]
	for _, option := range options {
		if decided && option.Kind == kind && (chosen == "" || string(option.OptionId) == a.launch.PlanOption) {
			chosen = option.OptionId
		}
	}
	outcome := map[string]any{"outcome": "cancelled"}
	if chosen != "" {
		outcome = map[string]any{"outcome": "selected", "optionId": chosen}
	} else if result == contracts.RequestAllowed {
		a.turns.notice("The agent offered no way to allow this call just once, so it was not allowed.")
	}
	a.link.Respond(id, map[string]any{"outcome": outcome})
}

// form turns a form that the agent wants filled in into a question.
func (a *asker) form(m rpc.Message) {
	var form struct {
		Mode, Message   string
		SessionID       acp.SessionId
		ToolCallID      acp.ToolCallId
		RequestedSchema contracts.Value
	}
	err := json.Unmarshal(m.Params, &form)
	if err == nil && form.Mode != "form" && form.Mode != "" {
		err = errors.New("only forms are supported")
	}
	if err = cmp.Or(err, contracts.CheckSchema(form.RequestedSchema)); err != nil {
		a.turns.notice("The agent asked a question that cannot be put: %s", label(err.Error()))
		a.link.Refuse(m.ID, acp.NewInvalidParams(err.Error()))
		return
	}
	respond := func(o wire.Outcome) {
		switch o.Result {
		case contracts.RequestAnswered:
			a.link.Respond(m.ID, map[string]any{"action": "accept", "content": o.Value})
		case contracts.RequestDenied:
			a.link.Respond(m.ID, map[string]any{"action": "decline"})
		default:
			a.link.Respond(m.ID, map[string]any{"action": "cancel"})
		}
	}
	s := a.speakerOf(origin{session: form.SessionID, call: form.ToolCallID}, true)
	if s == nil {
		respond(wire.Outcome{})
		return
	}
	action := contracts.Action{Title: form.Message, Cut: m.Cut}
	ask := contracts.Ask{Kind: contracts.KindQuestion, Schema: form.RequestedSchema, Action: action}
	if c, _ := s.calls.open(form.ToolCallID, false); c != nil {
		ask.Call = c.Call
	}
	ask.Fingerprint = a.workspace.fingerprint(ask)
	a.raise(m.ID, s, func(bool) (contracts.Ask, bool) { return ask, true }, respond)
}

// patience ends before the agent would give up on a call to the MCP server.
func (a *asker) patience() time.Duration { return a.launch.ToolTimeout * 4 / 5 }

// tool raises a request for a call that reached the MCP server, and returns where its reply will come.
func (a *asker) tool(ctx context.Context, ask contracts.Ask) <-chan wire.Reply {
	replied := make(chan wire.Reply, 1)
	speakers := a.subagents.speakers()
	if len(speakers) == 0 {
		replied <- wire.Reply{Outcome: wire.Outcome{Result: contracts.RequestCancelled}}
		return replied
	}
	ask.Fingerprint = a.workspace.fingerprint(ask)
	r := &request{speaker: speakers[0], patience: a.patience(), reply: func(r wire.Reply) { replied <- r }}
	r.describe = func(final bool) (contracts.Ask, bool) {
		// Subagents share the server, so the call also tells who asks.
		for _, guess := range []bool{false, final} {
			for _, s := range a.subagents.speakers() {
				if c := s.calls.behind(ask, guess); c != nil {
					r.speaker, ask.Call, c.linked = s, c.Call, true
					return ask, true
				}
			}
		}
		return ask, false
	}
	a.requests.withdrawWith(ctx, a.requests.raise(r))
	return replied
}

// task passes a call about tasks to dispatch, and returns where its reply will come.
func (a *asker) task(ctx context.Context, call wire.TaskCall, patience time.Duration) (<-chan wire.Reply, error) {
	t := a.turns.current()
	switch {
	case a.link.cancelled:
		return nil, errTurnEnding
	case t == nil:
		return nil, errors.New("tasks can only be used during a turn of the main agent")
	}
	replied := make(chan wire.Reply, 1)
	stopTimer := func() {}
	call.Wait = a.requests.add(&request{speaker: &t.speaker, reply: func(r wire.Reply) {
		stopTimer()
		var fetched []string
		for _, task := range r.Tasks {
			if task.New {
				fetched = append(fetched, task.Task)
			}
		}
		// A result that the model will not read is not fetched, so that it still wakes the parent.
		if fetched != nil && ctx.Err() == nil && t.reply == nil {
			t.put(wire.Item{Fetched: fetched})
		}
		replied <- r
	}})
	t.put(wire.Item{Task: &call})
	a.requests.withdrawWith(ctx, call.Wait)
	if call.Verb.Waits() {
		check := wire.TaskCall{Wait: call.Wait, Verb: wire.CheckTask, Task: call.Task}
		stopTimer = a.link.after(min(patience, a.patience()), func() { t.put(wire.Item{Task: &check}) })
	}
	return replied, nil
}
