package execution

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/coder/acp-go-sdk"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/wire"
	"github.com/belay-run/belay/services/execution/internal/shellagent"
)

// continuation tells an agent what became of the requests that it was paused for.
// The agent remembers those calls as cancelled, if it remembers them at all.
func (e *environment) continuation(outcomes []wire.Outcome) []acp.ContentBlock {
	var text strings.Builder
	text.WriteString("Your last turn was paused while you waited for answers. The calls that waited have not run, whatever their results said.\n")
	for _, o := range outcomes {
		fmt.Fprintf(&text, "\n%s\n%s\n", verdictOn(o), quote(reminderOf(o.Action)))
		if o.Value != "" {
			fmt.Fprintf(&text, "The answer, as JSON:\n%s\n", quote(string(o.Value)))
		}
		if o.Reason != "" && o.Result != contracts.RequestExpired {
			fmt.Fprintf(&text, "The reason given:\n%s\n", quote(o.Reason))
		}
	}
	text.WriteString("\nGo on with the task. If you still need a call that is not listed here, make it again.\n")

	block := acp.TextBlock(text.String())
	// The shell agent reads no prose. It only ever has one call to make again.
	again := ""
	if first := outcomes[0]; first.Result == contracts.RequestAllowed && !first.Action.Cut {
		again = first.Action.Command
	}
	_ = block.Text.Meta.Set(shellagent.Resumes, again) // A string always encodes.
	return e.afterTranscript(block)
}

func verdictOn(o wire.Outcome) string {
	switch o.Result {
	case contracts.RequestAllowed:
		return "This call was allowed. It has not run yet: make it again now, exactly as before."
	case contracts.RequestAnswered:
		return "This was answered, so there is no need to ask again."
	case contracts.RequestDenied:
		return "This was denied. Do not try it again."
	default:
		return "This request expired, because no one answered in time. Go on without it."
	}
}

func reminderOf(a contracts.Action) string {
	lines := []string{cmp.Or(a.Command, a.Title)}
	if a.Command == "" {
		lines = append(append(lines, a.Paths...), string(a.Input))
	}
	return strings.Join(lines, "\n")
}

// quote marks each line, so that no quoted text can pass for Belay's or the user's words.
func quote(text string) string {
	return "> " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n> ")
}
