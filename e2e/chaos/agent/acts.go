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
	"strings"
	"syscall"
	"time"

	"github.com/belay-run/belay/e2e/chaos/evidence"
)

// obey acts on a prompt such as "m7 delegate ask". A wake-up gets a short reply.
func (a *agent) obey(ctx context.Context, prompt string) {
	name, act, _ := strings.Cut(prompt, " ")
	switch act, rest, _ := strings.Cut(act, " "); act {
	case "stream":
		a.stream(ctx, 6)
	case "ask":
		a.ask(ctx, "deploy "+name)
	case "delegate":
		a.delegate(ctx, name+"-task "+rest)
	case "litter":
		a.litter(ctx)
		a.stream(ctx, 3)
	case "resist":
		signal.Ignore(syscall.SIGTERM)
		a.litter(ctx)
		a.stream(context.WithoutCancel(ctx), 12)
	case "crash":
		a.litter(ctx)
		a.stream(ctx, 1)
		crash()
	default:
		a.stream(ctx, 1)
	}
}

func (a *agent) stream(ctx context.Context, words int) {
	for range words {
		a.update(object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": "word "}})
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

func (a *agent) ask(ctx context.Context, command string) {
	id := rand.Text()[:8]
	call := object{"toolCallId": id, "status": "pending", "kind": "execute", "title": command, "rawInput": object{"command": command}}
	call["sessionUpdate"] = "tool_call"
	a.update(call)
	delete(call, "sessionUpdate")
	var answer struct{ Outcome struct{ OptionID string } }
	_ = json.Unmarshal(<-a.call("session/request_permission", object{"sessionId": a.session, "toolCall": call, "options": []object{
		{"optionId": "allow", "name": "Allow", "kind": "allow_once"},
		{"optionId": "deny", "name": "Deny", "kind": "reject_once"},
	}}), &answer) // An error is no leave either.
	status := "failed"
	if answer.Outcome.OptionID == "allow" {
		status = "completed"
		a.note(evidence.Fact{Kind: evidence.Ran, Text: command, Call: id})
	}
	a.update(object{"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status})
	a.stream(ctx, 1)
}

var allowed = regexp.MustCompile(`This call was allowed.*\n> (.*)`)

func (a *agent) askAgain(ctx context.Context, continuation string) {
	for _, match := range allowed.FindAllStringSubmatch(continuation, -1) {
		a.ask(ctx, match[1])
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
