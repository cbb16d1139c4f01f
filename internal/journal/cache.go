package journal

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/thread"
)

// The limits of the cache. Most families take a few KiB, but one with its requests,
// its queues and its tools all full takes many MiB.
const (
	// CachedFamilies is the number of families that a replica of dispatch caches.
	CachedFamilies = 16384
	// CachedBytes is their size together. The one used longest ago is loaded again when it is needed.
	CachedBytes = 256 << 20
)

// entry is what is known of one journal.
type entry struct {
	sync.Mutex
	known
	snapshotting bool
	// redacted are the redactions that are known to have ended.
	redacted []contracts.Redaction
	// reconnects is the connection's count since before the load.
	reconnects uint64
}

// known is the part of an entry that comes from the store.
type known struct {
	State
	loaded bool
	// recent has the receipts that are not yet known to be in the index.
	recent map[string]answer
	// indexed is set if older ones are.
	indexed bool
	// fresh has the digests of the ids that went there last.
	fresh         []string
	sinceSnapshot int
	// tainted is set if the state may have texts that a redaction has removed since.
	tainted bool
	// measured is its size in bytes, or 0 if that is unknown, and grown that of the commits since.
	measured, grown int
}

// forget has the journal read again from its snapshot or its start.
func (e *entry) forget(ref contracts.Ref) {
	e.known = known{State: State{Family: thread.New(ref)}, recent: map[string]answer{}}
}

func (e *entry) advance(r Record, to State) {
	e.State = to
	e.sinceSnapshot++
	if r.Redacts() && len(to.Family.Redacted) > len(e.redacted) {
		e.redacted, e.tainted = to.Family.Redacted, true
	}
	if r.Change().Deletes() { // The receipts go with the thread.
		e.recent, e.indexed, e.fresh, e.sinceSnapshot = map[string]answer{}, false, nil, 0
	}
	if r.Receipt != nil {
		e.recent[r.ID] = answer{Fingerprint: r.Fingerprint, Receipt: *r.Receipt}
	}
}

// cache keeps the entries that were used last.
type cache struct {
	mu      sync.Mutex
	entries *simplelru.LRU[contracts.Ref, *entry]
	// charges add up to all but left of its size.
	charges map[*entry]int
	left    int
}

func newCache(families, bytes int) *cache {
	c := &cache{charges: map[*entry]int{}, left: bytes}
	c.entries, _ = simplelru.NewLRU(families, func(_ contracts.Ref, e *entry) { // It only fails for a size below 1.
		c.left += c.charges[e]
		delete(c.charges, e)
	})
	return c
}

// get makes an empty entry if there is none.
func (c *cache) get(ref contracts.Ref) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, cached := c.entries.Get(ref)
	if !cached {
		e = new(entry)
		e.forget(ref)
		c.entries.Add(ref, e)
		c.charges[e] = 0
	}
	return e
}

// charge makes room for an entry that is locked, and may have changed.
func (c *cache) charge(e *entry) {
	size := e.size()
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, cached := c.charges[e]; cached {
		c.left, c.charges[e] = c.left+earlier-size, size
	}
	for c.left < 0 && c.entries.Len() > 1 {
		c.entries.RemoveOldest()
	}
}

// size is about what an entry holds. A family grows by no more than its commits, so it is
// measured again only once those could have doubled it.
func (e *entry) size() int {
	const least, receipt, id = 16 << 10, 256, 48
	if e.measured == 0 || e.grown > max(e.measured, least) {
		state, _ := contracts.MessagePack.Marshal(e.Family) // If it fails, so will its snapshot, which says why.
		e.measured, e.grown = len(state)+id*len(e.fresh), 0
		for _, a := range e.recent {
			e.measured += receipt + len(a.Receipt.Detail)
		}
	}
	return e.measured + e.grown
}
