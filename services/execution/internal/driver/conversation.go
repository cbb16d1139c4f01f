package driver

import (
	"cmp"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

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
