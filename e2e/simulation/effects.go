package simulation

import (
	"slices"
	"strings"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/e2e/simulation/broker"
)

// effects follow what must be in place before a command is answered. Whoever has a receipt
// will not ask again, and may look for the Stop's marker at once.
type effects struct {
	// stops has the Stops that wait for a teardown.
	stops map[string]bool
	// cold has, by the command that dispatched it, a run that no node can hear of but by a work item.
	cold map[string]string
	// items has the names of the work items that have been stored, damaged ones too.
	items map[string]bool
}

func newEffects() effects {
	return effects{stops: map[string]bool{}, cold: map[string]string{}, items: map[string]bool{}}
}

// follow takes the next event, and the id of the command that caused it.
func (x effects) follow(f *family, e contracts.Event, command string) {
	switch data := e.Data.(type) {
	case *contracts.StopRequested:
		x.stops[data.Stop] = len(data.Epochs) > 0
	case *contracts.StopSettled:
		delete(x.stops, data.Stop)
	case *contracts.RunDispatched:
		if command != "" && len(f.losses.hosts) == 0 && f.quarantines == 0 {
			x.cold[command] = e.Run
		}
	}
}

// inPlace is called when a client has a command's receipt.
func (w *world) inPlace(f *family, id string) {
	if f.effects.stops[id] && !slices.ContainsFunc(w.broker.Contents("KV_"+contracts.BucketStops), func(m *broker.Message) bool {
		return !m.Removal() && strings.Contains(m.Subject+".", "."+f.ref.String()+".")
	}) {
		w.violate("Stop %s of %s was answered before it had a marker", id, f.ref.Thread)
	}
	if run := f.effects.cold[id]; run != "" && !f.ended[run] && !f.effects.items[run] {
		w.violate("command %s was answered before run %s of %s had a work item", id, run, f.ref.Thread)
	}
}
