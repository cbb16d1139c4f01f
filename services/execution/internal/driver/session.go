package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// Greet shakes hands. It is the first step of Open.
func (a *Agent) Greet(ctx context.Context) (hello acp.InitializeResponse, err error) {
	err = a.conn.Call(ctx, acp.AgentMethodInitialize, acp.InitializeRequest{
		ProtocolVersion: acp.ProtocolVersionNumber, ClientInfo: &acp.Implementation{Name: "belay", Version: "1"},
		ClientCapabilities: acp.ClientCapabilities{
			Elicitation: &acp.ElicitationCapabilities{Form: &acp.ElicitationFormCapabilities{}},
			Subagents:   &acp.SubagentCapabilities{},
		},
	}, &hello)
	switch {
	case err != nil:
		return hello, a.explain(err)
	case hello.ProtocolVersion != acp.ProtocolVersionNumber:
		return hello, fmt.Errorf("the agent speaks version %d of ACP, and Belay version %d", hello.ProtocolVersion, acp.ProtocolVersionNumber)
	}
	return hello, nil
}

// Open shakes hands and gives the agent a session in dir. It restores the session
// earlier if there is one and the agent can. Restored is empty if it did not.
func (a *Agent) Open(ctx context.Context, dir, earlier string) (ready contracts.EnvironmentReady, err error) {
	hello, err := a.Greet(ctx)
	if err != nil {
		return ready, err
	}
	var steering struct{ Supported bool }
	_ = hello.Meta.Get("steering", &steering) // Most agents say nothing of it.
	a.accepts, ready.CanSteer = hello.AgentCapabilities.PromptCapabilities, steering.Supported
	a.dir, a.workspace = dir, workspacePattern(dir)
	ready.Workspace, ready.BatchApprovals = dir, a.launch.BatchApprovals
	ready.Tokens, ready.Cost = a.launch.Tokens, a.launch.Cost

	params := sessionParams{Dir: dir, Servers: []acp.McpServer{}, Meta: a.launch.SessionMeta}
	if s := a.launch.ToolServer; s != nil {
		params.Servers = append(params.Servers, acp.McpServer{Stdio: &acp.McpServerStdio{
			Name: s.Name, Command: s.Command, Args: s.Args, Env: []acp.EnvVariable{{Name: s.SecretName, Value: s.Secret}},
		}})
	}
	if earlier != "" {
		ready.Restored = a.restore(ctx, hello.AgentCapabilities, params, earlier)
	}
	if ready.Session = earlier; ready.Restored == "" {
		if ready.Session, err = a.create(ctx, params); err != nil {
			return ready, err
		}
	}
	a.mu.Lock()
	a.session = acp.SessionId(ready.Session)
	a.mu.Unlock()
	return ready, a.configure(ctx)
}

// sessionParams serves session/new, session/resume and session/load alike.
type sessionParams struct {
	Session string          `json:"sessionId,omitempty"`
	Dir     string          `json:"cwd"`
	Servers []acp.McpServer `json:"mcpServers"`
	Meta    map[string]any  `json:"_meta,omitempty"`
}

// restore returns the way that worked, if one did.
func (a *Agent) restore(ctx context.Context, can acp.AgentCapabilities, params sessionParams, session string) string {
	params.Session = session
	switch {
	case can.SessionCapabilities.Resume != nil && a.conn.Call(ctx, acp.AgentMethodSessionResume, params, nil) == nil:
		return "resume"
	case can.LoadSession && a.conn.Call(ctx, acp.AgentMethodSessionLoad, params, nil) == nil:
		return "load"
	}
	return ""
}

func (a *Agent) create(ctx context.Context, params sessionParams) (string, error) {
	var created struct {
		Session string `json:"sessionId"`
	}
	if err := a.conn.Call(ctx, acp.AgentMethodSessionNew, params, &created); err != nil {
		return "", a.explain(err)
	}
	if created.Session == "" || len(created.Session) > contracts.MaxReason {
		return "", errors.New("the agent gave no usable session id")
	}
	return created.Session, nil
}

func (a *Agent) configure(ctx context.Context) error {
	for _, s := range a.launch.Settings {
		params := map[string]any{"sessionId": a.session, "configId": s.ID, "value": s.Value}
		if err := a.conn.Call(ctx, acp.AgentMethodSessionSetConfigOption, params, nil); err != nil {
			return fmt.Errorf("the agent did not take %q as its %s: %w", s.Value, s.ID, a.explain(err))
		}
	}
	return nil
}
