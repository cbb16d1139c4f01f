package api

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/pkg/bus"
)

const (
	// WaitingBytes is the memory for all the calls that wait for their turn.
	WaitingBytes = 32 << 20
	// VerbBytes is the part that one verb of one thread may take.
	VerbBytes = 8 << 20
	// callBytes is what a call takes besides its body. It is reckoned so that
	// VerbBytes holds a backlog of the smallest calls, and no more.
	callBytes = VerbBytes / bus.Backlog
)

// lanes keeps each thread's calls in order, and apart from those of the others.
// In one line for all, a Stop would wait for the whole of another thread's flood.
type lanes struct {
	room    *semaphore.Weighted
	workers errgroup.Group

	mu    sync.Mutex
	byRef map[contracts.Ref]*lane
}

type lane struct {
	turns []func()
	bytes map[contracts.Verb]int
}

func newLanes() *lanes {
	l := &lanes{room: semaphore.NewWeighted(WaitingBytes), byRef: map[contracts.Ref]*lane{}}
	l.workers.SetLimit(concurrency)
	return l
}

// add has answer called in the call's turn. It refuses a call whose verb has had
// its share, and blocks only if many threads are flooded at once.
func (l *lanes) add(ctx context.Context, call Call, answer func()) *contracts.Refusal {
	size := callBytes + min(len(call.Body), VerbBytes-callBytes)
	if l.room.Acquire(ctx, int64(size)) != nil {
		return contracts.Refuse(contracts.CodeBusy, "the service is shutting down: try again")
	}
	l.mu.Lock()
	own, running := l.byRef[call.Ref]
	if !running {
		own = &lane{bytes: map[contracts.Verb]int{}}
		l.byRef[call.Ref] = own
	}
	if own.bytes[call.Verb]+size > VerbBytes {
		l.mu.Unlock()
		l.room.Release(int64(size))
		return contracts.Refuse(contracts.CodeBusy, "too many commands like this one wait for the thread already: send it again when dispatch has caught up")
	}
	own.bytes[call.Verb] += size
	own.turns = append(own.turns, func() {
		answer()
		l.room.Release(int64(size))
		l.mu.Lock()
		defer l.mu.Unlock()
		if own.bytes[call.Verb] -= size; own.bytes[call.Verb] == 0 {
			delete(own.bytes, call.Verb)
		}
	})
	l.mu.Unlock()

	if !running {
		l.workers.Go(func() error {
			for turn := l.next(call.Ref); turn != nil; turn = l.next(call.Ref) {
				turn()
			}
			return nil
		})
	}
	return nil
}

// next closes a lane that is empty, and then returns nil.
func (l *lanes) next(ref contracts.Ref) (turn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.byRef[ref]
	if len(own.turns) == 0 {
		delete(l.byRef, ref)
		return nil
	}
	turn, own.turns[0], own.turns = own.turns[0], nil, own.turns[1:]
	return turn
}

// wait returns when every call has had its turn. The context of add must have ended.
func (l *lanes) wait() { _ = l.room.Acquire(context.Background(), WaitingBytes) }
