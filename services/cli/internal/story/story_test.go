package story

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/services/cli/internal/screen"
)

func TestAnEditShowsAsADiff(t *testing.T) {
	var got strings.Builder
	Action(screen.New(&got), contracts.Action{Title: "Edit", Diffs: []contracts.Diff{{Path: "/a\nb", Old: "one\ntwo\n", New: "one\n2\n"}}})
	assert.Equal(t, `  │ Edit
  file: /a\nb
  │ @@ -1,2 +1,2 @@
  │  one
  │ -two
  │ +2
`, got.String())
}

func TestATimelineQuotesTheReplyAcrossItsPieces(t *testing.T) {
	var got strings.Builder
	teller := Timeline(screen.New(&got))
	for _, piece := range []string{"on", "e\n", "two\nthr", "ee"} {
		teller.Tell(contracts.Event{Type: "agent.text", Data: &contracts.AgentText{Text: piece}})
	}
	teller.Pause()
	_, reply, _ := strings.Cut(got.String(), "agent\n")
	assert.Equal(t, "  │ one\n  │ two\n  │ three\n", reply)
}
