package environment

import (
	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// count reports the tokens of a call that the proxy has passed on. They are not held back with
// the output of a turn that the agent began by itself, so a limit stops that too.
func (e *Environment) count(u contracts.Usage) {
	e.Outbox.Put(wire.Item{Usage: &contracts.AgentUsage{
		InputTokens: u.InputTokens, OutputTokens: u.OutputTokens, ThoughtTokens: u.ThoughtTokens,
		CacheReadTokens: u.CacheReadTokens, CacheWriteTokens: u.CacheWriteTokens, Partial: u.Partial,
	}})
}

// hasExited reports whether the agent's process is gone, and so will finish no call.
func (e *Environment) hasExited() bool {
	select {
	case <-e.tree.Exited():
		return true
	default:
		return false
	}
}
