package shellagent

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/coder/acp-go-sdk"
)

const introduction = "This is Belay's shell agent, not an AI: it runs each message as a shell command once that is approved.\n"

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
	return turn{conn: a.conn, commands: &a.commands, session: id, dir: s.dir, call: acp.ToolCallId(rand.Text())}, first, nil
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
