// Package forward is the node's end of `belay forward`. It connects clients to the ports in
// its environments, in the steps that wire.ForwardRequest describes.
package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/awake"
	"github.com/belay-run/belay/internal/bus"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

// These bound what the clients of one environment can make the node hold.
const mostVisits, mostConnections = 64, 512

var errGone = errors.New("the environment has ended")

// Doors has a door for each environment that can be visited. Its zero value has none.
type Doors struct {
	// open maps a wire.Seat to its *Door.
	open sync.Map
}

// Serve answers for a node until the subscription ends.
func (ds *Doors) Serve(conn *nats.Conn, node string) (*nats.Subscription, error) {
	return conn.Subscribe(wire.NodeForwards(node), func(msg *nats.Msg) {
		ref := wire.ForwardRef(msg.Subject)
		if !contracts.MayReply(ref.Project, msg.Reply) {
			return
		}
		go func() {
			reply, err := ds.answer(ref, msg.Data)
			if err != nil {
				reply = wire.ForwardReply{Fault: faultOf(err), Detail: err.Error()}
			}
			if answer, err := bus.Message(msg.Reply, reply); err == nil {
				_ = conn.PublishMsg(answer) // The client takes the silence for a loss.
			}
		}()
	})
}

func faultOf(err error) wire.ForwardFault {
	switch {
	case errors.Is(err, errGone):
		return wire.ForwardGone
	case errors.Is(err, syscall.ECONNREFUSED):
		return wire.ForwardVacant
	}
	return wire.ForwardFailed
}

func (ds *Doors) answer(ref contracts.Ref, body []byte) (reply wire.ForwardReply, err error) {
	var request wire.ForwardRequest
	if err := contracts.Unmarshal(body, &request); err != nil {
		return reply, err
	}
	found, ok := ds.open.Load(wire.Seat{Ref: ref, Child: request.Child})
	if !ok {
		return reply, errGone
	}
	d := found.(*Door)
	if request.Op == wire.ForwardAttach {
		return reply, d.attach(request.Visit)
	}
	v, c := d.find(request)
	switch {
	case v == nil:
		err = errGone
	case request.Op == wire.ForwardStay:
		err = d.stay(v)
	case request.Op == wire.ForwardDetach:
		d.detach(v)
	case request.Op == wire.ForwardOpen:
		err = d.connect(v, request)
	case request.Op == wire.ForwardClose:
		d.disconnect(v, request)
	case c == nil:
		err = net.ErrClosed
	case request.Op == wire.ForwardRead:
		reply, err = c.read(request)
	case request.Op == wire.ForwardWrite:
		reply, err = c.write(request)
	default:
		err = fmt.Errorf("this node does not know the step %.40q: upgrade it", request.Op)
	}
	return reply, err
}

// Dial connects to a port of an environment's loopback.
type Dial func(ctx context.Context, port int) (net.Conn, error)

// Door is the way into one environment.
type Door struct {
	dial    Dial
	changed chan struct{}
	remove  func()

	// mu guards these, and each visit's connections and lease.
	mu          sync.Mutex
	visits      map[string]*visit
	connections int
	closed      bool
}

// visit is one client's stay.
type visit struct {
	name string
	// over is closed at its end.
	over      chan struct{}
	stopLease func()
	// connections has nil for one that is being made.
	connections map[uint64]*connection
}

// Open lets clients into a seat's environment, until [Door.Close].
func (ds *Doors) Open(seat wire.Seat, dial Dial) *Door {
	d := &Door{dial: dial, changed: make(chan struct{}, 1), visits: map[string]*visit{}}
	d.remove = func() { ds.open.CompareAndDelete(seat, d) }
	ds.open.Store(seat, d)
	return d
}

// Changed is signalled when Visited may have changed. A nil door's never is.
func (d *Door) Changed() <-chan struct{} {
	if d == nil {
		return nil
	}
	return d.changed
}

// Visited reports whether a client is attached.
func (d *Door) Visited() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.visits) > 0
}

// Close ends every visit. It waits for nothing.
func (d *Door) Close() {
	d.remove()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, v := range d.visits {
		d.end(v)
	}
}

func (d *Door) signal() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *Door) find(request wire.ForwardRequest) (*visit, *connection) {
	d.mu.Lock()
	defer d.mu.Unlock()
	v := d.visits[request.Visit]
	if v == nil {
		return nil, nil
	}
	return v, v.connections[request.Conn]
}

func (d *Door) attach(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return errGone
	case d.visits[name] != nil:
		return nil
	case len(d.visits) >= mostVisits:
		return fmt.Errorf("the thread has %d forwards already: end one of them", mostVisits)
	}
	v := &visit{name: name, over: make(chan struct{}), connections: map[uint64]*connection{}}
	d.visits[name], v.stopLease = v, d.lease(v)
	d.signal()
	return nil
}

// lease ends the visit of a client that was killed or cut off.
func (d *Door) lease(v *visit) (stop func()) {
	return awake.AfterFunc(times.ForwardLease, func() { go d.detach(v) })
}

// stay renews the lease, and keeps its answer back so that the client learns of the end at once.
func (d *Door) stay(v *visit) error {
	d.mu.Lock()
	v.stopLease()
	v.stopLease = d.lease(v)
	d.mu.Unlock()
	held, cancel := context.WithTimeout(context.Background(), times.ForwardHold)
	defer cancel()
	select {
	case <-v.over:
		return errGone
	case <-held.Done():
		return nil
	}
}

func (d *Door) detach(v *visit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.visits[v.name] == v {
		d.end(v)
	}
}

// end needs mu.
func (d *Door) end(v *visit) {
	v.stopLease()
	for number := range v.connections {
		d.drop(v, number, false)
	}
	delete(d.visits, v.name)
	close(v.over)
	d.signal()
}

// drop needs mu.
func (d *Door) drop(v *visit, number uint64, whole bool) {
	c, exists := v.connections[number]
	if !exists {
		return
	}
	delete(v.connections, number)
	d.connections--
	if c != nil {
		c.close(whole)
	}
}

func (d *Door) disconnect(v *visit, request wire.ForwardRequest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drop(v, request.Conn, request.End)
}

func (d *Door) connect(v *visit, request wire.ForwardRequest) error {
	if err := d.reserve(v, request.Conn); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), times.Exchange)
	defer cancel()
	conn, err := d.dial(ctx, int(request.Port))

	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.drop(v, request.Conn, false)
		return err
	}
	c := &connection{conn: conn}
	if other, wanted := v.connections[request.Conn]; !wanted || other != nil {
		c.close(false)
		return errGone
	}
	v.connections[request.Conn] = c
	return nil
}

func (d *Door) reserve(v *visit, number uint64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch _, exists := v.connections[number]; {
	case d.visits[v.name] != v:
		return errGone
	case exists:
		return errOutOfStep
	case d.connections >= mostConnections:
		return fmt.Errorf("the thread has %d forwarded connections already: close some", mostConnections)
	}
	v.connections[number] = nil
	d.connections++
	return nil
}
