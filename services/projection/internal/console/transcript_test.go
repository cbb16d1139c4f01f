package console

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wording"
	"github.com/belay-run/belay/services/projection/internal/model"
)

// journal has the two reads that a transcript makes. Its pages have one event.
type journal struct {
	model.Reader
	events []contracts.Event
}

func (j journal) Before(_ context.Context, _ contracts.Ref, _ string, seq uint64, limit int) ([]contracts.Event, bool, error) {
	return j.events[max(int(seq)-1-limit, 0) : seq-1], false, nil //nolint:gosec // It is small.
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
	text := told(t, threadState{}, &contracts.ToolStarted{ToolCall: contracts.ToolCall{Action: contracts.Action{
		Diffs: []contracts.Diff{{Path: "big", Old: file.String(), New: "one\n"}, {Path: "gone", Old: "a\nb\n"}},
	}}})
	for _, want := range []string{"big 5100 lines removed, 1 added", "Not shown: 101 lines removed, 1 added", "gone 2 lines removed, 0 added"} {
		assert.Contains(t, text, want)
	}
}

func TestAPageHoldsOnlySoMuchOfAThread(t *testing.T) {
	for name, text := range map[string]string{"text": strings.Repeat("x", 8<<10), "markup": strings.Repeat("\x01", 8<<10)} {
		tr, p := &transcript{}, &page{Regions: map[string][]part{}}
		for seq := range uint64(mostEntries) {
			tr.take([]contracts.Event{{Seq: seq + 1, Data: &contracts.ToolEnded{Call: fmt.Sprint(seq), Output: text}}})
		}
		require.Len(t, tr.entries, contracts.MaxPageBytes/len(text), name)
		tr.draw(p, threadState{}, nil)
		parts, size := p.Regions["transcript"], 0
		for _, drawn := range parts {
			size += len(drawn.HTML)
		}
		assert.Less(t, size, mostHTML*11/10, name)
		assert.Equal(t, fmt.Sprint("e", mostEntries), parts[len(parts)-1].ID)
		assert.Contains(t, string(parts[0].HTML), fmt.Sprintf(`before=%s"`, parts[1].ID[1:]), "Earlier leads on with no gap")
	}
}

func TestAReplyThatIsDearToParseIsShownAsText(t *testing.T) {
	table := func(columns, rows int) string {
		return strings.Repeat("|a", columns) + "\n" + strings.Repeat("|-", columns) + "\n" + strings.Repeat("a\n", rows)
	}
	const asText = `<p class="words">`
	for _, source := range []string{
		table(300, 300), strings.Repeat("[a](", 2000), strings.Repeat("_a*\n", 2000), strings.Repeat("- ", 200) + "a", strings.Repeat(">", 200),
	} {
		assert.True(t, strings.HasPrefix(string(markdown(source)), asText), source[:20])
	}
	for _, source := range []string{
		table(12, 1000), strings.Repeat("- **Bold** and [a link](https://example.com/a_b)\n", 400), "```\n" + strings.Repeat("a[i] = *p_q || b\n", 1500) + "```",
	} {
		assert.False(t, strings.HasPrefix(string(markdown(source)), asText), source[:20])
	}
	deep := contracts.Value(strings.Repeat("[", 60) + strings.Repeat("0,", 15_000) + "0" + strings.Repeat("]", 60))
	assert.Len(t, wording.Indent(deep), len(deep))
}
