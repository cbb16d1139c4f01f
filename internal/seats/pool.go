package seats

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
)

// The sizes of a replica's pools.
const (
	Streams   = 4096
	LivePages = 256
	Reads     = 32
	Downloads = 64
	Diffs     = 4
	// Commands is also the size of a second pool, for Stops and answers alone.
	Commands = 128
	// UploadBytes is the size of the uploads that are under way.
	UploadBytes = 128 << 20
)

const (
	// Patience is how long a request waits for a seat. It must exceed StalledAfter.
	Patience = 2 * time.Second
	// DiffPatience is longer, as diffs have few seats and each takes a while.
	DiffPatience = 5 * time.Second
	// Line is the number of requests that may wait for one pool.
	Line = 1024
	// lookEvery is how often a pool with a line looks for those who have stalled.
	lookEvery = StalledAfter / 10
)

// Pools has one for each kind of request.
type Pools struct {
	Streams, LivePages, Reads, Downloads, Diffs, Commands, Urgent, Uploads *Pool
}

// NewPools returns them with every seat free.
func NewPools() Pools {
	diffs := NewPool("diffs and exports", Diffs)
	diffs.patience = DiffPatience
	return Pools{
		Streams: NewPool("streams of events", Streams), LivePages: NewPool("live pages", LivePages),
		Reads: NewPool("reads", Reads), Downloads: NewPool("downloads", Downloads), Diffs: diffs,
		Commands: NewPool("commands", Commands), Urgent: NewPool("Stops and answers", Commands), Uploads: NewPool("uploads", UploadBytes),
	}
}

// Pool has the seats for one kind of request.
type Pool struct {
	what     string
	patience time.Duration

	mu     sync.Mutex
	free   int
	seated map[*claim]struct{}
	line   []*claim
	looked time.Time
}

type claim struct {
	// visit is nil outside a server that has a Guard.
	visit   *visit
	seats   int
	granted chan struct{}
}

// NewPool returns a pool whose refusal says what it is for.
func NewPool(what string, size int) *Pool {
	return &Pool{what: what, patience: Patience, free: size, seated: map[*claim]struct{}{}}
}

// Take gives seats to the request that ctx belongs to, until it calls leave. If there
// are none, it drops those who have stalled, and failing that refuses as busy.
func (p *Pool) Take(ctx context.Context, seats int) (leave func(), err error) {
	c := &claim{seats: seats, granted: make(chan struct{})}
	if c.visit, _ = ctx.Value(visitKey{}).(*visit); c.visit != nil {
		c.visit.guest.addSeats(1)
	}
	leave = func() {
		if p.leave(c); c.visit != nil {
			c.visit.guest.addSeats(-1)
		}
	}
	if !p.join(c) || !p.await(ctx, c) {
		leave()
		return nil, contracts.Refuse(contracts.CodeBusy, "this replica has as many %s as it can take: try again shortly, or add a replica", p.what)
	}
	return leave, nil
}

func (p *Pool) join(c *claim) (room bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.line) == Line && c.seats > p.free {
		return false
	}
	p.line = append(p.line, c)
	p.grant()
	return true
}

func (p *Pool) await(ctx context.Context, c *claim) (granted bool) {
	for giveUp := time.Now().Add(p.patience); ; {
		select {
		case <-c.granted:
			return true
		default:
		}
		if ctx.Err() != nil || !time.Now().Before(giveUp) {
			return false
		}
		p.dropStalled()
		select {
		case <-c.granted:
		case <-ctx.Done():
		case <-time.After(lookEvery):
		}
	}
}

func (p *Pool) leave(c *claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, seated := p.seated[c]; !seated {
		p.line = slices.DeleteFunc(p.line, func(other *claim) bool { return other == c })
		return
	}
	delete(p.seated, c)
	p.free += c.seats
	p.grant()
}

// grant serves the newest first. Behind a crowd that will stall in its turn, a
// request would otherwise wait a second for each poolful of them.
func (p *Pool) grant() {
	for i := len(p.line) - 1; i >= 0 && p.free > 0; i-- {
		if c := p.line[i]; c.seats <= p.free {
			p.free, p.seated[c], p.line = p.free-c.seats, struct{}{}, slices.Delete(p.line, i, i+1)
			close(c.granted)
		}
	}
}

// dropStalled frees no seat itself: each is free once its request has let go of its memory.
func (p *Pool) dropStalled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.looked) < lookEvery {
		return
	}
	p.looked = now
	for c := range p.seated {
		if c.visit != nil && c.visit.waited(now) >= StalledAfter {
			c.visit.drop()
		}
	}
}
