package wire

import (
	"github.com/belay-run/belay/contracts"
)

// A store that has lost its last commits gives their sequences out again. So a revision
// is a family's era, which each loss raises, above the stream sequence of a commit.
// Whatever was issued since a loss then outranks all that the lost commits had caused.
const sequenceBits = 48

// Revision ranks the states of one family.
func Revision(era, sequence uint64) uint64 { return era<<sequenceBits | sequence }

// EraOf returns the era of a Revision.
func EraOf(revision uint64) uint64 { return revision >> sequenceBits }

// Stamp names a state of a family. Whoever has one can ask whether the journal still has it.
type Stamp struct {
	Revision uint64 `json:"revision"`
	// Seq is that of the last event, and At its time in Unix microseconds. They tell the
	// state from another that got the same sequence after a loss. Both may be left out.
	Seq uint64 `json:"seq,omitempty"`
	At  int64  `json:"at,omitempty"`
}

// Loss is a Mark's note of commits that the store has lost.
type Loss struct {
	Era uint64 `json:"era"`
	// Epochs and Asks are above any number that the lost commits may have given out.
	Epochs uint64 `json:"epochs,omitempty"`
	Asks   uint64 `json:"asks,omitempty"`
	// Strays are quarantined by the commit's events.
	Strays []Stray `json:"strays,omitempty"`
	// Untold is set if nothing is left of the thread, so that no event can say it yet.
	Untold bool `json:"untold,omitempty"`
}

// Stray is an environment that only lost commits knew of.
type Stray struct {
	Child       string          `json:"child,omitempty"`
	Epoch       uint64          `json:"epoch"`
	Node        string          `json:"node"`
	Incarnation string          `json:"incarnation"`
	Isolation   contracts.Proof `json:"isolation"`
}
