package console

import (
	"slices"

	"github.com/belay-run/belay/services/projection/internal/model"
)

// rewoundAway reports whether the rewinds, which are in order, have left an event out
// of the conversation. Each leads back to a point, where earlier ones may apply again.
func rewoundAway(rewinds []model.Rewind, seq uint64) bool {
	reached := ^uint64(0)
	for _, r := range slices.Backward(rewinds) {
		switch {
		case r.Seq > reached: // A later one has gone back past it.
		case seq >= r.Seq:
			return false
		case seq > r.Through:
			return true
		default:
			reached = r.Through
		}
	}
	return false
}

// spoken reports whether an entry is a part of a turn, which a rewind can take back.
func (e *entry) spoken() bool {
	return slices.Contains([]string{"message", "reply", "thought", "call", "ended"}, e.Kind)
}
