package execution

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// link carries one seat's reports to dispatch, and its orders back.
type link struct {
	node *node
	seat wire.Seat
	// changed is signalled when there are new orders.
	changed chan struct{}

	mu     sync.Mutex
	orders wire.Orders
	// revision is the latest that the journal is known to have.
	revision uint64
	// seen are the states of the last answer and of the orders since, for dispatch to check.
	seen    []wire.Stamp
	waiting map[string]awaited
	// env is ended when the orders say so.
	env *environment
}

// awaited is a report that has no answer yet.
type awaited struct {
	// since is the link's revision when the report was made.
	since    uint64
	answered chan struct{}
}

// newLink goes on from the revision that the seat's last link knew. Otherwise a replica
// that is behind could grant a run again which this node has carried out. The caller
// holds n.mu.
func newLink(n *node, seat wire.Seat) *link {
	l := &link{node: n, seat: seat, changed: make(chan struct{}, 1), waiting: map[string]awaited{}}
	if last := n.retired[seat.Key()]; last != nil {
		last.mu.Lock()
		defer last.mu.Unlock()
		l.revision, l.seen = last.revision, last.seen
	} else {
		l.seen = n.witness.recall(seat)
	}
	return l
}

// retire keeps the link for the seat's next one. The caller holds the node's mu.
func (l *link) retire() {
	n, key := l.node, l.seat.Key()
	n.retired[key] = l
	time.AfterFunc(times.RememberEpoch, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.retired[key] == l {
			delete(n.retired, key)
		}
	})
}

var (
	errNoAnswer  = errors.New("dispatch has not answered")
	errRejected  = errors.New("dispatch cannot decide anything about the thread")
	errOldAnswer = errors.New("the replica of dispatch that answered is behind")
)

// exchange sends a report until dispatch has answered it, or ctx ends. It returns
// orders that take the report into account.
func (l *link) exchange(ctx context.Context, report wire.Report) (wire.Orders, error) {
	n := l.node
	// At a shutdown, the report before this one may be waiting in the inbox. This one
	// would overtake it, and dispatch would then drop that as a repeat.
	if err := ctx.Err(); err != nil {
		return l.latest(), err
	}
	report.Token, report.Child, report.Incarnation = randomWord(), l.seat.Child, n.incarnation
	answered, forget := l.await(&report)
	defer forget()

	patience := time.Second
	err := retry.Do(ctx, n.log, "report on "+l.seat.Key(), func() error {
		answer, err := n.bus.Submit(ctx, wire.FromNode, l.seat.Ref, n.name, report)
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
	return l.latest(), err
}

// await adds what the node has seen to a report. The channel is signalled at its answer.
func (l *link) await(report *wire.Report) (answered <-chan struct{}, forget func()) {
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
func (l *link) takeAnswer(reply *nats.Msg, answered <-chan struct{}) error {
	var orders wire.Orders
	if err := contracts.Unmarshal(reply.Data, &orders); err != nil {
		return fmt.Errorf("the answer cannot be decoded: %w", err)
	}
	l.receive(orders)
	select {
	case <-answered:
		return nil
	default:
		return errOldAnswer
	}
}

// stamps names all that the node knows of the journal. The caller holds l.mu.
func (l *link) stamps() []wire.Stamp {
	stamps := slices.Clone(l.seen)
	if l.revision > l.orders.Revision { // It is that of a work item.
		stamps = append(stamps, wire.Stamp{Revision: l.revision})
	}
	return stamps
}

// testimony is a report that only says what the node has, and has seen.
func (l *link) testimony() wire.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	report := wire.Report{Seen: l.stamps()}
	if l.env != nil {
		report.Epoch = l.env.epoch
	}
	return report
}

func (l *link) latest() wire.Orders {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.orders
}

// receive is where all orders arrive. It ignores those that are older than the link's.
//
// An answer that is older than its report counts as none: the replica that sent it was
// behind, and may have dropped the report as one about an unknown environment. One that
// later orders have merely overtaken on its way still counts.
func (l *link) receive(orders wire.Orders) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if orders.Revision >= l.revision {
		l.orders, l.revision = orders, orders.Revision
		l.see(orders)
		l.enforce()
		signal(l.changed)
	}
	current := l.orders.Revision == l.revision
	if report, ok := l.waiting[orders.Token]; ok && current && orders.Revision >= report.since {
		signal(report.answered)
	}
}

// see lets no orders but an answer displace earlier states. Others may come from a journal
// that has lost those, and has not been told. The caller holds l.mu.
func (l *link) see(orders wire.Orders) {
	const most = 8
	if _, answers := l.waiting[orders.Token]; answers {
		l.seen = nil
	}
	if stamp := orders.Stamp(); !slices.Contains(l.seen, stamp) {
		l.seen = append(slices.Clone(l.seen[:min(len(l.seen), most-1)]), stamp)
	}
}

// expect notes that the journal has got as far as revision.
func (l *link) expect(revision uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revision = max(l.revision, revision)
}

func (l *link) attach(e *environment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.env = e
	l.enforce()
}

func (l *link) enforce() {
	// After a loss, another node may have been given the same epoch.
	if l.env != nil && (l.orders.Teardown || l.orders.Epoch != l.env.epoch || l.orders.Node != l.node.name) {
		l.env.end(errOrdered)
	}
}

func (l *link) stop(epoch uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.env != nil && l.env.epoch == epoch {
		l.env.end(errOrdered)
	}
}

func (n *node) linkOf(key string) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w := n.workers[key]; w != nil {
		return w.link
	}
	return nil
}

func (n *node) listen() (*nats.Subscription, error) {
	return n.bus.Conn.Subscribe(wire.OrdersSubject(n.name), func(msg *nats.Msg) {
		var orders wire.Orders
		if err := contracts.Unmarshal(msg.Data, &orders); err != nil {
			n.log.Error("orders cannot be decoded", "error", err)
		} else if l := n.linkOf(orders.Key()); l != nil {
			l.receive(orders)
		}
	})
}

// watchStops follows the Stop markers. Orders can be lost, and an environment that asks
// for them again gets none while dispatch is down. A marker cannot be lost.
func (n *node) watchStops(ctx context.Context, after uint64) {
	n.stops.Poll(ctx, ">", after, func(key string, marker *contracts.StopMarker) {
		if l := n.linkOf(key); l != nil && marker != nil {
			l.stop(marker.Epoch)
		}
	})
}
