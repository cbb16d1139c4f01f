package puppet

import (
	"encoding/json"
	"fmt"

	"github.com/stretchr/testify/require"
)

// Task is what the task tools say of one.
type Task struct {
	Task, Status, Result, Error string
	Diff                        struct{ Text, File string }
}

// Use is Call for an agent that goes on to report the call's result.
func (t Tools) Use(name string, arguments Object) (await func() ToolResult) {
	tb := t.voice.process.puppet.tb
	tb.Helper()
	id := fmt.Sprint(name, "-", t.voice.process.lastID.Add(1))
	called := t.Call(id, name, arguments)
	return func() ToolResult {
		tb.Helper()
		result := called()
		ended := Result(id, result.Text)
		if result.Failed {
			ended["status"] = "failed"
		}
		t.voice.Update(ended)
		return result
	}
}

// Tasks is Use for a task tool, which must succeed.
func (t Tools) Tasks(name string, arguments Object) (await func() []Task) {
	tb := t.voice.process.puppet.tb
	tb.Helper()
	used := t.Use(name, arguments)
	return func() []Task {
		tb.Helper()
		result := used()
		require.False(tb, result.Failed, "%s: %s", name, result.Text)
		var answer struct{ Tasks []Task }
		require.NoError(tb, json.Unmarshal([]byte(result.Text), &answer))
		return answer.Tasks
	}
}

// StartTask delegates, and returns the task's id.
func (t Tools) StartTask(agent, prompt string) string {
	tb := t.voice.process.puppet.tb
	tb.Helper()
	tasks := t.Tasks("start_task", Object{"agent": agent, "prompt": prompt})()
	require.Len(tb, tasks, 1)
	return tasks[0].Task
}
