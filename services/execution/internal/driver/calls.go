package driver

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// calls are those of one voice, by the agent's id.
type calls map[string]*call

type call struct {
	contracts.ToolCall
	output string
	ended  bool
	// position orders the turn's calls.
	position int
	// progressed is set once the agent has called it in progress, whatever it means by that.
	progressed bool
	// asked is set once it has asked for approval, and linked once it has reached the MCP server.
	asked, linked bool
	// refused is set if it was not allowed. The agent may never say that it has ended.
	refused bool
	// plan is the latest argument of that name. Claude's request has none unless it is in a file.
	plan string
	// peeked is set once its files have been looked at, and private if the journal must
	// not have the text of one of them.
	peeked, private bool
	// shownOver has a digest of each file as its latest request found it.
	shownOver map[string]digest
	// uses counts the calls that have had this id.
	uses int
}

// open returns the call that an update is about, and whether it is new. It returns
// nil for a call that has ended or belongs to an earlier turn, unless announces is set.
func (cs calls) open(id acp.ToolCallId, announces bool) (c *call, isNew bool) {
	const longest = 128
	name := string(id)
	if name == "" || len(name) > longest {
		name = fmt.Sprintf("call-%.8x", sha256.Sum256([]byte(name)))
	}
	earlier := cs[name]
	switch {
	case earlier != nil && !earlier.ended:
		return earlier, false
	case !announces:
		return nil, false
	}
	c = &call{ToolCall: contracts.ToolCall{Call: name, Kind: string(acp.ToolKindOther)}, position: len(cs), uses: 1}
	if cs[name] = c; earlier != nil {
		c.uses += earlier.uses
		c.Call = fmt.Sprintf("%s#%d", name, c.uses)
	}
	return c, true
}

// updateCall reports what an update changes, and returns the call if it is open.
func (a *Agent) updateCall(v *voice, u acp.ToolCallUpdate, announces, cut bool) *call {
	status, _ := u.Status.Value()
	final := status == acp.ToolCallStatusCompleted || status == acp.ToolCallStatusFailed
	// An agent may repeat a result in full. That is no second call.
	repeats := final && v.calls[string(u.ToolCallId)] != nil
	c, isNew := v.calls.open(u.ToolCallId, announces && !repeats)
	if c == nil {
		return nil
	}

	before := c.ToolCall
	c.describe(u, cut && !final, a.launch.Showing)
	if status == acp.ToolCallStatusInProgress {
		c.progressed, c.Running = true, c.Running || !a.cancelled && !a.launch.ProgressMeansDescribed
	}
	switch {
	case isNew:
		a.put(v, wire.Item{ToolStarted: &contracts.ToolStarted{ToolCall: a.files().journalled(c)}})
	case !reflect.DeepEqual(before, c.ToolCall):
		a.put(v, wire.Item{ToolUpdated: &contracts.ToolUpdated{ToolCall: a.files().journalled(c)}})
	}
	if c.private { // Agents repeat a file's text in their results.
		if u.RawOutput = (acp.Patch[json.RawMessage]{}); status != acp.ToolCallStatusFailed {
			u.Content = acp.Patch[[]acp.ToolCallContent]{}
		}
	}
	// Content that comes with the input describes the call. It is no output.
	if output := outputOf(u); output != "" && (final || status == acp.ToolCallStatusInProgress || u.RawInput.IsUnset() && !announces) {
		c.output = output
	}
	if !final {
		return c
	}

	ended := &contracts.ToolEnded{Call: c.Call, Outcome: contracts.ToolCompleted, Output: c.output, AfterCancel: a.cancelled}
	if status == acp.ToolCallStatusFailed {
		ended.Outcome = contracts.ToolFailed
	}
	a.reportAll(true) // A call's request must not come after its result.
	a.callEnded(u.ToolCallId, c, ended.Outcome)
	a.put(v, wire.Item{ToolEnded: ended})
	*c = call{ended: true, uses: c.uses}
	return nil
}
