package shellagent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/coder/acp-go-sdk"
)

const (
	optionAllow  = "allow"
	optionReject = "reject"
)

// A turn is one command, from the request for permission to its exit status.
type turn struct {
	conn     *acp.AgentSideConnection
	commands *commands
	session  acp.SessionId
	call     acp.ToolCallId
	dir      string
}

func (t turn) take(ctx context.Context, command string) (acp.StopReason, error) {
	input, _ := json.Marshal(map[string]string{"command": command}) // Strings always encode.
	t.update(ctx, acp.StartToolCall(t.call, command, acp.WithStartKind(acp.ToolKindExecute),
		acp.WithStartStatus(acp.ToolCallStatusPending), acp.WithStartRawInput(json.RawMessage(input))))

	// The request repeats the call, so that it can be judged by itself.
	answer, err := t.conn.RequestPermission(ctx, acp.RequestPermissionRequest{
		SessionId: t.session,
		ToolCall: acp.ToolCallUpdate{
			ToolCallId: t.call,
			Title:      acp.PatchSet(command),
			Kind:       acp.PatchSet(acp.ToolKindExecute),
			RawInput:   acp.PatchSet[json.RawMessage](input),
		},
		Options: []acp.PermissionOption{
			{OptionId: optionAllow, Name: "Run it", Kind: acp.PermissionOptionKindAllowOnce},
			{OptionId: optionReject, Name: "Do not run it", Kind: acp.PermissionOptionKindRejectOnce},
		},
	})

	switch {
	case cancelled(ctx) || answer.Outcome.Cancelled != nil:
		t.fail(ctx, "Not run: the turn was cancelled.")
		return acp.StopReasonCancelled, nil
	case err != nil:
		t.fail(ctx, "Not run: the request for permission failed.")
		return "", fmt.Errorf("ask for permission: %w", err)
	case answer.Outcome.Selected == nil || answer.Outcome.Selected.OptionId != optionAllow:
		t.fail(ctx, "Not run: permission was denied.")
		t.say(ctx, "[not run: permission was denied]\n")
		return acp.StopReasonEndTurn, nil
	}

	t.run(ctx, command)
	if cancelled(ctx) {
		return acp.StopReasonCancelled, nil
	}
	return acp.StopReasonEndTurn, nil
}

func (t turn) run(ctx context.Context, command string) {
	t.update(ctx, acp.UpdateToolCall(t.call, acp.WithUpdateStatus(acp.ToolCallStatusInProgress)))
	out := &output{emit: func(text string) { t.say(ctx, text) }}
	code, err := t.commands.run(ctx, t.dir, command, out)
	out.flush()
	if err != nil {
		t.fail(ctx, fmt.Sprintf("Could not run the command in %s: %v", t.dir, err))
		return
	}
	status := acp.ToolCallStatusCompleted
	if code != 0 {
		status = acp.ToolCallStatusFailed
	}
	if code != 0 && !cancelled(ctx) {
		t.say(ctx, fmt.Sprintf("[exit status %d]\n", code))
	}
	t.update(ctx, acp.UpdateToolCall(t.call,
		acp.WithUpdateStatus(status), withText(out.tail), acp.WithUpdateRawOutput(map[string]int{"exit_code": code})))
}

func (t turn) fail(ctx context.Context, reason string) {
	t.update(ctx, acp.UpdateToolCall(t.call, acp.WithUpdateStatus(acp.ToolCallStatusFailed), withText(reason)))
}

func (t turn) say(ctx context.Context, text string) {
	t.update(ctx, acp.UpdateAgentMessageText(text))
}

// update goes out even after a cancel, so that the call is closed. It can only
// fail when the client has left, which ends the agent.
func (t turn) update(ctx context.Context, update acp.SessionUpdate) {
	_ = t.conn.SessionUpdate(context.WithoutCancel(ctx), acp.SessionNotification{SessionId: t.session, Update: update})
}

// cancelled reports a session/cancel, which ACP answers with a stop reason and not an error.
func cancelled(ctx context.Context) bool {
	return ctx.Err() != nil
}

