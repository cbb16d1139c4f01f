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
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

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
		t.say(ctx, "There is no command to run.\n")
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
