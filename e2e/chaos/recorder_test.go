//go:build linux

package chaos

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
)

// recorder keeps each commit as it first read it. The judge thus has what is erased
// later, and can tell if a server loses or changes one.
type recorder struct {
	bus *bus.Bus
	// turn is held by whoever reads on from last.
	turn chan struct{}
	last uint64

	mu       sync.Mutex
	journals map[string][]commit
}

// commit is one message of a journal.
type commit struct {
	contracts.Commit
	sequence uint64
	body     []byte
}

func decodeCommit(subject string, sequence uint64, body []byte) (thread string, c commit, err error) {
	c = commit{sequence: sequence, body: body}
	err = contracts.Unmarshal(body, &c.Commit)
	return subject[strings.LastIndex(subject, ".")+1:], c, err
}

// hasSnapshotKey is true of those that every redaction erases, as a snapshot may have the text.
func (c commit) hasSnapshotKey() bool {
	var private struct {
		Key []byte `json:"key"`
	}
	return contracts.Unmarshal(c.body, &private) == nil && len(private.Key) > 0
}

func newRecorder(b *bus.Bus) *recorder {
	return &recorder{bus: b, turn: make(chan struct{}, 1), journals: map[string][]commit{}}
}

// follow asks the leader for each commit, as a consumer can take long to notice that its server is gone.
func (r *recorder) follow(ctx context.Context) {
	for pause(ctx, 200*time.Millisecond) {
		_ = r.catchUp(ctx) // Outages are what the test is about.
	}
}

func (r *recorder) catchUp(ctx context.Context) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		stored, err := r.bus.Next(ctx, contracts.StreamEvents, "belay.events.>", r.last)
		if stored == nil || err != nil {
			return err
		}
		thread, c, err := decodeCommit(stored.Subject, stored.Sequence, stored.Data)
		if err != nil {
			return err
		}
		r.mu.Lock()
		r.last, r.journals[thread] = stored.Sequence, append(r.journals[thread], c)
		r.mu.Unlock()
	}
}

// forget starts again from the first commit.
func (r *recorder) forget() {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last, r.journals = 0, map[string][]commit{}
}

func (r *recorder) commits(thread string) []commit {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.journals[thread])
}

func (r *recorder) events(thread string) (events []contracts.Event) {
	for _, c := range r.commits(thread) {
		events = append(events, c.Events...)
	}
	return events
}

// threads includes the deleted ones, and living does not.
func (r *recorder) threads() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.journals))
}

func (r *recorder) living() []string { return slices.DeleteFunc(r.threads(), r.deleted) }

func (r *recorder) deleted(thread string) bool {
	for _, c := range slices.Backward(r.commits(thread)) {
		if len(c.Events) > 0 {
			return is[*contracts.ThreadDeleted](c.Events[len(c.Events)-1])
		}
	}
	return false
}

func is[T contracts.Payload](e contracts.Event) bool {
	_, ok := e.Data.(T)
	return ok
}
