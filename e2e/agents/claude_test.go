//go:build linux && claude

package agents

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/internal/realagents"
)

const withClaude = true

func TestClaudesOwnQuestions(t *testing.T) {
	const ask = `TOOL: AskUserQuestion {"questions": [{"question": "Which colour?", "header": "Colour", "multiSelect": false, ` +
		`"options": [{"label": "teal", "description": "Cool"}, {"label": "ochre", "description": "Warm"}]}]}`
	const answer = `{"question_0":"ochre"}`

	t.Run("answered live", func(t *testing.T) {
		c := converse(t, realagents.Setup(t, "claude"))
		run, question := c.provoke(ask)
		assert.Equal(t, contracts.KindQuestion, question.Kind)
		assert.Equal(t, "Which colour?", question.Title)
		c.Do(&contracts.Answer{Request: question.ID, Value: answer})

		c.RequireEnd(run, contracts.RunCompleted)
		assert.Equal(t, contracts.ToolCompleted, c.AwaitResult(question.Call).Outcome)
		assert.Contains(t, c.Reply(run), "ochre")
	})
	t.Run("answered late", func(t *testing.T) {
		c := converseWith(t, realagents.Setup(t, "claude"), "approval: {park_after: 0s}")
		assert.Contains(t, c.continueAfter(&contracts.Answer{Request: c.pauseFor(ask).ID, Value: answer}), "ochre")
	})
}
