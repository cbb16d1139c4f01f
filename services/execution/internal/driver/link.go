package driver

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// link is the connection to the agent, with the one lock that guards every part of the
// driver. Messages, replies and timers all run under it, so items keep the order of
// their causes. Its own methods expect the lock to be held, unless they say otherwise.
type link struct {
	*rpc.Conn
	sync.Mutex
	// filesHideImages is set for an agent that cannot take files beside images.
	filesHideImages bool

	// session is empty until it is open.
	session acp.SessionId
	// One of these is set for good when the teardown begins: cancelled if the agent has
	// been asked to stop, and abandoned if it can no longer be asked.
	cancelled, abandoned bool
}

// do takes the lock for f.
func (l *link) do(f func()) {
	l.Lock()
	defer l.Unlock()
	f()
}

// locked takes the lock for f, and returns its result.
func locked[T any](l *link, f func() T) T {
	l.Lock()
	defer l.Unlock()
	return f()
}

// isOpen is false while a session is being loaded. The agent then replays its past,
// which must not be reported again.
func (l *link) isOpen() bool { return l.session != "" }

func (l *link) isEnding() bool { return l.cancelled || l.abandoned }

func (l *link) isMain(session acp.SessionId) bool { return session == "" || session == l.session }

// after runs f under the lock once d has passed, unless stop has been called under the lock.
func (l *link) after(d time.Duration, f func()) (stop func()) {
	stopped := false
	timer := time.AfterFunc(d, func() {
		l.Lock()
		defer l.Unlock()
		if !stopped {
			f()
		}
	})
	return func() {
		stopped = true
		timer.Stop()
	}
}

// await takes the lock to call begin, and then waits without it until that is done.
func (l *link) await(ctx context.Context, begin func(done func(error))) error {
	result := make(chan error, 1)
	l.do(func() { begin(func(err error) { result <- err }) })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// request sends a request, and runs done under the lock if a reply comes.
func (l *link) request(method string, params any, done func(result json.RawMessage, err error)) {
	l.Go(method, params, func(result json.RawMessage, err error) { l.do(func() { done(result, err) }) })
}

func (l *link) sendPrompt(content []acp.ContentBlock, done func(result json.RawMessage, err error)) {
	l.request(acp.AgentMethodSessionPrompt, acp.PromptRequest{SessionId: l.session, Prompt: l.adapt(content)}, done)
}

// sendSteer offers content to the prompt in progress. It counts as declined only on a
// clear no, as only then is it safe to send again.
func (l *link) sendSteer(content []acp.ContentBlock, answered func(declined bool)) {
	params := map[string]any{
		"sessionId": l.session, "prompt": l.adapt(content),
		// Otherwise a steer that comes too late starts a turn that nobody owns.
		"_meta": map[string]any{"steering": map[string]any{"idleBehavior": "promptRequired"}},
	}
	l.request("_session/steering", params, func(result json.RawMessage, err error) {
		outcome := lenient[struct{ Outcome string }](result).Outcome
		answered(err != nil || outcome == "promptRequired" || outcome == "failed")
	})
}

func (l *link) sendCancel() {
	l.Notify(acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: l.session})
}

// adapt spells files out as text for an agent that cannot take them beside images.
func (l *link) adapt(content []acp.ContentBlock) []acp.ContentBlock {
	if !l.filesHideImages || !slices.ContainsFunc(content, func(c acp.ContentBlock) bool { return c.Image != nil }) {
		return content
	}
	for i, c := range content {
		switch {
		case c.ResourceLink != nil:
			content[i] = acp.TextBlock("\nAttached file: " + c.ResourceLink.Uri + "\n")
		case c.Resource != nil:
			content[i] = acp.TextBlock("\nAttached file: " + c.Resource.Resource.TextResourceContents.Uri + "\n" + textOf(c))
		}
	}
	return content
}

// Methods and kinds of update that the ACP SDK has no names for.
const (
	textChunk    = "agent_message_chunk"
	thoughtChunk = "agent_thought_chunk"
	// claudeMessage is the method by which Claude's adapter passes on Claude's own messages.
	claudeMessage = "_claude/sdkMessage"
	// pluginMessage is the method by which Belay's plugin reports on opencode's model.
	pluginMessage = "_belay/model"
	// Qwen Code brackets a turn of its own with these.
	qwenStart, qwenEnd = "_qwencode/start_turn", "_qwencode/end_turn"
)

// wordLength bounds what should be one of a few words, but is the agent's to fill.
const wordLength = 32

// label shortens an agent's text to the size of a name or a title.
func label(text string) string { return contracts.Abridge(text, contracts.MaxLabel) }

// lenient decodes as much of an agent's JSON as fits T. Agents differ in the shape of
// nearly every field, so one that does not fit stays empty, and is no error.
func lenient[T any](text json.RawMessage) (v T) {
	_ = json.Unmarshal(text, &v)
	return v
}

// with decodes text strictly, and calls use unless that fails.
func with[T any](text json.RawMessage, use func(T)) error {
	var v T
	err := json.Unmarshal(text, &v)
	if err == nil {
		use(v)
	}
	return err
}

