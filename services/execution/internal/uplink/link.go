// Package uplink carries a node's reports to dispatch, and dispatch's orders back.
//
// Each thread with work on the node has a [Link]. What its agent does gathers in an [Outbox],
// which a [Pump] sends. Every report also names the states of the journal that the node has
// seen, from which dispatch finds out that the store has lost writes.
package uplink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// Sender is the node that reports come from.
type Sender struct {
	Bus               *bus.Bus
	Log               *slog.Logger
	Node, Incarnation string
	Evidence          Evidence
}

// Links has the links of a node.
type Links struct {
	sender Sender

	mu   sync.Mutex
	open map[string]*Link
	// closed has those that were closed within times.RememberEpoch.
	closed map[string]*Link
}

// NewLinks returns an empty set.
func NewLinks(sender Sender) *Links {
	return &Links{sender: sender, open: map[string]*Link{}, closed: map[string]*Link{}}
}

// Open makes a thread's link. It goes on from the revision that the last one knew. Otherwise
// a replica that is behind could grant a run again which this node has carried out.
func (s *Links) Open(seat wire.Seat) *Link {
	l := &Link{
		sender: s.sender, seat: seat, waiting: map[string]awaited{},
		changed: make(chan struct{}, 1), stops: make(chan uint64, 1),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.closed[seat.Key()]; last != nil {
		last.mu.Lock()
		defer last.mu.Unlock()
		l.revision, l.seen = last.revision, last.seen
	} else {
		l.seen = s.sender.Evidence.recall(seat)
	}
	s.open[seat.Key()] = l
	return l
}

// Close ends a link.
func (s *Links) Close(l *Link) {
	key := l.seat.Key()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, key)
	s.closed[key] = l
	time.AfterFunc(times.RememberEpoch, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.closed[key] == l {
			delete(s.closed, key)
		}
	})
}

func (s *Links) find(key string) *Link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[key]
}

// Listen takes the orders that dispatch sends unasked.
func (s *Links) Listen() (*nats.Subscription, error) {
	return s.sender.Bus.Conn.Subscribe(wire.OrdersSubject(s.sender.Node), func(msg *nats.Msg) {
		var orders wire.Orders
		if err := contracts.Unmarshal(msg.Data, &orders); err != nil {
			s.sender.Log.Error("orders cannot be decoded", "error", err)
		} else if l := s.find(orders.Key()); l != nil {
			l.receive(orders)
		}
	})
}

// WatchStops follows the Stop markers after a sequence. Orders can be lost, and an environment
// that asks for them again gets none while dispatch is down. A marker cannot be lost.
func (s *Links) WatchStops(ctx context.Context, stops bus.Bucket[contracts.StopMarker], after uint64) {
	stops.Poll(ctx, ">", after, func(key string, marker *contracts.StopMarker) {
		if l := s.find(key); l != nil && marker != nil {
			unsignal(l.stops) // The later marker takes the place of one that is still unread.
			l.stops <- marker.Epoch
		}
	})
}

// ShowEvidence tells dispatch what this node has seen, each time that it connects. A thread
// whose commits are lost may look idle, and would get no other report before its next run.
func (s *Links) ShowEvidence(ctx context.Context) {
	for ctx.Err() == nil {
		connection, cancel := s.sender.Bus.UntilReconnect(ctx)
		s.showEvidence(connection)
		<-connection.Done()
		cancel()
	}
}

func (s *Links) showEvidence(ctx context.Context) {
	s.mu.Lock()
	open := maps.Clone(s.open)
	s.mu.Unlock()
	// Several go at once, so that a family which is slow to answer keeps no other waiting.
	const atOnce = 32
	var sending errgroup.Group
	sending.SetLimit(atOnce)
	send := func(seat wire.Seat, report wire.Report) {
		report.Child, report.Incarnation = seat.Child, s.sender.Incarnation
		sending.Go(func() error {
			return retry.Do(ctx, s.sender.Log, "report on "+seat.Key(), func() error {
				_, err := s.sender.Bus.Submit(ctx, wire.FromNode, seat.Ref, s.sender.Node, report)
				return err
			})
		})
	}
	for _, key := range slices.Sorted(maps.Keys(open)) {
		send(open[key].seat, open[key].evidence())
	}
	for _, last := range s.sender.Evidence.recent(s.sender.Log) {
		if open[last.Seat.Key()] == nil {
			send(last.Seat, wire.Report{Seen: []wire.Stamp{last.Stamp}})
		}
	}
	_ = sending.Wait() // They fail only with the context.
}

// Link carries one thread's reports and orders.
type Link struct {
	sender  Sender
	seat    wire.Seat
	changed chan struct{}
	stops   chan uint64

	mu     sync.Mutex
	orders wire.Orders
	// replaced is closed when they are. It is nil until someone watches.
	replaced chan struct{}
	// revision is the latest that the journal is known to have.
	revision uint64
	// seen are the states of the last answer and of the orders since, for dispatch to check.
	seen    []wire.Stamp
	waiting map[string]awaited
	// epoch is that of the thread's environment on this node, or 0.
	epoch uint64
}

// awaited is a report that has no answer yet.
type awaited struct {
	// since is the link's revision when the report was made.
	since    uint64
	answered chan struct{}
}

var (
	errNoAnswer  = errors.New("dispatch has not answered")
	errRejected  = errors.New("dispatch cannot decide anything about the thread")
	errOldAnswer = errors.New("the replica of dispatch that answered is behind")
)

