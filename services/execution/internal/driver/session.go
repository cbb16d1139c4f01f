package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/agents"
)

// opener shakes hands, opens or restores the session, and gives it the thread's settings.
// Unlike the other parts it waits for the agent, so it takes the link's lock step by step.
type opener struct {
	link      *link
	launch    *agents.Launch
	settings  *settings
	workspace *workspace
	explainer

	accepts acp.PromptCapabilities
}

func (o *opener) greet(ctx context.Context) (hello acp.InitializeResponse, err error) {
	const ours = acp.ProtocolVersionNumber
	request := acp.InitializeRequest{
		ProtocolVersion: ours, ClientInfo: &acp.Implementation{Name: "belay", Version: "1"},
		ClientCapabilities: acp.ClientCapabilities{
			Elicitation: &acp.ElicitationCapabilities{Form: &acp.ElicitationFormCapabilities{}},
			Subagents:   &acp.SubagentCapabilities{},
		},
	}
	var answer json.RawMessage
	err = o.link.await(ctx, func(done func(error)) {
		o.link.request(acp.AgentMethodInitialize, request, func(result json.RawMessage, err error) {
			answer = result
			done(err)
		})
	})
	if err == nil {
		err = json.Unmarshal(answer, &hello)
	}
	switch {
	case err != nil:
		return hello, o.explain(err)
	case hello.ProtocolVersion != ours:
		return hello, fmt.Errorf("the agent speaks version %d of ACP, and Belay version %d", hello.ProtocolVersion, ours)
	}
	program := cmp.Or(hello.AgentInfo, &acp.Implementation{})
	return hello, o.launch.Identity.Verify(program.Name, program.Version)
}

func (o *opener) open(ctx context.Context, dir, earlier string) (ready contracts.EnvironmentReady, err error) {
	hello, err := o.greet(ctx)
	if err != nil {
		return ready, err
	}
	if err := o.checkHook(ctx, dir); err != nil {
		return ready, err
	}
	var steering struct{ Supported bool }
	_ = hello.Meta.Get("steering", &steering) // Most agents say nothing of it.
	o.accepts = hello.AgentCapabilities.PromptCapabilities
	o.link.do(func() { o.workspace.setDir(dir) })
	ready = contracts.EnvironmentReady{
		Workspace: dir, CanSteer: steering.Supported,
		BatchApprovals: o.launch.BatchApprovals, Tokens: cmp.Or(o.launch.Counted, o.launch.Tokens), Cost: o.launch.Cost,
	}

	params := sessionParams{Dir: dir, Servers: []acp.McpServer{}, Meta: o.launch.SessionMeta}
	if s := o.launch.ToolServer; s != nil {
		params.Servers = append(params.Servers, acp.McpServer{Stdio: &acp.McpServerStdio{
			Name: s.Name, Command: s.Command, Args: s.Args, Env: []acp.EnvVariable{{Name: s.SecretName, Value: s.Secret}},
		}})
	}
	var usual controls
	if earlier != "" && o.launch.Reverts {
		if usual, err = o.defaults(ctx, params); err != nil {
			return ready, err
		}
	}
	if earlier != "" {
		ready.Restored = o.restore(ctx, hello.AgentCapabilities, params, earlier)
	}
	if ready.Restored != "" && o.launch.Model == "" && !o.canUse(usual.model.current) {
		ready.Restored = "" // A new session has that model, and gets a transcript.
	}
	if ready.Restored == "" {
		if err := o.attach(ctx, acp.AgentMethodSessionNew, params); err != nil {
			return ready, o.explain(err)
		}
	}
	o.link.do(func() { o.link.session, ready.Session = o.settings.session, string(o.settings.session) })
	return ready, o.configure(ctx, ready.Restored != "", usual)
}

// sessionParams serves session/new, session/resume and session/load alike.
type sessionParams struct {
	Session string          `json:"sessionId,omitempty"`
	Dir     string          `json:"cwd"`
	Servers []acp.McpServer `json:"mcpServers"`
	Meta    map[string]any  `json:"_meta,omitempty"`
}

// restore returns the way that worked, if one did.
func (o *opener) restore(ctx context.Context, can acp.AgentCapabilities, params sessionParams, session string) string {
	params.Session = session
	switch {
	case can.SessionCapabilities.Resume != nil && o.attach(ctx, acp.AgentMethodSessionResume, params) == nil:
		return "resume"
	case can.LoadSession && o.attach(ctx, acp.AgentMethodSessionLoad, params) == nil:
		return "load"
	}
	return ""
}

