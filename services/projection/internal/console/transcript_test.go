package console

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// journal has the two reads that a transcript makes. Its pages have one event.
type journal struct {
	model.Reader
	events []contracts.Event
}

func (j journal) Before(_ context.Context, _ contracts.Ref, _ string, seq uint64, limit int) ([]contracts.Event, error) {
	return j.events[max(int(seq)-1-limit, 0) : seq-1], nil //nolint:gosec // It is small.
}

func (j journal) Events(_ context.Context, _ contracts.Ref, q contracts.EventsQuery) (contracts.EventPage, error) {
	return contracts.EventPage{Events: j.events[q.After : q.After+1]}, nil
}

func TestNoPageKeepsAMessageThatWasTakenBack(t *testing.T) {
	var j journal
	for i, data := range []contracts.Payload{
		&contracts.AgentText{Text: "tests."},
		&contracts.AgentText{Text: "bro", Begins: true},
		&contracts.AgentNotice{Text: "notice"},
		&contracts.AgentText{Text: "ken"},
		&contracts.AgentText{Text: "## Res", Replaces: true},
		&contracts.AgentText{Text: "ult"},
		&contracts.ToolStarted{},
		&contracts.AgentText{Text: "after", Replaces: true},
	} {
		j.events = append(j.events, contracts.Event{Seq: uint64(i) + 1, Data: data})
	}
	replies := func(tr *transcript, seq uint64) (texts []string) {
		require.NoError(t, tr.advance(t.Context(), j, seq))
		for _, e := range tr.entries {
			if e.Kind == "reply" {
				texts = append(texts, e.Text)
			}
		}
		return texts
	}
	live, past := &transcript{}, &transcript{before: 4}
	assert.Equal(t, []string{"tests.", "bro", "ken"}, replies(live, 4))
	assert.Equal(t, []string{"tests.", "bro"}, replies(past, 4))
	assert.Equal(t, []string{"tests.", "## Result", "after"}, replies(live, 8))
	assert.Equal(t, []string{"tests."}, replies(past, 8))
	assert.Equal(t, []string{"tests."}, replies(&transcript{before: 5}, 8))
	assert.Equal(t, []string{"tests.", "## Res"}, replies(&transcript{before: 6}, 8))
}

func TestALongDiffSaysWhatItHides(t *testing.T) {
	var file strings.Builder
	for n := range mostLines + 100 {
		fmt.Fprintln(&file, n)
	}
	text := told(t, standing{}, &contracts.ToolStarted{ToolCall: contracts.ToolCall{Action: contracts.Action{
		Diffs: []contracts.Diff{{Path: "big", Old: file.String(), New: "one\n"}, {Path: "gone", Old: "a\nb\n"}},
	}}})
	for _, want := range []string{"big 5100 lines removed, 1 added", "Not shown: 101 lines removed, 1 added", "gone 2 lines removed, 0 added"} {
		assert.Contains(t, text, want)
	}
}
