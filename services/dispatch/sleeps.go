package dispatch

import (
	"slices"
	"sync"
	"time"

	"github.com/belay-run/belay/internal/thread"
	"github.com/belay-run/belay/internal/times"
)

// keptSleeps is ample, as each family takes a sleep into its journal right after it.
const keptSleeps = 64

// sleeps notes when this process stood still. That is a sleep of the deployment only
// if it is all one process. In a fleet there are none, and *sleeps is nil.
type sleeps struct {
	mu   sync.Mutex
	last time.Time
	// past is replaced, never changed.
	past []thread.Sleep
}

// upTo counts as a sign that the process runs. So a sleep is known to whoever first
// reads the clock after it.
func (s *sleeps) upTo(now time.Time) []thread.Sleep {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Before(s.last) { // The caller was held up, perhaps by that very sleep.
		return s.past
	}
	// The journal's deadlines are on the wall clock, which every form of sleep moves.
	if from, until := s.last.Round(0), now.Round(0); until.Sub(from) > times.Freeze {
		s.past = append(slices.Clone(s.past[max(0, len(s.past)+1-keptSleeps):]), thread.Sleep{From: from, Until: until})
	}
	s.last = now
	return s.past
}

// wokeAt is the end of the latest sleep, or zero.
func (s *sleeps) wokeAt(now time.Time) time.Time {
	if past := s.upTo(now); len(past) > 0 {
		return past[len(past)-1].Until
	}
	return time.Time{}
}
