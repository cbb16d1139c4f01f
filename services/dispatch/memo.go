package dispatch

import (
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/journal"
	"github.com/belay-run/belay/internal/wire"
)

// memo is what this replica remembers of a family between two inputs, besides its state.
// Only the family's queue uses it. One that is forgotten costs reads and repeated effects.
type memo struct {
	// trail is nil until the journal has been checked for lost commits.
	trail *trail
	// issued is the state whose effects this replica has seen through, all of them.
	issued wire.Stamp
	// taken is the last stored input that it has decided, and takenOn the count of reconnections then.
	taken   position
	takenOn uint64
	// exists is set once the thread is known to.
	exists bool
	// failedAt is when an attempt to decide last failed.
	failedAt time.Time
	// starved is set while the queue waits for room in the store. Those who add to it read this too.
	starved atomic.Bool
}

type memos struct {
	cache *lru.Cache[contracts.Ref, *memo]
}

func newMemos() memos {
	cache, _ := lru.New[contracts.Ref, *memo](journal.CachedFamilies) // It only fails for a size below 1.
	return memos{cache}
}

func (m memos) of(ref contracts.Ref) *memo {
	found, ok := m.cache.Get(ref)
	if !ok {
		found = new(memo)
		m.cache.Add(ref, found)
	}
	return found
}

func (m memos) starved(ref contracts.Ref) bool {
	found, ok := m.cache.Peek(ref)
	return ok && found.starved.Load()
}
