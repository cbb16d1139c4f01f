// Package shellagent is an ACP agent that needs no model and no key: it asks
// permission to run each message as a shell command. It lets people try Belay,
// and script it, before they have installed anything else.
//
// The agent is part of every executable that holds a node, which starts itself
// under another name:
//
//	if shellagent.Invoked() {
//		os.Exit(shellagent.Main())
//	}
package shellagent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/coder/acp-go-sdk"
)

// Name is the argv[0] under which the executable acts as the shell agent.
const Name = "belay-shell-agent"

// Invoked reports whether this process was started as the shell agent.
func Invoked() bool {
	return len(os.Args) > 0 && filepath.Base(os.Args[0]) == Name
}

// Main speaks ACP on standard input and output until the client leaves or a
// signal says to stop, and returns the exit code.
func Main() int {
	// Left alone, SIGPIPE would end the agent before it has killed its command.
	signals := []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	defer stop()
	serve(ctx, os.Stdin, os.Stdout)
	return 0
}

// serve kills the running commands before it returns.
func serve(ctx context.Context, in io.Reader, out io.Writer) {
	a := &agent{sessions: make(map[acp.SessionId]*session)}

	// The connection starts to call the agent before it is returned.
	a.mu.Lock()
	a.conn = acp.NewAgentSideConnection(a, out, in)
	a.conn.SetLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	a.mu.Unlock()

	select {
	case <-a.conn.Done():
	case <-ctx.Done():
	}
	a.commands.killAll()
}

const introduction = "This is Belay's shell agent, not an AI: " +
	"it runs each message as a shell command once that is approved.\n"

type agent struct {
	unsupported
	commands commands

	mu       sync.Mutex
	conn     *acp.AgentSideConnection
	sessions map[acp.SessionId]*session
}

type session struct {
	dir        string
	introduced bool
}

func (*agent) Initialize(context.Context, acp.InitializeRequest) (acp.InitializeResponse, error) {
	return acp.InitializeResponse{
		ProtocolVersion: acp.ProtocolVersionNumber,
		AuthMethods:     []acp.AuthMethod{},
		AgentCapabilities: acp.AgentCapabilities{
			SessionCapabilities: acp.SessionCapabilities{Resume: &acp.SessionResumeCapabilities{}},
		},
	}, nil
}

func (a *agent) NewSession(_ context.Context, req acp.NewSessionRequest) (acp.NewSessionResponse, error) {
	id := acp.SessionId(rand.Text())
	a.open(id, &session{dir: req.Cwd})
	return acp.NewSessionResponse{SessionId: id}, nil
}

// ResumeSession takes any id, as a session has nothing to remember.
func (a *agent) ResumeSession(_ context.Context, req acp.ResumeSessionRequest) (acp.ResumeSessionResponse, error) {
	a.open(req.SessionId, &session{dir: req.Cwd, introduced: true})
	return acp.ResumeSessionResponse{}, nil
}

func (a *agent) open(id acp.SessionId, s *session) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sessions[id] = s
}

// Cancel has nothing to do: the connection cancels the prompt's context.
func (*agent) Cancel(context.Context, acp.CancelNotification) error { return nil }

func (a *agent) Prompt(ctx context.Context, req acp.PromptRequest) (acp.PromptResponse, error) {
	t, first, err := a.beginTurn(req.SessionId)
	if err != nil {
		return acp.PromptResponse{}, err
	}
	if first {
		t.say(ctx, introduction)
	}
	command := commandIn(req.Prompt)
	if strings.TrimSpace(command) == "" {
		t.say(ctx, whyNoCommand(req.Prompt))
		return acp.PromptResponse{StopReason: acp.StopReasonEndTurn}, nil
	}
	reason, err := t.take(ctx, command)
	return acp.PromptResponse{StopReason: reason}, err
}

func (a *agent) beginTurn(id acp.SessionId) (t turn, first bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, ok := a.sessions[id]
	if !ok {
		return turn{}, false, acp.NewInvalidParams(fmt.Sprintf("unknown session %q: create or resume it first", id))
	}
	first, s.introduced = !s.introduced, true
	call := acp.ToolCallId(rand.Text())
	return turn{conn: a.conn, commands: &a.commands, session: id, dir: s.dir, call: call}, first, nil
}

// Resumes is the _meta key of a text block that is no command, but Belay's word
// that a pause is over. Its value is the command to ask for again.
const Resumes = "belay/resumes"

// CutShort is a further key of such a block, and is set if the pause has interrupted a command.
const CutShort = "belay/cut_short"

func whyNoCommand(prompt []acp.ContentBlock) string {
	cutShort := func(block acp.ContentBlock) bool { return block.Text != nil && block.Text.Meta[CutShort] != nil }
	if slices.ContainsFunc(prompt, cutShort) {
		return "The pause for a host cut the command short. A part of it has run, so it is not repeated: send it again.\n"
	}
	return "There is no command to run.\n"
}

// commandIn returns the user's message. The text blocks before it are context
// from Belay, which may quote earlier commands and must never be run.
func commandIn(prompt []acp.ContentBlock) (command string) {
	for _, block := range slices.Backward(prompt) {
		switch text := block.Text; {
		case text == nil:
		case text.Meta[Resumes] != nil:
			_ = text.Meta.Get(Resumes, &command) // Anything but a string is no command.
			return command
		default:
			return text.Text
		}
	}
	return ""
}

// unsupported has the methods of acp.Agent that the shell agent does not offer.
type unsupported struct{}

func (unsupported) Authenticate(context.Context, acp.AuthenticateRequest) (acp.AuthenticateResponse, error) {
	return acp.AuthenticateResponse{}, acp.NewMethodNotFound(acp.AgentMethodAuthenticate)
}

func (unsupported) Logout(context.Context, acp.LogoutRequest) (acp.LogoutResponse, error) {
	return acp.LogoutResponse{}, acp.NewMethodNotFound(acp.AgentMethodLogout)
}

func (unsupported) CloseSession(context.Context, acp.CloseSessionRequest) (acp.CloseSessionResponse, error) {
	return acp.CloseSessionResponse{}, acp.NewMethodNotFound(acp.AgentMethodSessionClose)
}

func (unsupported) DeleteSession(context.Context, acp.DeleteSessionRequest) (acp.DeleteSessionResponse, error) {
	return acp.DeleteSessionResponse{}, acp.NewMethodNotFound(acp.AgentMethodSessionDelete)
}

func (unsupported) ListSessions(context.Context, acp.ListSessionsRequest) (acp.ListSessionsResponse, error) {
	return acp.ListSessionsResponse{}, acp.NewMethodNotFound(acp.AgentMethodSessionList)
}

func (unsupported) SetSessionConfigOption(
	context.Context, acp.SetSessionConfigOptionRequest,
) (acp.SetSessionConfigOptionResponse, error) {
	return acp.SetSessionConfigOptionResponse{}, acp.NewMethodNotFound(acp.AgentMethodSessionSetConfigOption)
}

func (unsupported) SetSessionMode(context.Context, acp.SetSessionModeRequest) (acp.SetSessionModeResponse, error) {
	return acp.SetSessionModeResponse{}, acp.NewMethodNotFound(acp.AgentMethodSessionSetMode)
}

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
