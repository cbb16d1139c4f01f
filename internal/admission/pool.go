// Package admission bounds what the clients of an HTTP server can make it hold.
//
// A request that costs memory takes a slot in the [Pool] of its kind, so that no kind
// can keep another out. The connections with no such request are limited in number too.
// Every read from a client and write to it is timed, and the answers that wait for their
// clients share one backlog.
//
// Wherever room runs out, those who have stalled go first, and a newcomer is refused
// only for those who are at work. To be dropped loses a client nothing: a stream resumes
// from its last id, a command can be repeated with its key, and a cut answer never looks whole.
package admission

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belay-run/belay/contracts"
)

// The sizes of a replica's pools.
const (
	// Streams is the number of streams of events. Each holds about 32 KiB of events, or one that is larger.
	Streams = 4096
	// LivePages is the number of live pages of the console. Each holds about 1 MiB of its thread.
	LivePages = 256
	// Reads is the number of other reads and pages. `/v1/status` needs no slot.
	Reads = 32
	// Downloads is the number of downloads of objects. Each holds about 256 KiB.
	Downloads = 64
	// Diffs is the number of diffs and exports. Each is a git process.
	Diffs = 4
	// Commands is the number of commands. Stops and answers have as many slots again, for themselves.
	Commands = 128
	// UploadBytes is the declared size of the uploads that are under way.
	UploadBytes = 128 << 20
)

const (
	// Patience is how long a request waits for a slot, which is long enough for the holders to stall. Past it: 503.
	Patience = 2 * StalledAfter
	// DiffPatience is how long a diff or an export waits, as they have few slots and each takes a while.
	DiffPatience = 5 * time.Second
	// Queue is the number of requests that may wait for one kind of slot. Past it: 503.
	Queue = 1024
	// lookEvery is how often a pool with a queue looks for those who have stalled.
	lookEvery = StalledAfter / 10
)

// Pools has one for each kind of request.
type Pools struct {
	Streams, LivePages, Reads, Downloads, Diffs, Commands, Urgent, Uploads *Pool
}

// NewPools returns them with every slot free.
func NewPools() Pools {
	diffs := NewPool("diffs and exports", Diffs)
	diffs.patience = DiffPatience
	return Pools{
		Streams: NewPool("streams of events", Streams), LivePages: NewPool("live pages", LivePages),
		Reads: NewPool("reads", Reads), Downloads: NewPool("downloads", Downloads), Diffs: diffs,
		Commands: NewPool("commands", Commands), Urgent: NewPool("Stops and answers", Commands),
		Uploads: NewPool("uploads", UploadBytes),
	}
}

// Pool has the slots for one kind of request.
type Pool struct {
	what     string
	patience time.Duration

	mu       sync.Mutex
	free     int
	admitted map[*claim]struct{}
	queue    []*claim
	looked   time.Time
}

type claim struct {
	// request is nil outside a server that has a Guard.
	request *request
	slots   int
	granted chan struct{}
}

// NewPool returns a pool whose refusal says what it is for.
func NewPool(what string, size int) *Pool {
	return &Pool{what: what, patience: Patience, free: size, admitted: map[*claim]struct{}{}}
}

// Take gives slots to the request that ctx belongs to, until it calls release. If there
// are none, it drops those who have stalled, and failing that refuses as busy.
func (p *Pool) Take(ctx context.Context, slots int) (release func(), err error) {
	c := &claim{slots: slots, granted: make(chan struct{})}
	c.request, _ = ctx.Value(requestKey{}).(*request)
	if c.request != nil {
		c.request.connection.addSlots(1)
	}
	release = func() {
		p.release(c)
		if c.request != nil {
			c.request.connection.addSlots(-1)
		}
	}
	if !p.join(c) || !p.await(ctx, c) {
		release()
		return nil, contracts.Refuse(contracts.CodeBusy,
			"this replica has as many %s as it can take: try again shortly, or add a replica", p.what)
	}
	return release, nil
}

func (p *Pool) join(c *claim) (room bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == Queue && c.slots > p.free {
		return false
	}
	p.queue = append(p.queue, c)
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

func (p *Pool) release(c *claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, admitted := p.admitted[c]; !admitted {
		p.queue = slices.DeleteFunc(p.queue, func(other *claim) bool { return other == c })
		return
	}
	delete(p.admitted, c)
	p.free += c.slots
	p.grant()
}

// grant serves the newest first. Behind a crowd that will stall in its turn, a
// request would otherwise wait a second for each poolful of them.
func (p *Pool) grant() {
	for i := len(p.queue) - 1; i >= 0 && p.free > 0; i-- {
		if c := p.queue[i]; c.slots <= p.free {
			p.free, p.admitted[c], p.queue = p.free-c.slots, struct{}{}, slices.Delete(p.queue, i, i+1)
			close(c.granted)
		}
	}
}

// dropStalled frees no slot itself: each is free once its request has let go of its memory.
func (p *Pool) dropStalled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.looked) < lookEvery {
		return
	}
	p.looked = now
	for c := range p.admitted {
		if c.request != nil && c.request.waited(now) >= StalledAfter {
			c.request.drop()
		}
	}
}
