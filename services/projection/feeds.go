package projection

import (
	"context"
	"iter"
	"sync"

	"github.com/belay-run/belay/contracts"
)

const (
	// recentBytes is how much of a watched family's latest events stays in memory.
	recentBytes = 256 << 10
	// batchBytes is the size from which a batch takes no more events. A watcher that
	// stalls holds one batch.
	batchBytes = 32 << 10
)

// Follow takes events from the family's feed, and from the database only while it
// is further behind than the feed reaches.
func (r reader) Follow(ctx context.Context, ref contracts.Ref, after uint64) iter.Seq2[[]contracts.Event, error] {
	r.budget.left = batchBytes
	return func(yield func([]contracts.Event, error) bool) {
		current := r.follower.Load()
		if current == nil {
			yield(nil, rebuilding())
			return
		}
		feed := current.feeds.subscribe(ref)
		defer current.feeds.unsubscribe(ref)
		for seq := after; ctx.Err() == nil; {
			events, known, grown := feed.after(seq)
			var err error
			if !known {
				events, err = r.after(ctx, ref, seq, contracts.MaxPage)
			}
			if r.follower.Load() != current { // In the next database, seq may mean another event.
				err = rebuilding()
			}
			switch {
			case ctx.Err() != nil:
			case err != nil:
				yield(nil, err)
				return
			case len(events) > 0:
				seq = events[len(events)-1].Seq
				if !yield(events, nil) {
					return
				}
			default:
				select {
				case <-grown:
				case <-ctx.Done():
				}
			}
		}
	}
}

// feeds has a feed for each family that someone follows.
type feeds struct {
	mu    sync.Mutex
	byRef map[contracts.Ref]*feed
}

// feed is what a family's watchers share.
type feed struct {
	// watchers is guarded by feeds.
	watchers int

	mu sync.RWMutex
	// recent has no gap, and ends with the last event that was published.
	recent []sizedEvent
	size   int
	// grown is closed when there is more.
	grown chan struct{}
}

func (fs *feeds) subscribe(ref contracts.Ref) *feed {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byRef == nil {
		fs.byRef = map[contracts.Ref]*feed{}
	}
	if fs.byRef[ref] == nil {
		fs.byRef[ref] = &feed{grown: make(chan struct{})}
	}
	fs.byRef[ref].watchers++
	return fs.byRef[ref]
}

func (fs *feeds) unsubscribe(ref contracts.Ref) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.byRef[ref].watchers--
	if fs.byRef[ref].watchers == 0 {
		delete(fs.byRef, ref)
	}
}

// publish must follow the transaction, so that whoever subscribed too late for an
// event finds it in the database.
func (fs *feeds) publish(added updates) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for ref, more := range added {
		if f := fs.byRef[ref]; f != nil && (len(more.events) > 0 || more.cleared) {
			f.add(more)
		}
	}
}

// end wakes every watcher, to find that the database is gone.
func (fs *feeds) end() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.byRef {
		f.add(update{})
	}
}

func (f *feed) add(more update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if more.cleared { // That sends the watchers to the database, which tells them.
		f.recent, f.size = nil, 0
	}
	f.recent = append(f.recent, more.events...)
	for _, e := range more.events {
		f.size += e.size
	}
	for f.size > recentBytes && len(f.recent) > 1 {
		f.size -= f.recent[0].size
		f.recent[0], f.recent = sizedEvent{}, f.recent[1:]
	}
	close(f.grown)
	f.grown = make(chan struct{})
}

// after returns a batch of the events after seq, if the feed reaches back that far.
func (f *feed) after(seq uint64) (events []contracts.Event, known bool, grown <-chan struct{}) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if len(f.recent) == 0 || seq < f.recent[0].Seq-1 {
		return nil, false, f.grown
	}
	batch := budget{left: batchBytes}
	for _, e := range f.recent[min(seq-(f.recent[0].Seq-1), uint64(len(f.recent))):] {
		events = append(events, e.Event)
		if !batch.take(nil, e.size) {
			break
		}
	}
	return events, true, f.grown
}