// updateHead is all that most updates say, as most are plain text. It is read in one
// pass, where the SDK's unions take several.
type updateHead struct {
	marks
	SessionUpdate string
	Kind          acp.ToolKind
	Content       struct{ Type, Text string }
}

// marks are the fields of an update or a call that say whose it is, and what it is a part of.
type marks struct {
	MessageID  string
	ToolCallID acp.ToolCallId
	Meta       struct {
		ClaudeCode struct {
			ParentToolUseID acp.ToolCallId
			// MCPServer is the one that has the tool, in a request for permission.
			MCPServer mcpServer
		}
		// Retry is Gemini's mark for the point at which it starts a broken reply again.
		Retry, Reset bool
		// Usage is how Qwen Code reports each call of its model.
		Usage *acp.Usage
		Codex struct{ Error *codexError }
	} `json:"_meta"`
}

// mcpServer is how Claude names one. Its Source is "dynamic" if it came with the session,
// and not from anyone's settings.
type mcpServer struct{ Name, Source string }

// origin is how a message says whose it is.
type origin struct {
	session acp.SessionId
	// call is the one that it is about, and parentCall the one that started its subagent.
	call, parentCall acp.ToolCallId
	// speaks is set for a piece of a reply or of a thought.
	speaks bool
}

func (m marks) origin(session acp.SessionId) origin {
	return origin{session: session, call: m.ToolCallID, parentCall: m.Meta.ClaudeCode.ParentToolUseID}
}

// pluginReport is one of Usage, Retry, or the Status and Body of a provider's error.
type pluginReport struct {
	Usage       *contracts.Usage
	CutOff      bool
	Retry, Body string
	Status      int
}

// claudeReport is what the driver reads of Claude's own messages, of several types.
type claudeReport struct {
	Type, Subtype string
	// Error is the kind of an assistant's message that stands for an error, or of a retry.
	Error string
	// Parent is set for a subagent's message.
	Parent  string `json:"parent_tool_use_id"`
	Message struct {
		ID    string
		Usage anthropicUsage
	}

	// These are a result's. Usage is the main agent's in this turn, and the other
	// figures are the session's totals.
	Failed     bool `json:"is_error"`
	Result     string
	Errors     []string
	Status     int    `json:"api_error_status"`
	StopReason string `json:"stop_reason"`
	Ending     string `json:"terminal_reason"`
	Usage      anthropicUsage
	Cost       float64 `json:"total_cost_usd"`
	ModelUsage map[string]struct {
		InputTokens, OutputTokens, CacheReadInputTokens, CacheCreationInputTokens int64
	}

	// These say whether it is at work, in which session, and what it has in the background.
	State   string
	Session string `json:"session_id"`
	Tasks   []backgroundTask

	// RetryStatus is 0 if the model did not answer.
	RetryStatus int `json:"error_status"`

	Allowance struct {
		Status   string
		ResetsAt int64
		// IsUsingOverage is set if calls go on, at a price.
		IsUsingOverage bool
	} `json:"rate_limit_info"`
}

type anthropicUsage struct {
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
}

func (u anthropicUsage) tokens() contracts.Usage {
	return contracts.Usage{
		InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite,
	}
}

func (r claudeReport) totals() (sum contracts.Usage) {
	for _, u := range r.ModelUsage {
		used := anthropicUsage{u.InputTokens, u.OutputTokens, u.CacheReadInputTokens, u.CacheCreationInputTokens}
		sum = sum.Plus(used.tokens())
	}
	return sum
}

type backgroundTask struct {
	ID          string `json:"task_id"`
	Type        string `json:"task_type"`
	Description string
	// Ambient marks Claude's own housekeeping.
	Ambient bool
}

// textOf returns a block's text, or a name for content that the journal does not keep.
func textOf(c acp.ContentBlock) string {
	switch {
	case c.Text != nil:
		return c.Text.Text
	case c.ResourceLink != nil:
		return fmt.Sprintf("[%s](%s)", c.ResourceLink.Name, c.ResourceLink.Uri)
	case c.Resource != nil && c.Resource.Resource.TextResourceContents != nil:
		return c.Resource.Resource.TextResourceContents.Text
	case c.Image != nil:
		return "[image]"
	case c.Audio != nil:
		return "[audio]"
	case c.Resource != nil && c.Resource.Resource.BlobResourceContents != nil:
		return fmt.Sprintf("[binary content of %s]", label(c.Resource.Resource.BlobResourceContents.Uri))
	}
	return "[binary content]"
}

func planOf(entries []acp.PlanEntry) *contracts.AgentPlan {
	const most, longest = 64, 400
	plan := &contracts.AgentPlan{Entries: []contracts.PlanEntry{}}
	for _, e := range entries[:min(len(entries), most)] {
		plan.Entries = append(plan.Entries, contracts.PlanEntry{
			Text: contracts.Abridge(e.Content, longest), Status: contracts.Abridge(string(e.Status), wordLength),
		})
	}
	if len(entries) > most {
		rest := fmt.Sprintf("… and %d more steps", len(entries)-most)
		plan.Entries = append(plan.Entries, contracts.PlanEntry{Text: rest, Status: "pending"})
	}
	return plan
}
