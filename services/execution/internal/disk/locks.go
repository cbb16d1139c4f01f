package disk

import (
	"context"
	"sync"
)

// Locks has a mutex for each path. They need not reach past the process, as the
// node has locked its data folder.
type Locks struct {
	mu sync.Mutex
	// held has a channel for each lock that is taken, which closes on its release.
	held map[string]chan struct{}
}

// Lock waits until the path is free, or ctx ends.
func (l *Locks) Lock(ctx context.Context, path string) (unlock func(), err error) {
	for {
		released, taken := l.try(path)
		if taken {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, path)
				close(released)
			}, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *Locks) try(path string) (released chan struct{}, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, held := l.held[path]; held {
		return released, false
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	l.held[path] = make(chan struct{})
	return l.held[path], true
}
