package execution

import (
	"context"
	"sync"
	"time"
)

const (
	laneWidth = 8
	// laneTime is the longest that a report keeps its place, so that a partition which
	// is stuck does not hold up the threads of the others.
	laneTime = 100 * time.Millisecond
)

// lane bounds how many reports of one kind a node has under way. The inbox knows no
// priority, so when dispatch is behind, the queue must form here: where words still
// join into one report, and where a teardown can pass.
type lane chan struct{}

func newLane() lane { return make(lane, laneWidth) }

// enter waits for a place, in order of arrival, unless ctx ends or cut comes first.
func (l lane) enter(ctx context.Context, cut <-chan struct{}) (leave func(), entered bool) {
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return func() {}, false
	case <-cut:
		return func() {}, false
	}
	free := sync.OnceFunc(func() { <-l })
	late := time.AfterFunc(laneTime, free)
	return func() {
		late.Stop()
		free()
	}, true
}