// defaults opens a session only to see what it is set to. ACP has no other way to tell.
func (o *opener) defaults(ctx context.Context, params sessionParams) (controls, error) {
	params.Servers = []acp.McpServer{}
	if err := o.attach(ctx, acp.AgentMethodSessionNew, params); err != nil {
		return controls{}, o.explain(err)
	}
	now := o.current()
	// An agent that cannot close it keeps it until the teardown.
	o.link.Go(acp.AgentMethodSessionClose, map[string]any{"sessionId": now.session}, func(json.RawMessage, error) {})
	return now.controls, nil
}

func (o *opener) current() sessionSettings {
	return locked(o.link, func() sessionSettings { return o.settings.sessionSettings })
}

// canUse reports whether the session has a model, or offers it. Any will do for "".
func (o *opener) canUse(model string) bool {
	s := o.settings
	return model == "" || locked(o.link, func() bool { return model == s.model.current || s.model.has(model) })
}

// attach asks for a session, and has the settings follow it from the first word.
func (o *opener) attach(ctx context.Context, method string, params sessionParams) error {
	s := o.settings
	return o.link.await(ctx, func(done func(error)) {
		s.sessionSettings = sessionSettings{session: acp.SessionId(params.Session)}
		o.link.request(method, params, func(result json.RawMessage, err error) {
			if err == nil && s.session == "" {
				s.session, err = sessionIn(result)
			}
			s.read(result)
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

// configure gives a session the thread's settings, whatever it was left with. The
// model comes first, as it decides which efforts and modes there are. Usual is what a
// new session has, if the thread goes back to that.
func (o *opener) configure(ctx context.Context, restored bool, usual controls) error {
	if err := o.chooseModel(ctx, usual.model.current); err != nil {
		return err
	}
	offer, modes := locked(o.link, o.settings.offer), o.current().mode
	if o.launch.NoModel != "" && offer.Model == o.launch.NoModel {
		return o.loggedOut()
	}
	wanted := o.launch.Chosen
	wanted.Model = "" // It is in use, whatever the agent calls it.
	if err := offer.Lacks(wanted); err != nil {
		return &Failure{Cause: contracts.CauseUnsupported, Text: err.Error()}
	}
	usualEffort := cmp.Or(usual.effort.current, contracts.Default)
	if wanted.Effort == "" && o.launch.Reverts && slices.Contains(offer.Efforts, usualEffort) {
		wanted.Effort = usualEffort
	}
	if wanted.Effort != "" {
		if err := o.link.await(ctx, func(done func(error)) { o.settings.setEffort(wanted.Effort, done) }); err != nil {
			return fmt.Errorf("the agent did not take %q as its effort: %w", wanted.Effort, o.explain(err))
		}
	}
	for _, mode := range modesToSet(modes, o.launch.AskMode, wanted.Plan, restored) {
		if err := o.link.await(ctx, func(done func(error)) { o.settings.setMode(mode, done) }); err != nil {
			return fmt.Errorf("the agent did not take %q as its mode: %w", mode, o.explain(err))
		}
	}
	o.link.do(func() { o.settings.startReporting(wanted.Plan) })
	return nil
}

// modesToSet returns the modes to go through, in order. The way to a plan leads through the
// mode that asks, as an agent returns to the mode from which it began to plan. If no such mode
// is known, it only takes a restored session out of a plan that the thread has left.
func modesToSet(modes control, ask string, plan, restored bool) (path []string) {
	if ask != "" {
		path = append(path, ask)
	} else if !plan && restored && modes.current == agents.PlanMode {
		// Agents list their usual mode first.
		if i := slices.IndexFunc(modes.values, func(mode string) bool { return mode != agents.PlanMode }); i >= 0 {
			path = append(path, modes.values[max(i, slices.Index(modes.values, "default"))])
		}
	}
	if plan {
		path = append(path, agents.PlanMode)
	}
	return path
}

// chooseModel lets the agent judge the name, as some take more than they list.
func (o *opener) chooseModel(ctx context.Context, usual string) error {
	s, launch, before := o.settings, o.launch, o.current().model
	id, listed := cmp.Or(launch.Model, usual), launch.Model == ""
	if i := slices.IndexFunc(before.values, func(value string) bool { return s.modelName(value) == id }); i >= 0 {
		id, listed = before.values[i], true
	}
	if id == "" || id == before.current || launch.Model != "" && launch.StartsWithModel && !launch.MayIgnoreModel {
		return nil
	}
	err := o.link.await(ctx, func(done func(error)) { s.setModel(id, done) })

	o.link.Lock()
	defer o.link.Unlock()
	_, refused := errors.AsType[*acp.RequestError](err)
	ignored := err == nil && !listed && s.model.current == before.current
	switch {
	case err == nil && !ignored:
		s.takesUnlisted = !listed
		return nil
	case launch.NoModel != "" && before.current == launch.NoModel:
		return o.loggedOut()
	case listed || !refused && !ignored || FailureOf(o.explain(err)).Cause == contracts.CauseLogin:
		return fmt.Errorf("the agent did not take %q as its model: %w", id, o.explain(err))
	}
	wanted := contracts.Settings{Agent: launch.Chosen.Agent, Model: launch.Model}
	lacks := contracts.Offer{Models: s.offer().Models}.Lacks(wanted)
	if launch.Chosen.Model == "" {
		return fmt.Errorf("correct the `model` of its entry in the node's configuration: %w", lacks)
	}
	return &Failure{Cause: contracts.CauseUnsupported, Text: fmt.Sprint(lacks)}
}

func (o *opener) loggedOut() error {
	return &Failure{Cause: contracts.CauseLogin, Text: "the agent is not logged in, and has no model. " + o.login}
}

// mostForgotten bounds the blocks that are kept through a row of failures.
const mostForgotten = 64

// transient are the causes after which an agent is told to go on with what it was asked.
var transient = []contracts.Cause{contracts.CauseUsageLimit, contracts.CauseRateLimit, contracts.CauseModelUnreachable}

// conversation tells dispatch when the session that was opened is no longer the one for a
// later process to restore: the agent has begun another, or has dropped a prompt from it.
type conversation struct {
	link *link
	out  *output
	// saysCleared and forgets are the launch's SaysCleared and ForgetsFailedPrompt.
	saysCleared string
	forgets     bool

	// session is the one to restore, if it is not the one that was opened.
	session string
	// cleared is set from a reset of Claude's conversation until it names the new session.
	cleared bool
	// commanded is set while the latest prompt is one of the agent's own commands.
	commanded bool
	// forgotten are the prompts that the agent has dropped because its model failed. This
	// process gets them again with the next prompt. Until then the session is not worth
	// restoring, so a new process gets a transcript instead.
	forgotten []acp.ContentBlock
	// prompt is that of the step in progress, if the agent may yet drop it.
	prompt []acp.ContentBlock
}

// beginPrompt returns what to send for a prompt: what the agent has forgotten, and then the content.
func (c *conversation) beginPrompt(content []acp.ContentBlock) []acp.ContentBlock {
	c.commanded = len(content) > 0 && strings.HasPrefix(strings.TrimSpace(textOf(content[0])), "/")
	c.prompt = nil
	// An agent knows a command only at the start, and gives it to no model.
	if !c.forgets || c.commanded {
		return content
	}
	c.prompt = slices.Concat(c.forgotten, content)
	return slices.Clone(c.prompt)
}

// endPrompt takes the end of a step, and whether the model has answered it with a call.
func (c *conversation) endPrompt(reply Reply, called bool) {
	switch {
	case c.prompt == nil:
	case !called && slices.Contains(transient, FailureOf(reply.Err).Cause):
		if c.forgotten == nil {
			c.out.put(wire.Item{Session: &contracts.SessionChanged{}})
		}
		c.forgotten = append(c.prompt[max(len(c.prompt)-mostForgotten, 0):], acp.TextBlock("\n\n"))
	case c.forgotten != nil && reply.StopReason != string(acp.StopReasonCancelled):
		c.forgotten = nil
		c.out.put(wire.Item{Session: &contracts.SessionChanged{Session: string(c.link.session)}})
	}
	c.prompt = nil
}

// said looks in a reply for a new conversation whose session the agent does not name. A
// later process is then given a transcript, as it must not restore the old one.
func (c *conversation) said(text string) {
	if c.commanded && c.saysCleared != "" && strings.HasPrefix(text, c.saysCleared) {
		c.out.putNow(wire.Item{Session: &contracts.SessionChanged{Cleared: true}})
	}
}

// enter reports a change of session. Claude's adapter goes on answering to the id that it
// was opened with, but a later process would restore the old conversation by that.
func (c *conversation) enter(session string) {
	if session == "" || len(session) > contracts.MaxReason || session == cmp.Or(c.session, string(c.link.session)) {
		return
	}
	c.out.putNow(wire.Item{Session: &contracts.SessionChanged{Session: session, Cleared: c.cleared}})
	c.session, c.cleared = session, false
}
