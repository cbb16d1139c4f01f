package projection

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay-run/belay/contracts"
)

func TestNoPageOfTheIndexKeepsADeletedWordAsItsSignpost(t *testing.T) {
	// The words of the two threads alternate in the index, over many pages. A doomed
	// one differs from the word before it only at its end, so a signpost needs all of it.
	const count = 2000
	text := func(forms ...string) string {
		var all strings.Builder
		for n := range count {
			for _, form := range forms {
				fmt.Fprintf(&all, form+" ", n)
			}
		}
		return all.String()
	}
	queued := func(text string) contracts.Payload {
		return &contracts.MessageQueued{Message: contracts.Message{ID: "m2", Text: text}}
	}
	secret := text("w%04dzebra1", "w%04dzebra2", "w%04dzebra3")
	for name, steps := range map[string][2]contracts.Payload{
		"a reply":           {say(secret), &contracts.AgentThought{Text: "done"}},
		"a removed message": {queued(secret), &contracts.MessageRemoved{Message: contracts.Message{ID: "m2"}}},
	} {
		t.Run(name, func(t *testing.T) {
			h, kept, doomed := newHistory(t), ref("kept"), ref("doomed")
			h.begin(kept, "shell", "title", "hello")
			h.begin(doomed, "shell", "title", "hello")
			h.add(kept, queued(text("w%04d")))
			h.add(doomed, steps[0], &contracts.AgentThought{Text: "so"})
			h.fold(batchSize)
			h.add(doomed, steps[1])
			h.fold(1)
			h.add(doomed, &contracts.ThreadDeleted{})
			h.fold(1)

			require.Zero(t, bytes.Count(h.bytesOnDisk(), []byte("zebra")))
			var health string
			h.scan(`PRAGMA integrity_check`, &health)
			require.Equal(t, "ok", health)
			for n := range count {
				var found int
				h.scan(fmt.Sprintf(`SELECT count(*) FROM words('"%sw%04d"')`, scope("web"), n), &found)
				require.Equal(t, 1, found, "word %d", n)
			}
		})
	}
}
