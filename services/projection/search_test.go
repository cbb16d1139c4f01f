package projection

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestSearchFindsOnlyWhatStands(t *testing.T) {
	for _, size := range []int{1, 3, batchSize} {
		h, a := newHistory(t), ref("a")
		h.begin(a, "gemini", "", "hello")
		for _, data := range []contracts.Payload{
			say("early"), &contracts.AgentThought{Text: "hm"}, &contracts.ToolStarted{}, &contracts.AgentText{Text: "tests", Replaces: true},
			&contracts.AgentText{Text: "broken " + strings.Repeat("x ", passageBytes), Begins: true}, say("longer"),
			&contracts.AgentThought{Text: "hm"}, say("tail"),
			&contracts.AgentText{Replaces: true}, say("result"),
			&contracts.ThreadTitled{Title: "provisional"}, &contracts.ThreadTitled{Title: "definitive"},
			&contracts.MessageQueued{Message: contracts.Message{ID: "u", Text: "began", Unprompted: true}},
			&contracts.MessageQueued{Message: contracts.Message{ID: "c", Text: "interrupted", Continues: "r1"}},
			&contracts.MessageRemoved{Message: contracts.Message{ID: "u"}},
			&contracts.RunEnded{Outcome: contracts.RunCompleted},
		} {
			h.add(a, data)
		}
		h.fold(size)
		var found []string
		for _, word := range strings.Fields("early tests broken longer tail result testsresult provisional definitive began interrupted") {
			page, err := h.Search(t.Context(), "web", contracts.SearchQuery{Text: word})
			require.NoError(t, err)
			for _, hit := range page.Hits {
				found = append(found, hit.Excerpt)
				assert.Equal(t, "definitive", hit.Thread.Title)
			}
		}
		assert.Equal(t, []string{"early", "tests", "result", "definitive"}, found, "batches of %d", size)

		var words int
		require.NoError(t, h.follower.Load().db.pool.QueryRowContext(t.Context(), `SELECT count(*) FROM word_list`).Scan(&words))
		assert.Equal(t, 5, words, "the index has those and the first message")
	}
}
