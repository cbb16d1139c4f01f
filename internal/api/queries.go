package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
)

const (
	// queryPatience is how long a query waits for its turn.
	queryPatience = 2 * time.Second
	// callBytes is what a query takes besides its body.
	callBytes = 4 << 10
)

// queries works on some at a time, and turns away what it cannot get to soon. A
// line would fill with queries whose callers have given up and asked again, and
// never get shorter.
type queries struct {
	room, slots *semaphore.Weighted
	// unanswered has their reply subjects.
	unanswered sync.Map
}

func newQueries() *queries {
	return &queries{room: semaphore.NewWeighted(WaitingBytes), slots: semaphore.NewWeighted(concurrency)}
}

// add never blocks. It drops the repeat of a query that it has already, or a slow
// one would be slowed further by its own copies.
func (q *queries) add(ctx context.Context, call Call, repeat bool, answer func(), refuse func(*contracts.Refusal)) {
	if _, has := q.unanswered.LoadOrStore(call.Reply, nil); has && repeat {
		return
	}
	overloaded := func() {
		refuse(contracts.Refuse(contracts.CodeBusy, "this replica has more queries than it can answer: ask again shortly, or add a replica"))
	}
	size := int64(callBytes + len(call.Body))
	if !q.room.TryAcquire(size) {
		q.unanswered.Delete(call.Reply)
		overloaded()
		return
	}
	go func() {
		defer q.room.Release(size)
		defer q.unanswered.Delete(call.Reply)
		wait, cancel := context.WithTimeout(ctx, queryPatience)
		defer cancel()
		if q.slots.Acquire(wait, 1) != nil {
			overloaded()
			return
		}
		defer q.slots.Release(1)
		answer()
	}()
}

// wait returns when every query has had its answer. It takes no more after that.
func (q *queries) wait() { _ = q.room.Acquire(context.Background(), WaitingBytes) }