func withText(text string) acp.ToolCallUpdateOpt {
	return acp.WithUpdateContent([]acp.ToolCallContent{acp.ToolContent(acp.TextBlock(text))})
}

// largestPipe is the most that an unprivileged program can make a pipe hold.
const largestPipe = 1 << 20

// commands are the shells that are running. They stay in the agent's process
// group, which is all that the weakest isolation can reach. So the agent kills
// only a shell, and leaves its children to the teardown that follows.
type commands struct {
	mu      sync.Mutex
	running []*exec.Cmd
	closed  bool
}

// run copies the command's output to out, and returns its exit status once the
// shell has ended. Children that it left in the background live on.
func (c *commands) run(ctx context.Context, dir, command string, out io.Writer) (int, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	// Closing the pipe would kill a background child at its next write.
	defer func() { go discard(reader) }()

	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", "--", command)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, writer, writer
	err = c.start(cmd)
	_ = writer.Close()
	if err != nil {
		return 0, err
	}

	// The end of the output may never come, so the shell's exit ends the copy.
	ended := make(chan error)
	go func() {
		err := c.wait(cmd)
		_ = reader.SetReadDeadline(time.Now())
		ended <- err
	}()
	_, _ = io.Copy(out, reader)
	err = <-ended
	_ = reader.SetReadDeadline(time.Time{})
	copyBuffered(out, reader)

	if cmd.ProcessState == nil {
		return 0, err
	}
	return exitStatus(cmd.ProcessState), nil
}

func (c *commands) start(cmd *exec.Cmd) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errors.New("the agent is stopping")
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.running = append(c.running, cmd)
	return nil
}

func (c *commands) wait(cmd *exec.Cmd) error {
	err := cmd.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running = slices.DeleteFunc(c.running, func(other *exec.Cmd) bool { return other == cmd })
	return err
}

// killAll kills the running shells and lets no more start.
func (c *commands) killAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, cmd := range c.running {
		_ = cmd.Process.Kill() // It fails only if the command has just ended.
	}
}

// copyBuffered copies what the pipe holds now, without waiting for more. One
// read takes all that the shell wrote, however busy a background child is.
func copyBuffered(out io.Writer, pipe *os.File) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	buffer, n := make([]byte, largestPipe), 0
	_ = raw.Read(func(fd uintptr) bool {
		n, _ = syscall.Read(int(fd), buffer)
		return true
	})
	if n > 0 {
		_, _ = out.Write(buffer[:n])
	}
}

func discard(pipe *os.File) {
	defer pipe.Close()
	_, _ = io.Copy(io.Discard, pipe)
}

// exitStatus reports death by a signal as shells do.
func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// tailSize is how much of the output is repeated in the finished tool call.
const tailSize = 4096

// output turns a command's bytes into pieces of valid UTF-8.
type output struct {
	emit func(text string)
	// tail is the end of what was emitted.
	tail string
	// partial is the start of a character whose other bytes have yet to come.
	partial []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.partial = append(o.partial, p...)
	o.send(wholeCharacters(o.partial))
	return len(p), nil
}

// flush gives up on an unfinished character.
func (o *output) flush() {
	o.send(len(o.partial))
}

// send emits the first n waiting bytes.
func (o *output) send(n int) {
	if n == 0 {
		return
	}
	text := strings.ToValidUTF8(string(o.partial[:n]), string(utf8.RuneError))
	o.partial = o.partial[n:]
	o.emit(text)

	o.tail += text
	// Only a character that was cut in two can be invalid here.
	o.tail = strings.ToValidUTF8(o.tail[max(0, len(o.tail)-tailSize):], "")
}

// wholeCharacters returns the length of data without an unfinished last character.
func wholeCharacters(data []byte) int {
	for i := max(0, len(data)-utf8.UTFMax+1); i < len(data); i++ {
		if !utf8.FullRune(data[i:]) {
			return i
		}
	}
	return len(data)
}
