package driver

import (
	"slices"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// mostForgotten bounds the blocks that are kept through a row of failures.
const mostForgotten = 64

// passing are the causes after which an agent is told to go on with what it was asked.
var passing = []contracts.Cause{contracts.CauseUsageLimit, contracts.CauseRateLimit, contracts.CauseModelUnreachable}

// forgotten keeps a prompt that the agent has dropped from its conversation, because
// its model failed. This process gets it again with the next prompt. Until then the
// session is not worth restoring, so that a new process gets a transcript instead.
type forgotten struct {
	content []acp.ContentBlock
	// prompt is that of the step in progress, with the content. It is nil for a command.
	prompt []acp.ContentBlock
}

// remind returns a prompt with what the agent has forgotten before it.
func (f *forgotten) remind(a *Agent, prompt []acp.ContentBlock) []acp.ContentBlock {
	f.prompt = nil
	// An agent knows a command only at the start, and gives it to no model.
	if !a.launch.ForgetsFailedPrompt || isCommand(prompt) {
		return prompt
	}
	f.prompt = slices.Concat(f.content, prompt)
	return slices.Clone(f.prompt)
}

// settle takes the end of a step, and whether the model has answered it with a call.
func (f *forgotten) settle(a *Agent, reply Reply, called bool) {
	had := f.content != nil
	switch {
	case f.prompt == nil:
	case !called && slices.Contains(passing, FailureOf(reply.Err).Cause):
		f.content = append(f.prompt[max(len(f.prompt)-mostForgotten, 0):], acp.TextBlock("\n\n"))
		if !had {
			a.sink.Put(wire.Item{Session: &contracts.SessionChanged{}})
		}
	case had && reply.StopReason != string(acp.StopReasonCancelled):
		f.content = nil
		a.sink.Put(wire.Item{Session: &contracts.SessionChanged{Session: string(a.session)}})
	}
	f.prompt = nil
}
