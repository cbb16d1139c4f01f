// Package broker is a NATS server with JetStream, and the network around it, for
// the simulation. It speaks the wire protocol to the real client library, knows
// only as much of JetStream as Belay uses, and misbehaves as often as it is told.
//
// It takes no locks: in the simulation, a goroutine runs until it blocks.
package broker

import (
	"container/heap"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Odds are the chances of each mishap, for each message that it can befall.
type Odds struct {
	// Delay holds a message up, and all that follow it on its connection.
	Delay float64
	// Lose drops a write, its confirmation, a delivery, an ack or a plain message.
	Lose float64
	// Repeat sends a plain message again later, or forgets an ack.
	Repeat float64
	// Stale answers a read as a leader would that does not know it was deposed.
	Stale float64
	// Damage spoils the body of a write to a bucket or a queue.
	Damage float64
	// Linger keeps a value for ever that should expire.
	Linger float64
}

// Witness sees what the broker does.
type Witness interface {
	Stored(stream string, m *Message)
	// Acked is called with the work-queue message that a process has acked.
	Acked(stream string, m *Message)
	// Mishap names one of the [Odds].
	Mishap(kind, subject string)
	// Unsupported means that Belay has begun to use more of NATS than this package has.
	Unsupported(what string)
}

// Message is a message on its way, or in a stream.
type Message struct {
	Subject, Reply string
	Header         nats.Header
	Data           []byte

	Seq  uint64
	Time time.Time
	// Damaged is set if Data is not what anyone meant to write.
	Damaged bool
	// removed is when it left its stream.
	removed time.Time
	// overwritten is set if a secure delete took it off the disk too.
	overwritten bool
	// lingers is set if its time to live is forgotten.
	lingers bool
	// answer is set once it has been read.
	answer []byte
}

// Broker is one cluster, as its clients see it.
type Broker struct {
	Odds    Odds
	dice    *rand.Rand
	witness Witness

	agenda agenda
	serial uint64
	wake   chan struct{}

	downUntil time.Time
	jam       jam
	conns     []*conn
	literal   map[string][]*subscription
	wild      []*subscription
	streams   []*stream
}

// New returns a broker that does nothing until [Broker.Run].
func New(dice *rand.Rand, witness Witness) *Broker {
	return &Broker{dice: dice, witness: witness, wake: make(chan struct{}, 1), literal: map[string][]*subscription{}}
}

// Run works through the agenda until ctx ends.
func (b *Broker) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	for {
		for len(b.agenda) > 0 && !b.agenda[0].at.After(time.Now()) {
			heap.Pop(&b.agenda).(event).do()
		}
		if len(b.agenda) > 0 {
			timer.Reset(time.Until(b.agenda[0].at))
		}
		select {
		case <-timer.C:
		case <-b.wake:
		case <-ctx.Done():
			return
		}
	}
}

// Restart takes the cluster away for a while. It keeps what it has stored, but
// may forget how often it has delivered a message.
func (b *Broker) Restart(downtime time.Duration) {
	b.downUntil = time.Now().Add(downtime)
	for _, c := range slices.Clone(b.conns) {
		c.cut()
	}
	for _, s := range b.streams {
		s.consumers = slices.DeleteFunc(s.consumers, func(c *consumer) bool { return c.config.Durable == "" })
		for _, c := range s.consumers {
			c.pulls = nil
			for _, d := range c.unacked {
				d.count = min(d.count, b.dice.IntN(3))
			}
		}
	}
}

type jam struct {
	subject string
	delay   time.Duration
}

// Jam delays each write to a subject and each read of it, and nothing else on their
// connections. An empty subject ends that.
func (b *Broker) Jam(subject string, delay time.Duration) { b.jam = jam{subject, delay} }

// Contents returns the messages that a stream holds.
func (b *Broker) Contents(name string) []*Message {
	return b.filter(name, func(m *Message) bool { return m.removed.IsZero() })
}

// Disk returns the messages that a stream's files may have: those that it holds, and
// those that it has removed without overwriting them.
func (b *Broker) Disk(name string) []*Message {
	return b.filter(name, func(m *Message) bool { return !m.overwritten })
}

func (b *Broker) filter(name string, keep func(*Message) bool) (kept []*Message) {
	if s := b.stream(name); s != nil {
		for _, m := range s.messages {
			if keep(m) {
				kept = append(kept, m)
			}
		}
	}
	return kept
}

func (b *Broker) befalls(odds float64, kind, subject string) bool {
	if odds == 0 || b.dice.Float64() >= odds {
		return false
	}
	b.witness.Mishap(kind, subject)
	return true
}

func (b *Broker) lost(subject string) bool { return b.befalls(b.Odds.Lose, "lost", subject) }

// upTo returns a time below limit, a short one more often than a long one.
func (b *Broker) upTo(limit time.Duration) time.Duration {
	return time.Duration(b.dice.Int64N(int64(limit))) >> b.dice.IntN(6)
}

func (b *Broker) after(delay time.Duration, do func()) { b.at(time.Now().Add(delay), do) }

func (b *Broker) at(when time.Time, do func()) {
	b.serial++
	heap.Push(&b.agenda, event{when, b.serial, do})
	if b.agenda[0].serial == b.serial {
		select {
		case b.wake <- struct{}{}:
		default:
		}
	}
}

type event struct {
	at     time.Time
	serial uint64
	do     func()
}

type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || a[i].at.Equal(a[j].at) && a[i].serial < a[j].serial
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// matches reports whether a subject fits a filter with wildcards.
func matches(filter, subject string) bool {
	// Most pairs differ before any wildcard, which is quick to see.
	for i := 0; i < len(filter) && filter[i] != '*' && filter[i] != '>'; i++ {
		if i == len(subject) || filter[i] != subject[i] {
			return false
		}
	}
	for {
		want, filterRest, filterGoesOn := strings.Cut(filter, ".")
		token, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case want != "*" && want != token, filterGoesOn != subjectGoesOn:
			return false
		case !filterGoesOn:
			return true
		}
		filter, subject = filterRest, subjectRest
	}
}

// collide reports whether any subject fits both filters.
func collide(one, other string) bool {
	a, b := strings.Split(one, "."), strings.Split(other, ".")
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == ">" || b[i] == ">":
			return true
		case a[i] != "*" && b[i] != "*" && a[i] != b[i]:
			return false
		}
	}
	return len(a) == len(b)
}

func matchesAny(filters []string, subject string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return matches(filter, subject) })
}