// Changed is signalled when there are new orders, and before the Exchange that brought them returns.
func (l *Link) Changed() <-chan struct{} { return l.changed }

// Stops brings the epoch of each Stop marker.
func (l *Link) Stops() <-chan uint64 { return l.stops }

// Orders returns the latest.
func (l *Link) Orders() wire.Orders {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.orders
}

// Watch returns the latest orders, and a channel that is closed when there are later ones.
// Unlike Changed, it serves any number of goroutines.
func (l *Link) Watch() (wire.Orders, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.replaced == nil {
		l.replaced = make(chan struct{})
	}
	return l.orders, l.replaced
}

// Expect notes that the journal has got as far as revision.
func (l *Link) Expect(revision uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revision = max(l.revision, revision)
}

// SetEpoch says which environment the thread has on this node, or 0 for none.
func (l *Link) SetEpoch(epoch uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch = epoch
}

// Exchange sends a report until dispatch has answered it, or ctx ends. After an answer,
// the link's orders take the report into account.
func (l *Link) Exchange(ctx context.Context, report wire.Report) error {
	// At a shutdown, the report before this one may be waiting in the inbox. This one
	// would overtake it, and dispatch would then drop that as a repeat.
	if err := ctx.Err(); err != nil {
		return err
	}
	l.sign(&report)
	answered, forget := l.await(&report)
	defer forget()

	patience := time.Second
	return retry.Do(ctx, l.sender.Log, "report on "+l.seat.Key(), func() error {
		answer, err := l.sender.Bus.Submit(ctx, wire.FromNode, l.seat.Ref, l.sender.Node, report)
		switch {
		case err != nil:
			return err
		// With no agent at stake, the slot or the item is better given back than held for ever.
		case answer != nil && len(answer.Data) == 0 && report.Epoch == 0:
			return retry.Permanent(errRejected)
		case answer != nil:
			return l.takeAnswer(answer, answered)
		}
		// A stored report is not lost, but its answer can be.
		select {
		case <-answered:
			return nil
		case <-time.After(patience):
			patience = min(2*patience, 30*time.Second)
			return errNoAnswer
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// store puts a report in the inbox, for dispatch to find when it is back. The inbox keeps the order.
func (l *Link) store(ctx context.Context, report wire.Report) error {
	l.sign(&report)
	return retry.Do(ctx, l.sender.Log, "leave a report on "+l.seat.Key(), func() error {
		return l.sender.Bus.Store(ctx, wire.InboxSubject(wire.FromNode, l.seat.Ref, l.sender.Node), report)
	})
}

func (l *Link) sign(report *wire.Report) {
	report.Token = strings.ToLower(rand.Text()[:8])
	report.Child, report.Incarnation = l.seat.Child, l.sender.Incarnation
}

// await adds what the node has seen to a report. The channel is signalled at its answer.
func (l *Link) await(report *wire.Report) (answered <-chan struct{}, forget func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	token, entry := report.Token, awaited{since: l.revision, answered: make(chan struct{}, 1)}
	l.waiting[token], report.Seen = entry, l.stamps()
	return entry.answered, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiting, token)
	}
}

// takeAnswer receives the reply to a report, and fails unless that has answered it.
func (l *Link) takeAnswer(reply *nats.Msg, answered <-chan struct{}) error {
	var orders wire.Orders
	if err := contracts.Unmarshal(reply.Data, &orders); err != nil {
		return fmt.Errorf("the answer cannot be decoded: %w", err)
	}
	l.receive(orders)
	if len(answered) == 0 {
		return errOldAnswer
	}
	return nil
}

// receive is where all orders arrive. A replica that lags can send orders older than those
// that the link has, and they are ignored.
//
// An answer that is older than its report counts as none: the replica that sent it was
// behind, and may have dropped the report as one about an unknown environment. One that
// later orders have merely overtaken on its way still counts.
func (l *Link) receive(orders wire.Orders) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if orders.Revision >= l.revision {
		l.orders, l.revision = orders, orders.Revision
		l.see(orders)
		signal(l.changed)
		if l.replaced != nil {
			close(l.replaced)
			l.replaced = nil
		}
	}
	current := l.orders.Revision == l.revision
	if report, ok := l.waiting[orders.Token]; ok && current && orders.Revision >= report.since {
		signal(report.answered)
	}
}

// see notes the state that orders come from. Only an answer displaces the earlier states, as
// dispatch has checked those. Other orders may come from a journal that has lost them, and
// has not been told. The caller holds l.mu.
func (l *Link) see(orders wire.Orders) {
	const most = 8
	if _, answers := l.waiting[orders.Token]; answers {
		l.seen = nil
	}
	if stamp := orders.Stamp(); !slices.Contains(l.seen, stamp) {
		l.seen = append(slices.Clone(l.seen[:min(len(l.seen), most-1)]), stamp)
	}
}

// stamps names all that the node knows of the journal. The caller holds l.mu.
func (l *Link) stamps() []wire.Stamp {
	stamps := slices.Clone(l.seen)
	if l.revision > l.orders.Revision { // It is that of a work item.
		stamps = append(stamps, wire.Stamp{Revision: l.revision})
	}
	return stamps
}

// evidence is a report that only says what the node has, and has seen.
func (l *Link) evidence() wire.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	return wire.Report{Epoch: l.epoch, Seen: l.stamps()}
}

// signal wakes the one goroutine that waits on c, whose capacity is 1.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// unsignal takes back a signal that no one has received.
func unsignal[T any](c chan T) {
	select {
	case <-c:
	default:
	}
}
