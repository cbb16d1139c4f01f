package bus

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belay-run/belay/contracts"
)

// The marks, in percent of the store's limit.
const (
	// WorkMark is where new work is refused. What was accepted goes on.
	WorkMark = 80
	// ReserveMark is where agents are made to wait. The rest is for Stops and answers.
	ReserveMark = 90
)

const readEvery = time.Second

// Usage is how much of one limit on storage is taken.
type Usage struct {
	// Of names the limit, as an operator knows it.
	Of          string
	Used, Limit int64
}

func (u Usage) percent() float64 {
	if u.Limit <= 0 {
		return 0
	}
	return 100 * float64(u.Used) / float64(u.Limit)
}

// Past reports whether the usage has reached a mark.
func (u Usage) Past(mark int) bool { return u.percent() >= float64(mark) }

// Refusal is the answer to a command that there is no room for.
func (u Usage) Refusal() *contracts.Refusal {
	return contracts.Refuse(contracts.CodeBusy,
		"the store is nearly full, at %.0f%% of %s (%d MiB): raise that limit or free some room, then send the command again with the same id",
		u.percent(), u.Of, u.Limit>>20)
}

// Gauge knows how full the store is, without making anyone wait for the server.
type Gauge struct {
	bus      *Bus
	maxStore int64
	latest   atomic.Pointer[reading]
	stale    chan struct{}
}

type reading struct {
	Usage
	// sent is how many bytes the connection had sent by then.
	sent uint64
	// replaced is closed when there is a later reading.
	replaced chan struct{}
}

// NewGauge returns a gauge that shows an empty store until it runs. No client can
// see a server's max_file_store, so maxStore states it, or is 0.
func NewGauge(b *Bus, maxStore int64) *Gauge {
	g := &Gauge{bus: b, maxStore: maxStore, stale: make(chan struct{}, 1)}
	g.latest.Store(&reading{replaced: make(chan struct{})})
	return g
}

// Usage returns the latest reading of the limit that is nearest.
func (g *Gauge) Usage() Usage { return g.reading().Usage }

// AwaitBelow returns when the usage is below a mark, or ctx has ended.
func (g *Gauge) AwaitBelow(ctx context.Context, mark int) {
	for r := g.reading(); r.Past(mark); r = g.reading() {
		select {
		case <-r.replaced:
		case <-ctx.Done():
			return
		}
	}
}

// reading asks for an early successor once this process alone may have filled
// another hundredth, because a small store fills in less than readEvery.
func (g *Gauge) reading() *reading {
	r := g.latest.Load()
	if r.Limit > 0 && g.bus.Conn.Stats().OutBytes-r.sent > uint64(r.Limit/100) {
		select {
		case g.stale <- struct{}{}:
		default:
		}
	}
	return r
}

// Run takes readings until ctx ends. If one fails, the one before it stands.
func (g *Gauge) Run(ctx context.Context) error {
	for {
		sent, last := g.bus.Conn.Stats().OutBytes, g.latest.Load()
		usage, err := g.measure(ctx)
		if err != nil {
			g.bus.log.Debug("the store was not measured", "error", err)
			usage = last.Usage
		}
		g.latest.Store(&reading{Usage: usage, sent: sent, replaced: make(chan struct{})})
		close(last.replaced)
		g.announce(last.Usage, usage)
		select {
		case <-time.After(readEvery):
		case <-g.stale:
		case <-ctx.Done():
			return nil
		}
	}
}

func (g *Gauge) announce(was, is Usage) {
	switch log := g.bus.log; {
	case is.Past(ReserveMark) && !was.Past(ReserveMark):
		log.Warn("the store is nearly full: new work is refused, and agents wait", "limit", is.Of, "used", is.Used, "of", is.Limit)
	case is.Past(WorkMark) && !was.Past(WorkMark):
		log.Warn("the store is nearly full: new work is refused", "limit", is.Of, "used", is.Used, "of", is.Limit)
	case was.Past(WorkMark) && !is.Past(WorkMark):
		log.Info("the store has room again")
	}
}

func (g *Gauge) measure(ctx context.Context) (nearest Usage, err error) {
	ctx, cancel := context.WithTimeout(ctx, readEvery)
	defer cancel()
	account, err := g.bus.JS.AccountInfo(ctx)
	if err != nil {
		return nearest, err
	}
	stream, err := g.bus.JS.Stream(ctx, contracts.StreamEvents)
	if err != nil {
		return nearest, err
	}
	journals := stream.CachedInfo()
	replicas := int64(max(journals.Config.Replicas, 1))
	tier := account.Tiers[fmt.Sprintf("R%d", replicas)]
	// An account's usage counts every replica, and so does its plain limit. A
	// tier's limit and a server's are for one copy.
	//nolint:gosec // No store has 2^63 bytes.
	for _, u := range []Usage{
		{"the account's storage limit", int64(account.Store), account.Limits.MaxStore},
		{"the account's storage limit", int64(tier.Store) / replicas, tier.Limits.MaxStore},
		{"nats.max_store", int64(account.Store) / replicas, g.maxStore},
		{"the max_bytes of " + contracts.StreamEvents, int64(journals.State.Bytes), journals.Config.MaxBytes},
	} {
		if u.percent() > nearest.percent() || nearest.Limit <= 0 {
			nearest = u
		}
	}
	return nearest, nil
}
