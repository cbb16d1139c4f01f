package driver

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
)

// turn lasts from a prompt until EndTurn, which may be well after the reply: in a
// teardown, the agent's output counts to its end.
type turn struct {
	voice
	// steers starts with the first that the agent has yet to take or decline.
	steers  []*steer
	reply   *Reply
	replied chan struct{}
	settled chan struct{}
}

type steer struct {
	message            contracts.Message
	answered, declined bool
}

// Reply is how the agent ended a turn.
type Reply struct {
	StopReason string
	Err        error
}

// Prompt starts a turn. The first channel is closed when the agent has replied.
// The second is closed when it has also answered every steer.
func (a *Agent) Prompt(content []acp.ContentBlock) (replied, settled <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := &turn{voice: voice{calls: calls{}}, replied: make(chan struct{}), settled: make(chan struct{})}
	a.turn = t
	if err := a.offers.bars(content); err != nil {
		t.reply = &Reply{Err: err}
		close(t.replied)
		close(t.settled)
		return t.replied, t.settled
	}
	a.gauge.begin(a)
	a.conn.Go(acp.AgentMethodSessionPrompt, acp.PromptRequest{SessionId: a.session, Prompt: a.adapt(content)}, func(result json.RawMessage, err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		t.reply = new(a.gauge.end(a, result, err))
		close(t.replied)
		t.settleIfDone()
	})
	return t.replied, t.settled
}

// adapt spells files out as text for an agent that cannot take them beside images.
func (a *Agent) adapt(content []acp.ContentBlock) []acp.ContentBlock {
	if !a.launch.FilesHideImages || !slices.ContainsFunc(content, func(c acp.ContentBlock) bool { return c.Image != nil }) {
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

func (t *turn) settleIfDone() {
	if t.reply != nil && len(t.steers) == 0 {
		close(t.settled)
	}
}

// Steer offers a message to the turn. If the agent does not take it, the sink
// gets it back.
func (a *Agent) Steer(m contracts.Message, content []acp.ContentBlock) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.turn
	s := &steer{message: m, answered: t.reply != nil, declined: t.reply != nil}
	if t.steers = append(t.steers, s); s.answered {
		a.returnSteers(t)
		return
	}
	params := map[string]any{
		"sessionId": a.session, "prompt": a.adapt(content),
		// Otherwise a steer that comes too late starts a turn that nobody owns.
		"_meta": map[string]any{"steering": map[string]any{"idleBehavior": "promptRequired"}},
	}
	a.conn.Go("_session/steering", params, func(result json.RawMessage, err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		var response struct{ Outcome string }
		_ = json.Unmarshal(result, &response) // Only a clear no is safe to send again.
		s.answered, s.declined = true, err != nil || response.Outcome == "promptRequired" || response.Outcome == "failed"
		if a.turn == t {
			a.returnSteers(t)
			t.settleIfDone()
		}
	})
}

// returnSteers gives declined messages back in the order that they came, however
// the agent orders its answers. Once the turn is over, it waits for none.
func (a *Agent) returnSteers(t *turn) {
	for ; len(t.steers) > 0 && (t.steers[0].answered || a.turn != t); t.steers = t.steers[1:] {
		if s := t.steers[0]; s.declined {
			a.sink.Put(wire.Item{Declined: &s.message})
		}
	}
}

// Cancel asks the agent to end its turn and its subagents.
func (a *Agent) Cancel() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.voices()) == 0 {
		return
	}
	a.reportAll(true)
	a.cancelled = true
	// In this order: Gemini forgets a turn whose request is refused before the cancel.
	a.conn.Notify(acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: a.session})
	a.cancelWaits(nil)
}

// EndTurn stops taking the agent's output, and returns its reply if it gave one.
// A steer that it never answered makes that a failure, since it may be unread.
func (a *Agent) EndTurn() *Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.turn
	if t == nil {
		return nil
	}
	if i := slices.IndexFunc(t.steers, func(s *steer) bool { return !s.answered }); i >= 0 {
		unread := fmt.Errorf("it never said whether it took message %s, which may be unread and is not sent again", t.steers[i].message.ID)
		if a.notice("The agent's turn is over, and %v.", unread); t.reply != nil && t.reply.Err == nil {
			t.reply.Err = unread
		}
	}
	if t.reply == nil {
		a.gauge.abandon(a)
	}
	a.reportAll(true)
	a.cancelWaits(&t.voice)
	a.turn = nil
	a.returnSteers(t)
	return t.reply
}
