package thread

import (
	"slices"

	"github.com/belay-run/belay/contracts"
)

// fullCommit leaves room in a message for the largest step that may begin below it.
const fullCommit = 256 << 10

// full reports whether what can wait must be left to a Tick. One input can set off
// something in every thread of a family, and a commit must fit in a message.
func (d *draft) full() bool {
	for ; d.weighed < len(d.change.Events) && d.weight <= fullCommit; d.weighed++ {
		// The journal meets the same error, and reports it.
		body, _ := contracts.MessagePack.Marshal(d.change.Events[d.weighed])
		d.weight += len(body)
	}
	return d.weight > fullCommit
}

// behind reports whether the last decision left something that a Tick would do at once.
func (f *Family) behind() bool {
	overspent := f.overspent() != ""
	return slices.ContainsFunc(f.Stops, Stop.decided) || slices.ContainsFunc(f.Threads, func(t *Thread) bool {
		return f.taskOutcome(t) != "" || f.answerable(t) != nil || overspent && f.stoppable(t)
	})
}
