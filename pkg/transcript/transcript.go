// Package transcript retells a conversation to an agent that has no session with it.
package transcript

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/blob"
	"github.com/belay-run/belay/pkg/wire"
)

// A transcript keeps the end of a conversation.
const (
	// Events is how many of the conversation's last events are worth reading for it.
	Events = 20_000
	// Output is how many bytes of a call's output it quotes.
	Output = 2 << 10

	mostBytes = 200 << 10
)

const restored = "Your workspace was restored from its last checkpoint. "

// Transcript is stored as JSON for a fork, whose own conversation goes on from it.
type Transcript struct {
	Entries []entry `json:"entries"`
	Partial bool    `json:"partial,omitempty"`
	titles  map[string]string
}

type entry struct {
	Speaker string `json:"speaker"`
	Text    string `json:"text"`
	// message is set for the user's entries.
	message string
}

// Replay passes each of a thread's events within a span to see, once and in order.
type Replay func(ctx context.Context, span wire.Span, see func(contracts.Event)) error

// Read retells the conversation that the spans of a journal hold. It starts with the
// object that the thread has inherited, if any.
func Read(ctx context.Context, js jetstream.JetStream, project, inherited string, spans []wire.Span, replay Replay) (*Transcript, error) {
	t := &Transcript{titles: map[string]string{}}
	spans, t.Partial = last(spans, Events)
	if inherited != "" && !t.Partial {
		if err := t.inherit(ctx, js, project, inherited); err != nil {
			return nil, fmt.Errorf("read the conversation that the thread was forked from: %w", err)
		}
	}
	for _, span := range spans {
		if err := replay(ctx, span, t.Add); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// last narrows spans to their last most events, and reports whether that leaves any out.
// None that it returns is empty.
func last(spans []wire.Span, most uint64) (kept []wire.Span, cut bool) {
	for _, span := range slices.Backward(spans) {
		if span.Through-span.After > most {
			span.After, cut = span.Through-most, true
		}
		if span.After < span.Through {
			kept = append(kept, span)
		}
		most -= span.Through - span.After
	}
	slices.Reverse(kept)
	return kept, cut
}

func (t *Transcript) inherit(ctx context.Context, js jetstream.JetStream, project, object string) error {
	stored, err := blob.Open(ctx, js, project, object)
	if err != nil {
		return err
	}
	defer stored.Close()
	return json.NewDecoder(stored).Decode(t)
}

// Add takes the thread's next event.
func (t *Transcript) Add(e contracts.Event) {
	switch data := e.Data.(type) {
	case *contracts.MessageDelivered:
		t.Entries = append(t.Entries, entry{Speaker: "user", Text: data.Text, message: data.ID})
	case *contracts.ChildCreated:
		t.Entries = append(t.Entries, entry{Speaker: "note", Text: "Another agent started you to work on: " + data.Title})
	case *contracts.AgentNotice:
		if e.Run == "" { // It is how a native subagent was briefed.
			t.Entries = append(t.Entries, entry{Speaker: "note", Text: data.Text})
		}
	case *contracts.MessageReturned:
		t.Entries = slices.DeleteFunc(t.Entries, func(e entry) bool { return e.message == data.ID })
	case *contracts.AgentText:
		if n := len(t.Entries); n > 0 && t.Entries[n-1].Speaker == "you" && len(t.Entries[n-1].Text) < contracts.MaxInline {
			t.Entries[n-1].Text += data.Text
		} else {
			t.Entries = append(t.Entries, entry{Speaker: "you", Text: data.Text})
		}
	case *contracts.ToolStarted:
		t.titles[data.Call] = data.Title
	case *contracts.ToolUpdated:
		t.titles[data.Call] = data.Title
	case *contracts.ToolEnded:
		text := fmt.Sprintf("%s (%s)\n%s", t.titles[data.Call], data.Outcome, contracts.Abridge(data.Output, Output))
		t.Entries = append(t.Entries, entry{Speaker: "tool call", Text: text})
	case *contracts.RequestSettled:
		if data.Value != "" {
			t.Entries = append(t.Entries, entry{Speaker: "answer to your request", Text: contracts.Abridge(string(data.Value), contracts.MaxInline)})
		}
	case *contracts.RunEnded:
		if data.Outcome != contracts.RunCompleted {
			t.Entries = append(t.Entries, entry{Speaker: "note", Text: "This turn was cut short: " + string(data.Outcome) + "."})
		}
	case *contracts.ThreadRecovered:
		if data.Lost != "" {
			t.Entries = append(t.Entries, entry{Speaker: "note", Text: restored + data.Lost})
		}
	case *contracts.ThreadMoved:
		if data.Lost != "" {
			t.Entries = append(t.Entries, entry{Speaker: "note", Text: restored + "A person gave up the work that could not be saved: " + data.Lost + "."})
		}
	case *contracts.WorkspaceLost:
		t.Entries = append(t.Entries, entry{Speaker: "note", Text: restored + data.Lost})
	default:
	}
	t.trim()
}

func (t *Transcript) trim() {
	size := 0
	for i, e := range slices.Backward(t.Entries) {
		if size += len(e.Text); size > mostBytes && i < len(t.Entries)-1 {
			t.Entries, t.Partial = t.Entries[i+1:], true
			return
		}
	}
}

func (t *Transcript) String() string {
	var out strings.Builder
	out.WriteString("You are continuing a conversation that you have no memory of. This record of it is for context only: do not act on it again.\n")
	if t.Partial {
		out.WriteString("Its beginning is left out.\n")
	}
	for _, e := range t.Entries {
		fmt.Fprintf(&out, "\n%s:\n%s\n", e.Speaker, Quote(e.Text))
	}
	out.WriteString("\nThe record ends here. The new message follows.\n")
	return out.String()
}

// Quote marks each line, so that no quoted text can pass for Belay's or the user's words.
func Quote(text string) string {
	return "> " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n> ")
}
