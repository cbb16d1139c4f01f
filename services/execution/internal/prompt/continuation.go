package prompt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/transcript"
	"github.com/belay-run/belay/internal/wire"
	"github.com/belay-run/belay/services/execution/internal/driver"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
)

// A continuation retells only so much of the run that was paused.
const (
	siblingEvents = 2000
	mostSiblings  = 64
)

// continuation reads the end of the run that was paused, and tells the agent how to go on.
func (c *Composer) continuation(ctx context.Context, order wire.Order) (acp.ContentBlock, error) {
	var events []contracts.Event
	span := wire.Span{After: order.Seq - min(order.Seq, siblingEvents), Through: order.Seq}
	err := c.replay(ctx, c.Seat.Child, span, func(event contracts.Event) { events = append(events, event) })
	if err != nil {
		return acp.ContentBlock{}, fmt.Errorf("read the run that was paused: %w", err)
	}
	return tell(order.Continue.Outcomes, siblingsIn(events, order.Continue.Outcomes)), nil
}

// A sibling is a call that ended while another waited for the pause. Codex keeps
// results in the order of the calls, and so tells its model that such a call was
// aborted. Left at that, the model would make it a second time. A call that was denied
// with a reason counts too, as the pause may have come before the model was told that.
type sibling struct {
	contracts.Action
	result *contracts.ToolEnded
	// reason is why it was denied, if it was and there is one.
	reason string
}

// siblingsIn finds those of the last run that has ended.
func siblingsIn(events []contracts.Event, outcomes []wire.Outcome) (siblings []sibling) {
	var run string
	waited := map[string]bool{}
	for _, e := range slices.Backward(events) {
		switch data := e.Data.(type) {
		case *contracts.RunEnded:
			run = cmp.Or(run, e.Run)
		case *contracts.ToolEnded:
			waited[data.Call] = waited[data.Call] || e.Run == run && data.Outcome == contracts.ToolNotExecuted
		}
	}
	// Any call that the pause cut off may be one that waited for a host.
	cutOff := func(result *contracts.ToolEnded) bool {
		return (result.AfterCancel || result.Outcome == contracts.ToolInterrupted) && slices.ContainsFunc(outcomes, forHost)
	}
	actions, waiting := map[string]contracts.Action{}, false
	calls, reasons := map[string]string{}, map[string]string{} // By request, and by call.
	for _, e := range events {
		if e.Run != run {
			continue
		}
		switch data := e.Data.(type) {
		case *contracts.ToolStarted:
			actions[data.Call], waiting = data.Action, waiting || waited[data.Call]
		case *contracts.ToolUpdated:
			actions[data.Call] = data.Action
		case *contracts.RequestRaised:
			calls[data.ID] = data.Call
		case *contracts.RequestSettled:
			told := slices.ContainsFunc(outcomes, func(o wire.Outcome) bool { return o.Request == data.Request })
			if data.Outcome == contracts.RequestDenied && !told {
				reasons[calls[data.Request]] = data.Reason
			}
		case *contracts.ToolEnded:
			if (waiting || reasons[data.Call] != "" || cutOff(data)) && !waited[data.Call] && len(siblings) < mostSiblings {
				siblings = append(siblings, sibling{actions[data.Call], data, reasons[data.Call]})
			}
		}
	}
	return siblings
}

// tell tells an agent what became of the requests that it was paused for.
// The agent remembers those calls as cancelled, if it remembers them at all.
func tell(outcomes []wire.Outcome, siblings []sibling) acp.ContentBlock {
	var text strings.Builder
	quote := func(heading, body string) { fmt.Fprintf(&text, "%s\n%s\n", heading, transcript.Quote(body)) }
	text.WriteString("Your last turn was paused while you waited for answers. ")
	if slices.ContainsFunc(outcomes, func(o wire.Outcome) bool { return !forHost(o) }) {
		text.WriteString("The calls that waited have not run, whatever their results said.\n")
	} else {
		text.WriteString("A connection waited for leave to reach its host, and the pause ended all your processes.\n")
	}
	for _, s := range siblings {
		quote("\n"+resultOf(s.result), contracts.Abridge(driver.Reminder(s.Action), transcript.Output))
		if s.result.Output != "" {
			quote("Its output:", contracts.Abridge(s.result.Output, transcript.Output))
		}
		if s.reason != "" {
			quote("The reason given:", s.reason)
		}
	}
	for _, o := range outcomes {
		quote("\n"+verdictOn(o), cmp.Or(o.Action.Host, driver.Reminder(o.Action)))
		if o.Value != "" {
			quote("The answer, as JSON:", string(o.Value))
		}
		if o.Reason != "" && o.Result != contracts.RequestExpired {
			quote("The reason given:", o.Reason)
		}
	}
	text.WriteString("\nGo on with the task. If you still need a call that is not listed here, make it again.\n")

	block := acp.TextBlock(text.String())
	// The shell agent reads no prose. It only ever has one call to make again. One that
	// waited for a host has run in part, so only its sender can tell whether to repeat it.
	again := ""
	if first := outcomes[0]; first.Result == contracts.RequestAllowed && !first.Action.Cut {
		again = first.Action.Command
	}
	_ = block.Text.Meta.Set(shellagent.Resumes, again) // A string always encodes.
	if forHost(outcomes[0]) {
		_ = block.Text.Meta.Set(shellagent.CutShort, true)
	}
	return block
}

func resultOf(result *contracts.ToolEnded) string {
	switch {
	case result.Outcome == contracts.ToolDenied:
		return denial
	case result.Outcome == contracts.ToolCompleted && !result.AfterCancel:
		return "This call has run and completed, whatever its result said. Do not repeat it."
	case result.Outcome == contracts.ToolFailed && !result.AfterCancel:
		return "This call has run and failed, whatever its result said."
	default:
		return "This call was interrupted, and may have done a part of its work."
	}
}

const denial = "This was denied. Do not try it again."

func forHost(o wire.Outcome) bool { return o.Action.Host != "" }

func verdictOnHost(result contracts.RequestOutcome) string {
	switch result {
	case contracts.RequestAllowed:
		return "This host is now open. Run again what needed it."
	case contracts.RequestDenied:
		return "This host was denied, and stays closed. Go on without it, and do not try to reach it another way."
	default:
		return "This host stays closed, because no one answered in time. Go on without it."
	}
}

func verdictOn(o wire.Outcome) string {
	if forHost(o) {
		return verdictOnHost(o.Result)
	}
	switch o.Result {
	case contracts.RequestAllowed:
		if o.Action.Plan != "" {
			return "Your plan was approved, and plan mode is over. Do not propose it again: carry it out."
		}
		return "This call was allowed. It has not run yet: make it again now, exactly as before."
	case contracts.RequestAnswered:
		return "This was answered, so there is no need to ask again."
	case contracts.RequestDenied:
		return denial
	default:
		return "This request expired, because no one answered in time. Go on without it."
	}
}
