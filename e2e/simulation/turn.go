package simulation

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// act is the work of a turn, or of a subagent. After the storm, agents say one thing.
func (a *agent) act(ctx context.Context, session string) {
	var parallel sync.WaitGroup
	defer parallel.Wait()
	if session == a.seat && a.chance(0.8) {
		for _, command := range a.wanted {
			parallel.Go(func() { a.gated(session, command) })
		}
		a.wanted = nil
	}
	for steps := 1 + a.dice.IntN(4); steps > 0 && rest(ctx, a.upTo(200*time.Millisecond)); steps-- {
		switch roll := a.dice.IntN(100); {
		case a.storm.Err() != nil:
			steps = 0
			fallthrough
		case roll < 10:
			a.update(session, object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": "Done."}})
		case roll < 16:
			a.fetch(session)
		case roll < 22:
			a.run(session, a.announce(session, "date"))
		case roll < 37:
			a.gated(session, a.command())
		case roll < 49:
			parallel.Go(func() { a.gated(session, a.command()) })
		case roll < 55:
			a.tools.Ask(a.alive, contracts.Ask{Kind: contracts.KindQuestion, Action: contracts.Action{Title: "Which?", Tool: contracts.AskPerson}})
		case roll < 62:
			a.running.Go(func() { a.subagent(session) })
		case roll < 66:
			a.subagent(session)
		case roll < 86:
			a.delegate()
		case roll < 94:
			<-a.untilEither(ctx, a.storm)
		case roll < 96:
			fmt.Fprintln(a.stdout, "npm warn deprecated")
		default:
			a.exit()
		}
	}
}

func (a *agent) untilEither(one, other context.Context) <-chan struct{} {
	either, cancel := context.WithCancel(one)
	context.AfterFunc(other, cancel)
	return either.Done()
}

// command is one that the policy allows, one that it denies, or one for a person.
func (a *agent) command() string {
	return pick(a.world, "ls ", "rm ", "make ", "make ", "make ") + pick(a.world, "all", a.unique("t"))
}

func (a *agent) announce(session, command string) (call object) {
	call = object{"toolCallId": a.unique("call"), "title": command, "kind": "execute", "rawInput": object{"command": command}}
	a.progress(session, call, object{"sessionUpdate": "tool_call", "title": command, "kind": "execute", "rawInput": call["rawInput"]})
	return call
}

func (a *agent) progress(session string, call, update object) {
	if update["toolCallId"] = call["toolCallId"]; update["sessionUpdate"] == nil {
		update["sessionUpdate"] = "tool_call_update"
	}
	a.update(session, update)
}

// gated asks before it runs a command. An agent with batch_approvals runs none
// while it asks, and none of a batch that was cancelled.
func (a *agent) gated(session, command string) {
	a.inBatchAwait(&a.working)
	call := a.announce(session, command)
	answer := a.call("session/request_permission", object{"sessionId": session, "toolCall": call, "options": []object{
		{"optionId": "yes", "name": "Yes", "kind": "allow_once"}, {"optionId": "no", "name": "No", "kind": "reject_once"},
	}})
	a.cutShort = a.cutShort || a.batches && bytes.Contains(answer, []byte(`"cancelled"`))
	a.inBatchAwait(&a.asking)
	switch {
	case bytes.Contains(answer, []byte(`"yes"`)) && !a.cutShort && a.alive.Err() == nil:
		a.ran(a.tree, command)
		a.working++
		a.run(session, call)
		a.working--
		return
	case !bytes.Contains(answer, []byte(`"no"`)) && a.storm.Err() == nil:
		a.wanted = append(a.wanted, command)
	}
	// Some agents call a command completed that never ran.
	a.progress(session, call, object{"status": pick(a.world, "failed", "completed")})
}

// inBatchAwait has an agent with batch_approvals wait until a count is 0.
func (a *agent) inBatchAwait(count *int) {
	for a.batches && *count > 0 && a.alive.Err() == nil {
		rest(a.alive, 20*time.Millisecond)
	}
}

func (a *agent) run(session string, call object) {
	a.progress(session, call, object{"status": "in_progress"})
	if !rest(a.alive, a.upTo(2*time.Second)) {
		return
	}
	if a.misbehaves(0.1) {
		// A turn's end closes its calls. A subagent is at work for as long as it says that one runs.
		if session != a.seat {
			a.running.Go(func() {
				<-a.untilEither(a.alive, a.storm)
				a.progress(session, call, object{"status": "failed"})
			})
		}
		return
	}
	if session == a.seat && !a.stdout.closed {
		a.family(a.thread).results[call["toolCallId"].(string)] = a.epoch
	}
	a.progress(session, call, object{"status": "completed", "rawOutput": "ok"})
	if a.misbehaves(0.1) {
		a.progress(session, call, object{"status": "failed", "rawOutput": "on second thoughts"})
	}
}

func (a *agent) subagent(parent string) {
	session := a.unique("sub")
	state := func(state string) {
		a.update(parent, object{"sessionUpdate": "subagent_update", "sessionId": session, "title": session, "state": object{"state": state}})
	}
	if !a.misbehaves(0.2) {
		state("running")
	}
	if a.misbehaves(0.2) { // It may say that it has ended while it still asks.
		a.running.Go(func() { a.gated(session, a.command()) })
		rest(a.alive, a.upTo(time.Second))
	} else {
		a.act(a.work, session)
	}
	state("idle")
}

func (a *agent) delegate() {
	call := wire.TaskCall{Verb: wire.StartTask, Agent: "actor", Title: "part", Text: a.say(a.thread, "task"), Checkout: a.chance(0.3)}
	if len(a.tasks) > 0 && a.chance(0.6) {
		call = wire.TaskCall{Verb: pick(a.world, wire.WaitTask, wire.WaitTask, wire.CheckTask, wire.MessageTask, wire.StopTask), Task: pick(a.world, a.tasks...)}
		if call.Verb == wire.MessageTask {
			call.Text = a.say(a.thread, "more")
		}
	}
	if tasks, err := a.tools.Task(a.alive, call, a.upTo(5*time.Second)); err == nil && call.Verb == wire.StartTask {
		a.tasks = append(a.tasks, tasks[0].Task)
	}
}
