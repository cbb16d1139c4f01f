package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
)

// Greet shakes hands, and refuses a program that its preset cannot make ask.
// It is the first step of Open.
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
	program := cmp.Or(hello.AgentInfo, &acp.Implementation{})
	return hello, a.launch.Identity.Verify(program.Name, program.Version)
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
	var usual controls
	if earlier != "" && a.launch.Reverts {
		if usual, err = a.defaults(ctx, params); err != nil {
			return ready, err
		}
	}
	if earlier != "" {
		ready.Restored = a.restore(ctx, hello.AgentCapabilities, params, earlier)
	}
	if ready.Restored != "" && a.launch.Model == "" && !a.canUse(usual.model.current) {
		ready.Restored = "" // A new session has that model, and gets a transcript.
	}
	if ready.Restored == "" {
		if err := a.attach(ctx, acp.AgentMethodSessionNew, params); err != nil {
			return ready, a.explain(err)
		}
	}
	a.mu.Lock()
	a.session, ready.Session = a.offers.session, string(a.offers.session)
	a.mu.Unlock()
	return ready, a.configure(ctx, ready.Restored != "", usual)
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
	case can.SessionCapabilities.Resume != nil && a.attach(ctx, acp.AgentMethodSessionResume, params) == nil:
		return "resume"
	case can.LoadSession && a.attach(ctx, acp.AgentMethodSessionLoad, params) == nil:
		return "load"
	}
	return ""
}

// defaults opens a session only to see what it is set to. ACP has no other way to tell.
func (a *Agent) defaults(ctx context.Context, params sessionParams) (controls, error) {
	params.Servers = []acp.McpServer{}
	if err := a.attach(ctx, acp.AgentMethodSessionNew, params); err != nil {
		return controls{}, a.explain(err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// An agent that cannot close it keeps it until the teardown.
	a.conn.Go(acp.AgentMethodSessionClose, map[string]any{"sessionId": a.offers.session}, func(json.RawMessage, error) {})
	return a.offers.controls, nil
}

// canUse reports whether the session has a model, or offers it. Any will do for "".
func (a *Agent) canUse(model string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return model == "" || model == a.offers.model.current || a.offers.model.has(model)
}

// attach asks for a session, and has offers follow it from the first word.
func (a *Agent) attach(ctx context.Context, method string, params sessionParams) error {
	o := &a.offers
	return a.await(ctx, func(done func(error)) {
		*o = offers{agent: a, session: acp.SessionId(params.Session), quit: o.quit}
		a.conn.Go(method, params, func(result json.RawMessage, err error) {
			a.mu.Lock()
			defer a.mu.Unlock()
			if err == nil && o.session == "" {
				o.session, err = sessionIn(result)
			}
			o.read(result)
			done(err)
		})
	})
}

func sessionIn(result json.RawMessage) (acp.SessionId, error) {
	var created struct{ SessionID acp.SessionId }
	if json.Unmarshal(result, &created) != nil || created.SessionID == "" || len(created.SessionID) > contracts.MaxReason {
		return "", errors.New("the agent gave no usable session id")
	}
	return created.SessionID, nil
}

// await calls begin with the lock held, and waits until that is done.
func (a *Agent) await(ctx context.Context, begin func(done func(error))) error {
	result := make(chan error, 1)
	a.mu.Lock()
	begin(func(err error) { result <- err })
	a.mu.Unlock()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
