package simulation

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
)

// talk is the conversation of a root thread, as the texts of the clients' messages.
type talk struct {
	// now is what is left of all after the rewinds.
	now, all []string
	// at has now as it was at the end of each run, and just before each rewind.
	at map[string][]string
	// epochs are the root's environments.
	epochs []uint64
}

func (t *talk) follow(e contracts.Event) {
	if e.Child != "" {
		return
	}
	switch data := e.Data.(type) {
	case *contracts.RunStarted:
		t.epochs = append(t.epochs, data.Epoch)
	case *contracts.MessageDelivered:
		if strings.HasPrefix(data.Text, "#") {
			t.now, t.all = append(t.now, data.Text), append(t.all, data.Text)
		}
	case *contracts.RunEnded:
		t.at[e.Run] = slices.Clone(t.now)
	case *contracts.ThreadRewound:
		t.at[data.Rewind], t.now = t.now, slices.Clone(t.at[data.To+data.Undoes])
	}
}

// retold is called with the transcript that an agent is given.
func (w *witness) retold(t *tree, transcript string) {
	f := w.family(t.thread)
	if !slices.Contains(f.talk.epochs, t.epoch) || f.lost[t.epoch] {
		return
	}
	for _, text := range f.talk.all {
		if !slices.Contains(f.talk.now, text) && strings.Contains(transcript, "> "+text+"\n") {
			w.violate("the agent of %s was told of %s, which a rewind has taken back", t.record, text)
		}
	}
}
