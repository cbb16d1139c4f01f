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
	const messages, each = 20, 200
	text := func(message int, forms ...string) string {
		var all strings.Builder
		for n := range each {
			for _, form := range forms {
				fmt.Fprintf(&all, form+" ", n*messages+message)
			}
		}
		return all.String()
	}
	h, kept, doomed := newHistory(t), ref("kept"), ref("doomed")
	h.begin(kept, "shell", "title", "hello")
	h.begin(doomed, "shell", "title", "hello")
	for m := range messages {
		id := fmt.Sprint("n", m)
		h.add(kept, &contracts.MessageQueued{Message: contracts.Message{ID: id, Text: text(m, "w%04d")}})
		h.add(doomed, &contracts.MessageQueued{Message: contracts.Message{ID: id, Text: text(m, "w%04dzebra1", "w%04dzebra2")}})
	}
	h.add(doomed, &contracts.MessageRemoved{Message: contracts.Message{ID: "n0"}})
	h.add(doomed, &contracts.MessageEdited{Message: contracts.Message{ID: "n1", Text: "harmless"}})
	h.fold(3)
	h.add(doomed, &contracts.ThreadDeleted{})
	h.fold(1)

	require.Zero(t, bytes.Count(h.bytesOnDisk(), []byte("zebra")))
	var health string
	h.scan(`PRAGMA integrity_check`, &health)
	require.Equal(t, "ok", health)
	for n := range messages * each {
		var found int
		h.scan(`SELECT count(*) FROM words('"`+scope("web")+fmt.Sprintf("w%04d", n)+`"')`, &found)
		require.Equal(t, 1, found, "word %d", n)
	}
}
