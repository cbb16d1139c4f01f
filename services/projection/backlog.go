package projection

import (
	"log/slog"
	"sync"
	"time"

	"github.com/belay-run/belay/services/projection/internal/model"
)

// lagAfter is how long a commit may wait before the replica counts as lagging,
// and how often it then says so.
const lagAfter = 3 * time.Second

// backlog knows how far the stream is ahead of the rows. A busy replica is hardly
// ever level, so it is timed against a goal: where the stream ended at some moment.
type backlog struct {
	mu     sync.Mutex
	stored uint64
	goal   uint64
	// since is when the goal was set, or zero if there is none.
	since time.Time
	// logged is when the log last spoke of this goal, or zero.
	logged time.Time
}

// begin notes that an empty database has a whole stream before it.
func (b *backlog) begin(log *slog.Logger, stored uint64) {
	log.Info("building the lists from the journals", "stored", stored)
	b.stored, b.logged = stored, time.Now()
}

// saw notes where the stream ends. That may move back, if messages were deleted.
func (b *backlog) saw(stored uint64, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored, b.goal = stored, min(b.goal, stored)
	if b.since.IsZero() {
		b.goal, b.since = stored, now
	}
}

func (b *backlog) reached(log *slog.Logger, applied uint64, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if applied < b.goal {
		if now.Sub(b.since) > lagAfter && now.Sub(b.logged) > lagAfter {
			log.Info("the lists are catching up", "applied", applied, "stored", b.stored)
			b.logged = now
		}
		return
	}
	if !b.logged.IsZero() {
		log.Info("the lists have caught up", "applied", applied, "took", now.Sub(b.since).Round(time.Millisecond))
	}
	b.goal, b.since, b.logged = b.stored, time.Time{}, time.Time{}
	if applied < b.stored {
		b.since = now
	}
}

func (b *backlog) progress(applied uint64, now time.Time) model.Progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	return model.Progress{Applied: applied, Stored: max(b.stored, applied), Lagging: !b.since.IsZero() && now.Sub(b.since) > lagAfter}
}
