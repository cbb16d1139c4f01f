package toolserver

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// requireUncut holds text to the strictest limits of any agent.
func requireUncut(t *testing.T, text string) {
	t.Helper()
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	require.NoError(t, encoder.Encode(text))
	require.Less(t, quoted.Len(), 9000)
	require.Less(t, strings.Count(text, "\n"), 1000)
	require.True(t, utf8.ValidString(text))
}

func TestAnAnswerFitsEveryAgentAndNamesEveryTask(t *testing.T) {
	long := strings.Repeat("\"€\x01<\n", 2000)
	for _, count := range []int{1, 6, contracts.MaxChildren} {
		var tasks []contracts.Task
		for i := range count {
			tasks = append(tasks, contracts.Task{
				Task: fmt.Sprint("c", i+1), Status: "failed", Result: long + "the end", Error: long, Cause: contracts.CauseCutOff,
				Diff: &contracts.Patch{Text: long, File: "/a.patch"},
			})
		}
		text := describe(tasks)
		requireUncut(t, text)
		var got answer
		require.NoError(t, json.Unmarshal([]byte(text), &got))
		require.Equal(t, count, len(got.Tasks)+len(strings.Fields(got.Unlisted)))
		require.Contains(t, got.Note, "check_task")
		first := got.Tasks[0]
		require.Regexp(t, `(?s)^….*the end$`, first.Result)
		require.Equal(t, []any{contracts.CauseCutOff, true, "/a.patch"}, []any{first.Cause, first.Diff.Cut, first.Diff.File})
	}
	require.JSONEq(t, `{"tasks":[{"task":"c1","title":"","status":"completed","result":"short"}]}`,
		describe([]contracts.Task{{Task: "c1", Status: "completed", Result: "short"}}))
}

func TestThePagesOfAResultAreAllOfIt(t *testing.T) {
	reply, reads := strings.Repeat("1\n", 5000)+strings.Repeat(`"€`, 9000), 0
	d := &delegation{Backend: Backend{
		Task: func(context.Context, wire.TaskCall, time.Duration) ([]contracts.Task, error) {
			return []contracts.Task{{Task: "c1", Result: "…€", Error: "it broke"}}, nil
		},
		Reply: func(context.Context, contracts.Task) (string, error) {
			reads++
			return reply, nil
		},
	}}
	check := func(arguments string) (text string, failed bool) {
		result := d.call(t.Context(), wire.CheckTask, contracts.Value(arguments))
		return result.Content[0].(*mcp.TextContent).Text, result.IsError
	}
	var got strings.Builder
	for page := 1; ; page++ {
		text, failed := check(fmt.Sprintf(`{"task":"c1","page":%d}`, page))
		if failed {
			require.Contains(t, text, fmt.Sprint("choose one from 1 to ", page-1))
			break
		}
		requireUncut(t, text)
		_, body, _ := strings.Cut(text, "\n")
		got.WriteString(body)
	}
	require.Equal(t, reply+"\n\nIts error: it broke", got.String())
	require.Equal(t, 1, reads)

	reply = "a newer one"
	check(`{"task":"c1"}`)
	text, _ := check(`{"task":"c1","page":2}`)
	require.Contains(t, text, "choose one from 1 to 1")
	text, _ = check(`{"page":1}`)
	require.Contains(t, text, "name the task")
}

func TestArgumentsOfTooManyValuesAreAToolError(t *testing.T) {
	rows := func(n int) []byte { return []byte(`{"rows":[` + strings.Repeat("0,", n-1) + `0]}`) }
	_, err := requestFor(contracts.Tool{Name: "load"}, rows(contracts.MaxValues-3))
	require.NoError(t, err)
	_, err = requestFor(contracts.Tool{Name: "load"}, rows(contracts.MaxValues-2))
	require.ErrorContains(t, err, "more than 30000 values")
}
