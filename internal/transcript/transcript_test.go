package transcript

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// journal is the events of one thread. Each message that is no steer starts a run.
type journal []contracts.Payload

func (j journal) source() Source {
	return Source{Patience: time.Hour, Spans: []wire.Span{{Through: uint64(len(j))}}, Replay: func(_ context.Context, span wire.Span, see func(contracts.Event)) error {
		var run string
		for _, data := range j[span.After:span.Through] {
			if m, ok := data.(*contracts.MessageDelivered); ok && !m.Steer {
				run = "run of " + m.ID
			}
			see(contracts.Event{Run: run, Data: data})
		}
		return nil
	}}
}

func read(t *testing.T, from Source) (told *Transcript, lines []string) {
	t.Helper()
	told, err := Read(t.Context(), nil, from)
	require.NoError(t, err)
	for _, e := range told.Entries {
		lines = append(lines, e.Speaker+": "+e.Text)
	}
	return told, lines
}

func sent(text string) *contracts.MessageDelivered {
	return &contracts.MessageDelivered{Message: contracts.Message{ID: text, Text: text}}
}

func said(text string) *contracts.AgentText { return &contracts.AgentText{Text: text} }

func called(title, output string) journal {
	return journal{
		&contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: "c", Action: contracts.Action{Title: title}}},
		&contracts.ToolEnded{Call: "c", Outcome: contracts.ToolCompleted, Output: output},
	}
}

func TestATranscriptHasWhatTheModelHeardAndSaid(t *testing.T) {
	failed := func(cause contracts.Cause) *contracts.RunEnded {
		return &contracts.RunEnded{Outcome: contracts.RunFailed, Cause: cause}
	}
	raised := &contracts.RequestRaised{Ask: contracts.Ask{ID: "q1", Action: contracts.Action{Command: "npm i"}}}
	_, lines := read(t, journal{
		sent("an old task"), said("ok"), sent("/clear"), &contracts.SessionChanged{Cleared: true},
		sent("the task"), &contracts.SessionChanged{Session: "another"},
		said("Running tests."), &contracts.AgentText{Text: "## Brok", Begins: true}, &contracts.AgentText{Replaces: true}, said("## Result"),
		raised, &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestDenied, By: "ada", Reason: "use yarn"},
		raised, &contracts.RequestSettled{Request: "q1", Outcome: contracts.RequestDenied, By: contracts.ByPolicy, Reason: "no npm"},
		failed(contracts.CauseUsageLimit),
		&contracts.MessageDelivered{Message: contracts.Message{ID: "on", Text: "Go on.", Continues: "r1"}},
		&contracts.MessageEdited{Message: contracts.Message{ID: "on2", Text: "Skip the docs.", Continues: "r2"}},
		&contracts.MessageDelivered{Message: contracts.Message{ID: "on2", Text: "Skip the docs.", Continues: "r2"}},
		sent("/logout"), failed(contracts.CauseBarred),
		sent("with a wrong model"), failed(contracts.CauseUnsupported),
		sent("unread"), &contracts.MessageReturned{Message: contracts.Message{ID: "unread"}},
		&contracts.MessageDelivered{Message: contracts.Message{ID: "own", Text: "The agent began.", Unprompted: true}},
		&contracts.MessageDelivered{Message: contracts.Message{ID: "wake", Text: "c1 has ended", Results: []string{"c1"}}},
	}.source())
	require.Equal(t, []string{
		"user: the task",
		"you: Running tests.\n\n## Result",
		"denial of your request: npm i\nThe reason: use yarn",
		"note: The policy denied this: npm i\nThe reason: no npm",
		"note: This turn was cut short: failed (usage_limit).",
		"note: After the usage limit, you were told to go on.",
		"user: Skip the docs.",
		"note: You began this turn by yourself.",
		"results of your tasks: c1 has ended",
	}, lines)
}

func TestManySmallPiecesPushNothingOut(t *testing.T) {
	j := journal{sent("the task")}
	for range 3 * lastEvents {
		j = append(j, said("a"))
	}
	told, lines := read(t, j.source())
	require.Equal(t, []string{"user: the task", "you: " + strings.Repeat("a", 3*lastEvents)}, lines)
	require.False(t, told.Partial)
}

