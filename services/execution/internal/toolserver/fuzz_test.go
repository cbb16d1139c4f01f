package toolserver

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/wire"
)

// A question that is taken can be answered, and a task call that is taken is within
// the limits.
func FuzzToolCall(f *testing.F) {
	for _, arguments := range []string{
		`{"question":"which?","choices":["a","b","a"]}`, `{"agent":"shell","prompt":"ls","title":"t","model":"m"}`,
		`{"task":" C1","message":"more","timeout_seconds":1e300}`, `{"task":"c1","page":2}`, "", "null",
	} {
		f.Add([]byte(arguments))
	}
	f.Fuzz(func(t *testing.T, arguments []byte) {
		if ask, err := requestFor(askPerson, arguments); err == nil {
			require.NotEmpty(t, ask.Title)
			var schema struct{ Enum []contracts.Value }
			require.NoError(t, ask.Schema.Decode(&schema))
			require.NoError(t, append(schema.Enum, `"any text"`)[0].Check(ask.Schema))
		}
		backend := Backend{Agents: []string{"shell"}}
		backend.Task = func(_ context.Context, call wire.TaskCall, patience time.Duration) ([]contracts.Task, error) {
			require.True(t, call.Verb != wire.StartTask || call.Agent == "shell" && call.Text != "")
			require.LessOrEqual(t, max(len(call.Task), len(call.Title), len(call.Model)), contracts.MaxLabel)
			require.True(t, patience >= 0 && patience <= 24*time.Hour, patience)
			return nil, nil
		}
		for _, tool := range taskTools(backend.Agents) {
			if ask, err := requestFor(tool, arguments); err == nil {
				require.Len(t, (&delegation{Backend: backend}).call(t.Context(), wire.TaskVerb(tool.Name), ask.Input).Content, 1)
			}
		}
	})
}
