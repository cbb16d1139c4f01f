// Package codexrelay stands between Codex's ACP adapter and Codex itself, as the adapter's CODEX_PATH.
//
// The adapter makes some choices that no setting changes. It trusts every repository, puts a
// sandbox and an approval policy of its own in place of the user's, pays a model for each
// session's title, and gives a failure as words of the reply. The relay takes those back, and
// passes on all else as it comes. Both sides speak JSON-RPC, a message to a line.
package codexrelay

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
)

// Variable has the [Config] of a relay, as JSON.
const Variable = "BELAY_CODEX"

// Config says how to start Codex.
type Config struct {
	// Command comes before the adapter's arguments for Codex, and Settings after them.
	Command, Settings []string
	// ToolServer is the name of Belay's MCP server.
	ToolServer string
}

// Invoked reports whether the adapter has started this process in place of Codex.
func Invoked() bool {
	return len(os.Args) > 1 && os.Args[1] == "app-server" && os.Getenv(Variable) != ""
}

// Main runs Codex until it ends, and returns the exit status.
func Main() int {
	if err := run(); err != nil {
		fmt.Fprintf(os.Stderr, "codex: %v\n", err)
		return 1
	}
	return 0
}

func run() error {
	var c Config
	if err := json.Unmarshal([]byte(os.Getenv(Variable)), &c); err != nil || len(c.Command) == 0 {
		return errors.New(Variable + " is for Belay to set: take it out of the environment")
	}
	if err := errors.Join(os.Unsetenv(Variable), os.Unsetenv("CODEX_PATH")); err != nil {
		return err
	}
	args := slices.Concat(c.Command[1:], os.Args[1:], c.Settings)
	cmd := exec.CommandContext(context.Background(), c.Command[0], args...)
	cmd.Stderr = os.Stderr
	stdin, noStdin := cmd.StdinPipe()
	stdout, noStdout := cmd.StdoutPipe()
	if err := errors.Join(noStdin, noStdout, cmd.Start()); err != nil {
		return err
	}
	r := newRelay(stdin, os.Stdout, c.ToolServer)
	go func() {
		defer stdin.Close()
		eachLine(os.Stdin, r.fromAdapter)
	}()
	eachLine(stdout, r.fromCodex)
	return cmd.Wait()
}

func eachLine(from io.Reader, take func(line []byte)) {
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		take(line)
	}
}

type object = map[string]any

// A peer takes whole lines, from both directions of the relay.
type peer struct {
	mu sync.Mutex
	to io.Writer
}

func (p *peer) pass(line []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = p.to.Write(line) // A peer that has gone ends the relay by its output.
}

func (p *peer) send(message object) {
	line, _ := json.Marshal(message) // It is made of what was JSON.
	p.pass(append(line, '\n'))
}

// decode keeps numbers as they are spelled.
func decode(line []byte) (message object) {
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	_ = decoder.Decode(&message) // What is no message has no method, and is passed on.
	return message
}

// at returns the object under a row of keys, or an empty one.
func at(o object, keys ...string) object {
	for _, key := range keys {
		o, _ = o[key].(object)
	}
	if o == nil {
		return object{}
	}
	return o
}

// ownID is that of the relay's requests. The adapter's are numbers.
const ownID = "belay"

type relay struct {
	codex, adapter *peer
	toolServer     string

	mu sync.Mutex
	// settings are Codex's, as the adapter last read them. It does so before it opens a session.
	settings object

	// These are fromCodex's. By their ids, waiting has the calls that wait for Belay, and
	// running the commands that have begun since the model was last called.
	waiting, running map[string]bool
	held             bool
}

func newRelay(codex, adapter io.Writer, toolServer string) *relay {
	return &relay{
		codex: &peer{to: codex}, adapter: &peer{to: adapter}, toolServer: toolServer,
		waiting: map[string]bool{}, running: map[string]bool{},
	}
}

func (r *relay) fromAdapter(line []byte) {
	message := decode(line)
	params := at(message, "params")
	switch message["method"] {
	case "thread/start":
		if params["ephemeral"] == true { // It is for the title.
			const refused = -32600
			r.adapter.send(object{"id": message["id"], "error": object{"code": refused, "message": "Belay makes no side calls"}})
			return
		}
		// Codex runs in that folder already. If it is named, Codex writes to the user's settings that they trust it.
		delete(params, "cwd")
		fallthrough
	case "thread/resume", "thread/fork":
		params["config"] = r.sessionSettings(at(params, "config"))
	case "turn/start":
	default:
		r.codex.pass(line)
		return
	}
	for _, sandbox := range []string{"sandbox", "sandboxPolicy", "permissions"} {
		delete(params, sandbox)
	}
	// Codex goes on with a call whose hook has failed. It then asks by itself, and the other reviewer is a model.
	params["approvalPolicy"], params["approvalsReviewer"] = "untrusted", "user"
	r.codex.send(message)
}

// sessionSettings leave it to the user which repositories Codex trusts. They always name a sandbox,
// as a restored session would keep the one that it had, which is none if it was inside Belay's.
func (r *relay) sessionSettings(session object) object {
	delete(session, "projects")
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, settings := range []object{session, r.settings} {
		for _, key := range []string{"default_permissions", "sandbox_mode"} {
			if settings[key] != nil {
				session[key] = settings[key]
				return session
			}
		}
	}
	session["sandbox_mode"] = "workspace-write"
	return session
}

func (r *relay) fromCodex(line []byte) {
	message := decode(line)
	params := at(message, "params")
	switch method := message["method"]; method {
	case nil:
		if message["id"] == ownID {
			return
		}
		if result := at(message, "result"); result["config"] != nil && result["origins"] != nil {
			r.mu.Lock()
			r.settings = at(result, "config")
			r.mu.Unlock()
		}
	case "hook/started", "hook/completed":
		if run := at(params, "run"); run["source"] == "sessionFlags" && run["eventName"] == "preToolUse" {
			mark(r.waiting, run["id"], method == "hook/started")
			r.hold(params)
			return // The adapter would put each denial in the reply.
		}
	case "item/started", "item/completed":
		if item := at(params, "item"); item["type"] == "mcpToolCall" && item["server"] == r.toolServer {
			mark(r.waiting, item["id"], method == "item/started")
		} else if item["type"] == "commandExecution" {
			mark(r.running, item["id"], method == "item/started")
		}
		r.hold(params)
	case "turn/completed":
		clear(r.waiting) // A hook that is cut short never completes.
		fallthrough
	case "thread/tokenUsage/updated":
		clear(r.running)
		r.hold(params)
	case "error":
		// Only of an error that is tried again does the adapter pass on the parts.
		if params["willRetry"] == false {
			params["willRetry"], at(params, "error")["final"] = true, true
			r.adapter.send(message)
			return
		}
	}
	r.adapter.pass(line)
}

// hold tells Codex that it waits for a person, or no longer does. A model that calls its tools from
// a script would otherwise be woken every half minute, at a price, and could end its turn meanwhile.
// But Codex then keeps back the end of a command too, so one that runs comes first.
func (r *relay) hold(params object) {
	held := len(r.waiting) > 0 && len(r.running) == 0
	if held == r.held {
		return
	}
	r.held = held
	method := "thread/decrement_elicitation"
	if held {
		method = "thread/increment_elicitation"
	}
	r.codex.send(object{"id": ownID, "method": method, "params": object{"threadId": params["threadId"]}})
}

func mark(ids map[string]bool, id any, has bool) {
	if name, _ := id.(string); has {
		ids[name] = true
	} else {
		delete(ids, name)
	}
}