func TestWhatIsWorthLeastIsLeftOutFirst(t *testing.T) {
	output, long := strings.Repeat("o", Output), strings.Repeat("w", 1000)
	conversation := func(turns int, message, reply string) string {
		var j journal
		for i := range turns {
			j = append(append(j, sent(fmt.Sprint("message ", i, ".", message))), called(fmt.Sprint("call ", i, "."), output)...)
			j = append(j, said(fmt.Sprint("reply ", i, ".", reply)))
		}
		told, lines := read(t, j.source())
		text := strings.Join(lines, "\n")
		require.True(t, told.Partial)
		require.LessOrEqual(t, len(text), mostBytes)
		require.True(t, strings.HasPrefix(text, "user: message 0."))
		require.Contains(t, text, fmt.Sprint("reply ", turns-1, "."))
		return text
	}
	text := conversation(300, "", "")
	require.Contains(t, text, "call 0. (completed)\nyou: reply 0.", "only the output is gone")
	require.Contains(t, text, "call 299. (completed)\n"+output)

	text = conversation(1000, "", long)
	require.Equal(t, 1000, strings.Count(text, "user: "))
	require.NotContains(t, text, "reply 0.")
	require.Contains(t, text, "call 999. (completed)\n"+output)

	text = conversation(1000, long, "")
	require.NotContains(t, text, "message 1.")
	require.Contains(t, text, "message 900.")

	conversation(3, strings.Repeat("w", contracts.MaxBody), "")
}

func TestARetellingIsBoundedInMemoryAsItGoes(t *testing.T) {
	told := new(Transcript)
	r := newRenderer(told)
	for i := range 50_000 {
		r.add(contracts.Event{Data: &contracts.ToolStarted{ToolCall: contracts.ToolCall{Call: fmt.Sprint(i)}}})
		r.add(contracts.Event{Data: &contracts.ToolEnded{Call: fmt.Sprint(i)}})
	}
	for range 50_000 {
		r.add(contracts.Event{Data: said("some more words ")})
	}
	require.Less(t, len(told.Entries), 2*mostBytes/framing)
	require.Less(t, len(r.reply.words.String())+r.reply.pending.Len(), 2*mostBytes)
}

func TestAJournalThatTakesTooLongGivesItsBeginningAndItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from := Source{Patience: time.Second, Spans: []wire.Span{{Through: 1_000_000}}}
		from.Replay = func(ctx context.Context, span wire.Span, see func(contracts.Event)) error {
			if see(contracts.Event{Data: sent(fmt.Sprint("after ", span.After))}); span.After == 0 {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		told, lines := read(t, from)
		require.Equal(t, []string{"user: after 0", "user: after 980000"}, lines)
		require.True(t, told.Partial)

		broken := errors.New("broken")
		from.Replay = func(_ context.Context, span wire.Span, _ func(contracts.Event)) error {
			return map[uint64]error{0: broken}[span.After]
		}
		_, err := Read(t.Context(), nil, from)
		require.ErrorIs(t, err, broken)
	})
}

func TestOnlyTheSpansOfTheConversationAreRead(t *testing.T) {
	const rewound = 10 * lastEvents
	for _, c := range []struct {
		spans []wire.Span
		want  []string
	}{
		{spans: []wire.Span{{}}},
		{spans: []wire.Span{{Through: 5}, {After: rewound, Through: rewound + 5}}, want: []string{"0-5", "200000-200005"}},
		{spans: []wire.Span{{Through: 5}, {After: 10, Through: lastEvents + 5}}, want: []string{"0-5", "10-20005"}},
		{spans: []wire.Span{{Through: 5}, {After: 10, Through: lastEvents + 8}}, want: []string{"0-3", "3-5", "10-20008"}},
		{spans: []wire.Span{{Through: 5}, {After: 10, Through: lastEvents + 12}}, want: []string{"0-5", "10-12", "12-20012"}},
	} {
		var spans []string
		read(t, Source{Spans: c.spans, Replay: func(_ context.Context, span wire.Span, _ func(contracts.Event)) error {
			spans = append(spans, fmt.Sprint(span.After, "-", span.Through))
			return nil
		}})
		require.Equal(t, c.want, spans)
	}
}
