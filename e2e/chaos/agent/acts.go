package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// userPrompt is such as "m7 delegate ask secret1x0z": a name, an act, and the thread's secret.
var userPrompt = regexp.MustCompile(`^(m\S+) (\w+)(.*) (secret\w+)$`)

// voice is the agent or a subagent, at work on one prompt. It repeats the secret
// wherever it can, so that an erasure has much to find.
type voice struct {
	*agent
	session, secret string
}

// obey gives a wake-up a short reply.
func (a *agent) obey(ctx context.Context, prompt string) {
	v, match := voice{agent: a, session: a.session}, userPrompt.FindStringSubmatch(prompt)
	if match == nil {
		v.stream(ctx, 1)
		return
	}
	name, act, rest := match[1], match[2], strings.TrimSpace(match[3])
	v.secret = match[4]
	v.leaveFile(prompt, name)
	v.perform(ctx, name, act, rest)
}

func (v voice) perform(ctx context.Context, name, act, rest string) {
	switch act {
	case "stream":
		v.stream(ctx, 6)
	case "ask":
		v.ask(ctx, "deploy "+name+" "+v.secret, v.secret)
	case "spill": // So much output goes to the object store.
		v.ask(ctx, "dump "+name, name+strings.Repeat(" "+v.secret, 3500))
	case "delegate":
		v.delegate(ctx, name+"-task "+rest+" "+v.secret)
	case "spawn":
		v.spawn(name+"-native", rest)
		v.stream(ctx, 2)
	case "litter":
		v.litter(ctx)
		v.stream(ctx, 3)
	case "resist":
		signal.Ignore(syscall.SIGTERM)
		v.litter(ctx)
		v.stream(context.WithoutCancel(ctx), 12)
	case "crash":
		v.litter(ctx)
		v.stream(ctx, 1)
		crash()
	default:
		v.stream(ctx, 1)
	}
}

// leaveFile notes the files that earlier prompts have left, and adds one.
func (v voice) leaveFile(prompt, name string) {
	entries, err := os.ReadDir(".")
	check(err)
	saw := evidence.Fact{Kind: evidence.Saw, Text: prompt}
	for _, entry := range entries {
		// A full disk, or a kill, can leave a file empty.
		if text, _ := os.ReadFile(entry.Name()); strings.HasPrefix(string(text), entry.Name()+" secret") {
			saw.Files = append(saw.Files, entry.Name())
		}
	}
	v.note(saw)
	// A schedule repeats its prompt, and to write the file again would empty it for a moment.
	if slices.Contains(saw.Files, name) || os.WriteFile(name, []byte(name+" "+v.secret+"\n"), 0o600) == nil {
		v.note(evidence.Fact{Kind: evidence.Wrote, Text: prompt, Files: []string{name}})
	}
}

// spawn starts a native subagent, which may outlive the turn.
func (v voice) spawn(name, act string) {
	sub := voice{agent: v.agent, session: rand.Text()[:8], secret: v.secret}
	announce := func(state string) {
		v.update(object{"sessionUpdate": "subagent_update", "sessionId": sub.session, "title": name, "state": object{"state": state}})
	}
	v.note(evidence.Fact{Kind: evidence.Spawned, Text: name})
	announce("running")
	go func() {
		sub.perform(context.Background(), name, act, "")
		v.note(evidence.Fact{Kind: evidence.Finished, Text: name})
		announce("idle")
	}()
}

func (v voice) update(u object) {
	v.send(object{"method": "session/update", "params": object{"sessionId": v.session, "update": u}})
}

func (v voice) stream(ctx context.Context, words int) {
	for range words {
		v.update(object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": "word " + v.secret + " "}})
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

func (v voice) ask(ctx context.Context, command, output string) {
	id := rand.Text()[:8]
	call := object{"toolCallId": id, "status": "pending", "kind": "execute", "title": command, "rawInput": object{"command": command}}
	call["sessionUpdate"] = "tool_call"
	v.update(call)
	delete(call, "sessionUpdate")
	var answer struct{ Outcome struct{ OptionID string } }
	_ = json.Unmarshal(<-v.call("session/request_permission", object{"sessionId": v.session, "toolCall": call, "options": []object{
		{"optionId": "allow", "name": "Allow", "kind": "allow_once"},
		{"optionId": "deny", "name": "Deny", "kind": "reject_once"},
	}}), &answer) // An error is no leave either.
	result := object{"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "failed"}
	if answer.Outcome.OptionID == "allow" {
		result["status"], result["content"] = "completed", []object{{"type": "content", "content": object{"type": "text", "text": output}}}
		v.note(evidence.Fact{Kind: evidence.Ran, Text: command, Call: id})
	}
	v.update(result)
	v.stream(ctx, 1)
}

var allowed = regexp.MustCompile(`This call was allowed.*\n> (.*)`)

func (a *agent) askAgain(ctx context.Context, continuation string) {
	for _, match := range allowed.FindAllStringSubmatch(continuation, -1) {
		voice{agent: a, session: a.session}.ask(ctx, match[1], "done")
	}
}

// litter leaves writers behind, which are orphans at once and ignore SIGTERM.
func (a *agent) litter(ctx context.Context) {
	self, err := os.Executable()
	check(err)
	const script = `setsid "$@" & nohup "$@" &`
	writer := []string{self, "-evidence", *path, "-writer", a.ID, fmt.Sprint("-task=", *task)}
	_ = exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", script, "sh"}, writer...)...).Run() // A teardown may cut it short.
}

// toolServer is Belay's MCP server, as a session declares it.
type toolServer struct {
	Command string
	Args    []string
	Env     []struct{ Name, Value string }
}

// delegate starts a task and leaves it at work, so its result comes as a wake-up.
func (a *agent) delegate(ctx context.Context, prompt string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	cmd := exec.CommandContext(ctx, a.tools.Command, a.tools.Args...)
	for _, variable := range a.tools.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	in, err := cmd.StdinPipe()
	check(err)
	out, err := cmd.StdoutPipe()
	check(err)
	if cmd.Start() != nil {
		return
	}
	server := newPeer(in)
	go func() {
		server.listen(out, func(message) {})
		hangUp()
		_ = cmd.Wait()
	}()
	await := func(result <-chan json.RawMessage) {
		select {
		case <-result:
		case <-ctx.Done():
		}
	}
	await(server.call("initialize", object{
		"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": "chaos", "version": "1"},
	}))
	server.send(object{"method": "notifications/initialized"})
	await(server.call("tools/call", object{"name": "start_task", "arguments": object{"agent": "task", "prompt": prompt}}))
}
