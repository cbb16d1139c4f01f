package execution

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// A transcript keeps the end of a conversation.
const (
	transcriptEvents = 20_000
	transcriptBytes  = 200 << 10
	transcriptOutput = 2 << 10
)

// transcribe retells the conversation up to the event last, for an agent that
// cannot restore its session.
func (e *environment) transcribe(ctx context.Context, last uint64) (string, error) {
	t := transcript{titles: map[string]string{}, partial: last > transcriptEvents}
	err := e.replay(ctx, last, transcriptEvents, t.add)
	return t.String(), err
}

type transcript struct {
	entries []entry
	titles  map[string]string
	partial bool
}

type entry struct {
	speaker, text string
	// message is set for the user's entries.
	message string
}

func (t *transcript) add(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.MessageDelivered:
		t.entries = append(t.entries, entry{speaker: "user", text: data.Text, message: data.ID})
	case *contracts.ChildCreated:
		t.entries = append(t.entries, entry{speaker: "note", text: "Another agent started you to work on: " + data.Title})
	case *contracts.AgentNotice:
		if e.Run == "" { // It is how a native subagent was briefed.
			t.entries = append(t.entries, entry{speaker: "note", text: data.Text})
		}
	case *contracts.MessageReturned:
		t.entries = slices.DeleteFunc(t.entries, func(e entry) bool { return e.message == data.ID })
	case *contracts.AgentText:
		if n := len(t.entries); n > 0 && t.entries[n-1].speaker == "you" && len(t.entries[n-1].text) < contracts.MaxInline {
			t.entries[n-1].text += data.Text
		} else {
			t.entries = append(t.entries, entry{speaker: "you", text: data.Text})
		}
	case *contracts.ToolStarted:
		t.titles[data.Call] = data.Title
	case *contracts.ToolUpdated:
		t.titles[data.Call] = data.Title
	case *contracts.ToolEnded:
		text := fmt.Sprintf("%s (%s)\n%s", t.titles[data.Call], data.Outcome, contracts.Abridge(data.Output, transcriptOutput))
		t.entries = append(t.entries, entry{speaker: "tool call", text: text})
	case *contracts.RequestSettled:
		if data.Value != "" {
			t.entries = append(t.entries, entry{speaker: "answer to your request", text: contracts.Abridge(string(data.Value), contracts.MaxInline)})
		}
	case *contracts.RunEnded:
		if data.Outcome != contracts.RunCompleted {
			t.entries = append(t.entries, entry{speaker: "note", text: "This turn was cut short: " + string(data.Outcome) + "."})
		}
	default:
	}
	t.trim()
}

func (t *transcript) trim() {
	size := 0
	for i, e := range slices.Backward(t.entries) {
		if size += len(e.text); size > transcriptBytes && i < len(t.entries)-1 {
			t.entries, t.partial = t.entries[i+1:], true
			return
		}
	}
}

func (t *transcript) String() string {
	var out strings.Builder
	out.WriteString("You are continuing a conversation that you have no memory of. This record of it is for context only: do not act on it again.\n")
	if t.partial {
		out.WriteString("Its beginning is left out.\n")
	}
	for _, e := range t.entries {
		fmt.Fprintf(&out, "\n%s:\n%s\n", e.speaker, quote(e.text))
	}
	out.WriteString("\nThe record ends here. The new message follows.\n")
	return out.String()
}
