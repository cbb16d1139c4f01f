package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/retry"
	"github.com/belay-run/belay/internal/times"
	"github.com/belay-run/belay/internal/wire"
)

var (
	// ErrNoEnvironment means that a thread's agent is not alive, and so has no ports.
	ErrNoEnvironment = errors.New("the thread has no live environment")
	// ErrNoListener means that the environment is there, and nothing in it listens on the port.
	ErrNoListener = errors.New("nothing listens on that port")
)

// Forwarding says where Forward leads.
type Forwarding struct {
	// Child is empty for the root.
	Thread, Child string
	// Port is one of the loopback in that thread's sandbox.
	Port uint16
	// Notify, if set, is told of each change, one at a time. It gets nil when an environment is reached,
	// and otherwise why connections fail for now, such as ErrNoEnvironment or ErrNoListener.
	Notify func(error)
}

// Forward carries each connection that the listeners accept to a port in a thread's environment, which
// does not count as idle meanwhile. It takes the role of sender, and closes the listeners when it returns.
//
// It fails if the thread has no environment to begin with. When that one ends, it waits for the next,
// until ctx ends or the thread is deleted. A connection that cannot be carried whole is reset.
func (c *Client) Forward(ctx context.Context, to Forwarding, listeners ...net.Listener) (err error) {
	var working sync.WaitGroup
	defer working.Wait()
	for _, listener := range listeners {
		defer listener.Close()
	}
	ref, err := c.ref(to.Thread)
	if err != nil {
		return err
	}
	if to.Port == 0 {
		return contracts.Refuse(contracts.CodeInvalid, "0 is no port: give a number from 1 to 65535")
	}
	ctx, explain := c.refusals.guard(ctx, wire.ForwardSubject(ref, ""))
	defer explain(&err)
	line, err := newLine(c.conn)
	if err != nil {
		return err
	}
	defer line.close()

	f := &forwarder{Forwarding: to, client: c, ref: ref, line: line}
	v, err := f.attach(ctx)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	for _, listener := range listeners {
		working.Go(func() { fail(f.accept(listener, &working)) })
	}
	for {
		ended := v.stay()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		f.tell(ended)
		if v, err = f.await(ctx); err != nil {
			return err
		}
	}
}

type forwarder struct {
	Forwarding
	client *Client
	ref    contracts.Ref
	line   *line
	// visit is the latest, which may have ended.
	visit atomic.Pointer[visit]

	telling sync.Mutex
	// told is the text of the last failure that Notify got, unless something has worked since.
	told string
}

// tell spares Notify a failure that each connection meets anew.
func (f *forwarder) tell(err error) {
	f.telling.Lock()
	defer f.telling.Unlock()
	last := f.told
	f.told = fmt.Sprint(err)
	if f.Notify != nil && (err == nil || f.told != last) {
		f.Notify(err)
	}
}

// attach begins a visit to the environment that the thread has now, and tries the port.
func (f *forwarder) attach(ctx context.Context) (*visit, error) {
	thread, err := f.client.GetChild(ctx, f.Thread, f.Child)
	switch {
	case err != nil:
		return nil, err
	case thread.Node == "":
		return nil, ErrNoEnvironment
	}
	v := &visit{line: f.line, node: thread.Node, subject: wire.ForwardSubject(f.ref, thread.Node), child: thread.Child}
	v.name = NewID()
	v.lasts, v.end = context.WithCancel(ctx)
	if _, err := v.ask(v.lasts, wire.ForwardRequest{Op: wire.ForwardAttach}); err != nil {
		v.end()
		return nil, err
	}
	number, err := v.open(f.Port)
	if err != nil && !errors.Is(err, ErrNoListener) {
		v.leave()
		return nil, err
	}
	if err == nil {
		v.close(number, true)
	}
	f.visit.Store(v)
	f.tell(nil)
	if err != nil {
		f.tell(err)
	}
	return v, nil
}

// await attaches to the next environment. It asks again and again, as that also outlasts an outage.
func (f *forwarder) await(ctx context.Context) (*visit, error) {
	for retry.Pause(ctx, times.Repeat) == nil {
		v, err := f.attach(ctx)
		if !errors.Is(err, ErrNoEnvironment) && !isOutage(err) && ctx.Err() == nil {
			return v, err
		}
		if v != nil {
			v.leave()
		}
	}
	return nil, context.Cause(ctx)
}

func (f *forwarder) accept(listener net.Listener, working *sync.WaitGroup) error {
	for {
		local, err := listener.Accept()
		if err != nil {
			return err
		}
		working.Go(func() { f.serve(local) })
	}
}

func (f *forwarder) serve(local net.Conn) {
	v := f.visit.Load()
	number, err := v.open(f.Port)
	if err != nil {
		if v.lasts.Err() == nil && !errors.Is(err, ErrNoEnvironment) { // The end of a visit is told once.
			f.tell(err)
		}
		reset(local)
		return
	}
	f.telling.Lock()
	f.told = ""
	f.telling.Unlock()
	v.close(number, v.carry(number, local))
}
