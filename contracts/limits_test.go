package contracts

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABodyMayReachItsLimitButNotPassIt(t *testing.T) {
	parse := func(size int) *Refusal {
		_, no := ParseCommand(VerbSend, []byte(`{"text":"`+strings.Repeat("x", size-len(`{"text":""}`))+`"}`))
		return no
	}
	require.Nil(t, parse(MaxBody))
	require.Equal(t, CodeTooLarge, parse(MaxBody+1).Code)
}

func TestAValueMayNestToItsLimitButNotPastIt(t *testing.T) {
	for _, encoding := range []Encoding{JSON, MessagePack} {
		parse := func(depth int) *Refusal {
			var value any = 1
			for range depth {
				value = []any{value}
			}
			body, err := encoding.Marshal(map[string]any{"request": "q1", "value": value})
			require.NoError(t, err)
			_, no := ParseCommand(VerbAnswer, body)
			return no
		}
		require.Nil(t, parse(MaxDepth), encoding)
		require.Equal(t, CodeInvalid, parse(MaxDepth+1).Code, encoding)
	}
}

// answerOf has n items, and with them n+7 values and keys. Its id comes last.
func answerOf(tb testing.TB, e Encoding, item any, n int) []byte {
	tb.Helper()
	return marshal(tb, e, struct {
		Request string `json:"request"`
		Value   []any  `json:"value"`
		ID      string `json:"id"`
	}{"q1", slices.Repeat([]any{item}, n), "mine"})
}

func TestABodyOfTinyValuesIsRefusedBeforeAnythingIsBuilt(t *testing.T) {
	for _, e := range encodings {
		for _, item := range []any{0, "", `"`, []any{}, struct{}{}} {
			_, no := ParseCommand(VerbAnswer, answerOf(t, e, item, MaxValues-7))
			require.Nil(t, no, "%#v in %s", item, e)

			body := answerOf(t, e, item, MaxValues-6)
			var id string
			require.Less(t, testing.AllocsPerRun(1, func() {
				_, no = ParseCommand(VerbAnswer, body)
				id = PeekID(body)
			}), 50.0)
			require.ErrorContains(t, no, "too_large: the body has more than 30000 values", "%#v in %s", item, e)
			require.Equal(t, "mine", id)
		}
	}
	marked := append([]byte("\ufeff"), answerOf(t, JSON, 0, MaxValues)...)
	require.Equal(t, CodeTooLarge, Parse(marked, new(EventsQuery)).Code)
	_, err := ParseValue(answerOf(t, JSON, 0, MaxValues))
	require.ErrorIs(t, err, errTooMany)
}

func TestTheBracketsInATextAreNoValues(t *testing.T) {
	_, no := ParseCommand(VerbSend, marshal(t, JSON, Send{Text: strings.Repeat(`\",[]`, MaxValues)}))
	require.Nil(t, no)
}

func TestWhatWasStoredPastTheLimitOnValuesIsStillRead(t *testing.T) {
	stored := Value("[" + repeated("0", 4*MaxValues) + "]")
	commit := Commit{Events: []Event{eventOf(&ToolStarted{ToolCall: ToolCall{Action: Action{Input: stored}}})}}
	for _, e := range encodings {
		var back Commit
		require.NoError(t, Unmarshal(marshal(t, e, commit), &back))
		require.Equal(t, commit, back)
	}
}

func BenchmarkParseCommand(b *testing.B) {
	for _, c := range []struct {
		name string
		verb Verb
		body []byte
	}{
		{"small", VerbSend, []byte(`{"id": "1", "text": "hello", "agent": "shell"}`)},
		{"text", VerbSend, marshal(b, JSON, Send{Text: strings.Repeat("a line\n", 30_000)})},
		{"tools", VerbSend, realTools()},
		{"most values", VerbAnswer, answerOf(b, JSON, struct{}{}, MaxValues-7)},
		{"slowest numbers", VerbAnswer, answerOf(b, JSON, 5e-324, MaxValues-7)},
		{"refused JSON", VerbAnswer, answerOf(b, JSON, 0, 120_000)},
		{"refused MessagePack", VerbAnswer, answerOf(b, MessagePack, struct{}{}, 240_000)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, no := ParseCommand(c.verb, c.body); no != nil {
					PeekID(c.body)
				}
			}
		})
	}
}
