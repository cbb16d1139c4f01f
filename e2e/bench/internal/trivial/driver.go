package trivial

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"sync"
)

// Driver talks to one agent's process, a call at a time.
type Driver struct {
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	frames  *json.Decoder
	session string
	calls   int
}

// Drive starts an agent, and opens a session in its folder.
func Drive(cmd *exec.Cmd) (*Driver, error) {
	stdin, noStdin := cmd.StdinPipe()
	stdout, noStdout := cmd.StdoutPipe()
	if err := errors.Join(noStdin, noStdout, cmd.Start()); err != nil {
		return nil, err
	}
	d := &Driver{cmd: cmd, stdin: stdin, frames: json.NewDecoder(stdout)}
	_, err := d.call("initialize", object{"protocolVersion": 1, "clientCapabilities": object{}})
	if err == nil {
		_, err = d.call("session/new", object{"cwd": cmd.Dir, "mcpServers": []any{}})
	}
	return d, err
}

// Prompt returns what the agent says in its turn.
func (d *Driver) Prompt(text string) (string, error) {
	return d.call("session/prompt", object{"sessionId": d.session, "prompt": []object{{"type": "text", "text": text}}})
}

func (d *Driver) call(method string, params object) (said string, err error) {
	d.calls++
	err = json.NewEncoder(d.stdin).Encode(object{"jsonrpc": "2.0", "id": d.calls, "method": method, "params": params})
	for err == nil {
		var f frame
		switch err = d.frames.Decode(&f); {
		case err != nil:
		case f.Error != nil:
			err = errors.New(f.Error.Message)
		case f.Method == "":
			if f.Result.SessionID != "" {
				d.session = f.Result.SessionID
			}
			return said, nil
		case f.Params.Update.SessionUpdate == "agent_message_chunk":
			said += f.Params.Update.Content.Text
		}
	}
	return said, err
}

// Close ends the agent's input, and waits for it to go.
func (d *Driver) Close() error { return errors.Join(d.stdin.Close(), d.cmd.Wait()) }

// Pool keeps a warm agent for each thread.
type Pool struct {
	Program string
	drivers sync.Map
}

// Prompt starts the thread's agent if it has none. A thread has one turn at a time.
func (p *Pool) Prompt(thread, text string) (string, error) {
	d, warm := p.drivers.Load(thread)
	if !warm {
		var err error
		if d, err = Drive(exec.CommandContext(context.Background(), p.Program)); err != nil {
			return "", err
		}
		p.drivers.Store(thread, d)
	}
	return d.(*Driver).Prompt(text)
}

// Close ends every agent.
func (p *Pool) Close() {
	for _, d := range p.drivers.Range {
		_ = d.(*Driver).Close() // It has done its work.
	}
}
