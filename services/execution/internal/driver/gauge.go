package driver

import (
	"encoding/json"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/rpc"
)

// gauge follows how the agent fares with its model. Its methods are called with the agent's lock held.
type gauge struct{}

// begin is called when a prompt is written, or the agent begins a turn by itself.
func (*gauge) begin(*Agent) {}

// observe sees each message from the agent, before it is handled.
func (*gauge) observe(*Agent, rpc.Message) {}

// end takes the agent's answer to a prompt, reports its usage, and says how the turn went.
func (*gauge) end(a *Agent, result json.RawMessage, err error) Reply {
	var response acp.PromptResponse
	_ = json.Unmarshal(result, &response) // Any result ends the turn.
	if u := response.Usage; u != nil {
		a.sink.Put(wire.Item{Usage: &contracts.AgentUsage{InputTokens: u.InputTokens, OutputTokens: u.OutputTokens}})
	}
	return Reply{StopReason: contracts.Abridge(string(response.StopReason), contracts.MaxLabel), Err: a.explain(err)}
}

// endOwn is end for a turn that the agent began by itself, which has no answer.
func (*gauge) endOwn(*Agent) Reply { return Reply{StopReason: string(acp.StopReasonEndTurn)} }

// abandon is called for a turn that is over without an end.
func (*gauge) abandon(*Agent) {}

func usageOf(u acp.SessionUsageUpdate) *contracts.AgentUsage {
	usage := &contracts.AgentUsage{ContextUsed: u.Used, ContextSize: u.Size}
	if u.Cost != nil {
		usage.Cost, usage.Currency = u.Cost.Amount, contracts.Abridge(u.Cost.Currency, wordLength)
	}
	return usage
}
