package shellagent

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/acp-go-sdk"
	"github.com/stretchr/testify/require"
)

// patience bounds a test that would otherwise hang.
const patience = time.Minute

type object = map[string]any

// client drives a real agent process, one frame at a time.
type client struct {
	t       *testing.T
	agent   *exec.Cmd
	stdin   io.WriteCloser
	frames  *json.Decoder
	dir     string
	session string

	// What the agent has sent since the last prompt.
	said strings.Builder
	call toolCall
}

type frame struct {
	ID     any
	Method string
	Error  *acp.RequestError
	Result struct{ SessionID, StopReason string }
	Params struct {
		Update   json.RawMessage
		ToolCall toolCall
		Options  []struct{ OptionID, Kind string }
	}
}

type toolCall struct {
	Title, Kind, Status string
	RawInput, RawOutput object
	Content             []struct{ Content struct{ Text string } }
}

func startAgent(t *testing.T) *client {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	stdout, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, stdout.SetReadDeadline(time.Now().Add(patience)))

	c := &client{t: t, dir: t.TempDir(), frames: json.NewDecoder(stdout)}
	c.agent = &exec.Cmd{Path: self, Args: []string{Name}, Stdout: writer, Stderr: os.Stderr}
	c.agent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // As the shim starts it.
	c.stdin, err = c.agent.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, c.agent.Start())
	t.Cleanup(func() {
		_ = c.stdin.Close()
		require.NoError(t, c.agent.Wait())
		_ = stdout.Close()
	})

	c.request("initialize", object{"protocolVersion": 1})
	require.Nil(t, c.reply().Error)
	return c
}

// resumedAgent has a session in which the agent does not introduce itself.
func resumedAgent(t *testing.T) *client {
	t.Helper()
	c := startAgent(t)
	c.session = "earlier"
	c.request("session/resume", object{"sessionId": c.session, "cwd": c.dir})
	require.Nil(t, c.reply().Error)
	return c
}

func (c *client) send(message object) {
	message["jsonrpc"] = "2.0"
	require.NoError(c.t, json.NewEncoder(c.stdin).Encode(message))
}

func (c *client) request(method string, params object) {
	c.send(object{"id": 1, "method": method, "params": params})
}

func (c *client) prompt(blocks ...acp.ContentBlock) {
	c.said.Reset()
	c.call = toolCall{}
	c.request("session/prompt", object{"sessionId": c.session, "prompt": blocks})
}

func (c *client) cancel() {
	c.send(object{"method": "session/cancel", "params": object{"sessionId": c.session}})
}

// until records updates up to the next frame with the method, which it returns.
func (c *client) until(method string) frame {
	for {
		var f frame
		require.NoError(c.t, c.frames.Decode(&f))
		if f.Method == "session/update" {
			c.record(f.Params.Update)
		}
		if f.Method == method {
			return f
		}
	}
}

func (c *client) reply() frame { return c.until("") }

func (c *client) record(update json.RawMessage) {
	var chunk struct{ Content struct{ Text string } }
	if json.Unmarshal(update, &chunk) == nil && chunk.Content.Text != "" {
		c.said.WriteString(chunk.Content.Text)
		return
	}
	require.NoError(c.t, json.Unmarshal(update, &c.call))
}

// answer picks the option of this kind in the next request for permission.
func (c *client) answer(kind string) toolCall {
	request := c.until("session/request_permission")
	for _, option := range request.Params.Options {
		if option.Kind == kind {
			c.send(object{"id": request.ID, "result": object{"outcome": object{"outcome": "selected", "optionId": option.OptionID}}})
			return request.Params.ToolCall
		}
	}
	require.FailNow(c.t, "the agent offers no "+kind)
	return toolCall{}
}

func (c *client) begin(command string) {
	c.prompt(acp.TextBlock(command))
	c.answer("allow_once")
}

func (c *client) run(command string) {
	c.begin(command)
	require.Equal(c.t, "end_turn", c.reply().Result.StopReason)
}

func (c *client) awaitText(text string) {
	for !strings.Contains(c.said.String(), text) {
		c.until("session/update")
	}
}

// fifo makes a named pipe in the session's folder and opens it for reading. Its
// end shows that every process that had it open for writing is gone.
func (c *client) fifo(name string) *os.File {
	path := filepath.Join(c.dir, name)
	require.NoError(c.t, syscall.Mkfifo(path, 0o600))
	fifo, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = fifo.Close() })
	require.NoError(c.t, fifo.SetReadDeadline(time.Now().Add(patience)))
	return fifo
}
